"""A program's own types as plain JSON, and back. msgspec does the work, and pydantic its own."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw

from kvstore.api.errors import quoted
from kvstore.client.core import losses
from kvstore.client.errors import WrongType

if TYPE_CHECKING:  # Python 3.11 has neither of these, and only a type checker needs them.
    from typing_extensions import TypeForm as TypeForm
    from typing_extensions import TypeVar

    V = TypeVar("V", default=Any)  # The `type=` of a read.
else:
    from typing import Type as TypeForm  # noqa: F401, UP035
    from typing import TypeVar

    V = TypeVar("V")

_BINARY = (bytes, bytearray, memoryview)


class Reader:
    """Makes values of one type from what is stored."""

    def __init__(self, type: Any) -> None:
        self._type = type
        self._decode: Callable[[Raw], Any]
        if _is_pydantic(type):
            self._decode = lambda text: _validate(type, bytes(text))
        else:
            self._decode = msgspec.json.Decoder(type, dec_hook=_to_pydantic).decode

    def read(self, key: str | bytes, json: Raw, data: bytes | None = None) -> Any:
        """The value is `data` if it is bytes, and else `json`, in which text is a string."""
        try:
            if data is not None:
                return msgspec.convert(data, self._type)
            if self._type in _BINARY:  # msgspec would take any text for base64.
                raise ValueError("it was not stored as bytes")
            return self._decode(json)
        except ValueError as error:
            name = self._type.__name__ if isinstance(self._type, type) else self._type
            message = f"the value of {quoted(key)} does not fit {name}: {error}"
            raise WrongType(message, key=key) from error


@lru_cache(maxsize=1024)
def _reader_of(type: Any) -> Reader:
    return Reader(type)


def reader_of(type: Any) -> Reader | None:
    """None stands for no `type=`. Raises `TypeError` for what is not a type."""
    return None if type is None else _reader_of(type)


def to_plain(value: object) -> object:
    """What `json` should write in place of a value that it does not know.

    Sets and bytes may be a model's fields, which `type=` restores. Elsewhere they are refused.
    """
    if isinstance(value, (set, frozenset, *_BINARY)):
        raise TypeError(f"outside a model, {type(value).__name__} would come back changed")
    plain = msgspec.to_builtins(value, enc_hook=_from_pydantic)
    losses.refuse(value, plain)
    return plain


def _is_pydantic(kind: object) -> bool:
    return hasattr(kind, "model_validate_json")


def _from_pydantic(value: Any) -> object:
    if not _is_pydantic(type(value)):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return value.model_dump(mode="json", round_trip=True)


def _validate(model: Any, text: bytes) -> object:
    """By default pydantic writes a field's name, but reads only its alias."""
    return model.model_validate_json(text, by_alias=True, by_name=True)


def _to_pydantic(kind: Any, plain: object) -> object:
    """Any other class gets `plain` back, which msgspec then reports as the wrong type."""
    return _validate(kind, msgspec.json.encode(plain)) if _is_pydantic(kind) else plain
