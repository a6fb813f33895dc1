"""How the methods that are made from plans look to `help()` and to a type checker.

A method takes its type from its plan. That cannot carry overloads, which `get` and `get_many` need:
they give `Any` without a `type`, and with one, that type or the default. So those are spelt out.
"""

from collections.abc import Callable, Coroutine, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args

F = TypeVar("F", bound=Callable[..., Any])


def result_of(plan: Callable[..., Any]) -> Any:
    """The `T` of a function that returns `Plan[T]` or `Paged[T]`, and else `Any`."""
    return (get_args(plan.__annotations__["return"]) or [Any])[-1]


def like(plan: Any, returns: object) -> Callable[[F], F]:
    """As `functools.wraps`, but the signature shows what the method returns, and no other types."""
    shown = FunctionType(plan.__code__, {}, plan.__name__, plan.__defaults__, plan.__closure__)
    shown.__kwdefaults__, shown.__annotations__ = plan.__kwdefaults__, {"return": returns}

    def describe(method: Any) -> Any:
        method.__name__ = method.__qualname__ = plan.__name__
        method.__doc__, method.__wrapped__ = plan.__doc__, shown
        return method

    return describe


if TYPE_CHECKING:
    from typing import Protocol, TypeAlias, TypedDict, Unpack, overload

    import typing_extensions

    from kvstore.client.core.encoding import Key
    from kvstore.client.core.operations import Consistency
    from kvstore.client.core.typed_values import TypeForm, V

    D = typing_extensions.TypeVar("D", default=None)
    Later: TypeAlias = Coroutine[Any, Any, V]
    Keys: TypeAlias = Iterable[Key]

    class Read(TypedDict, total=False):
        revision: int | None
        consistency: Consistency

    class Get(Protocol):
        @overload
        def __call__(self, key: Key, default: Any = ..., **options: Unpack[Read]) -> Any: ...
        @overload
        def __call__(
            self, key: Key, default: D = ..., *, type: TypeForm[V], **options: Unpack[Read]
        ) -> V | D: ...

    class AsyncGet(Protocol):
        @overload
        def __call__(self, key: Key, default: Any = ..., **options: Unpack[Read]) -> Later[Any]: ...
        @overload
        def __call__(
            self, key: Key, default: D = ..., *, type: TypeForm[V], **options: Unpack[Read]
        ) -> Later[V | D]: ...

    class GetMany(Protocol):
        @overload
        def __call__(
            self, keys: Keys, default: Any = ..., **options: Unpack[Read]
        ) -> list[Any]: ...
        @overload
        def __call__(
            self, keys: Keys, default: D = ..., *, type: TypeForm[V], **options: Unpack[Read]
        ) -> list[V | D]: ...

    class AsyncGetMany(Protocol):
        @overload
        def __call__(
            self, keys: Keys, default: Any = ..., **options: Unpack[Read]
        ) -> Later[list[Any]]: ...
        @overload
        def __call__(
            self, keys: Keys, default: D = ..., *, type: TypeForm[V], **options: Unpack[Read]
        ) -> Later[list[V | D]]: ...

    class TxGet(Protocol):
        @overload
        def __call__(self, key: Key, default: Any = ..., *, for_update: bool = ...) -> Any: ...
        @overload
        def __call__(
            self, key: Key, default: D = ..., *, type: TypeForm[V], for_update: bool = ...
        ) -> V | D: ...

    class AsyncTxGet(Protocol):
        @overload
        def __call__(
            self, key: Key, default: Any = ..., *, for_update: bool = ...
        ) -> Later[Any]: ...
        @overload
        def __call__(
            self, key: Key, default: D = ..., *, type: TypeForm[V], for_update: bool = ...
        ) -> Later[V | D]: ...

    class TxGetMany(Protocol):
        @overload
        def __call__(
            self, keys: Keys, default: Any = ..., *, for_update: bool = ...
        ) -> list[Any]: ...
        @overload
        def __call__(
            self, keys: Keys, default: D = ..., *, type: TypeForm[V], for_update: bool = ...
        ) -> list[V | D]: ...

    class AsyncTxGetMany(Protocol):
        @overload
        def __call__(
            self, keys: Keys, default: Any = ..., *, for_update: bool = ...
        ) -> Later[list[Any]]: ...
        @overload
        def __call__(
            self, keys: Keys, default: D = ..., *, type: TypeForm[V], for_update: bool = ...
        ) -> Later[list[V | D]]: ...
