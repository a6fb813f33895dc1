"""`Table`: rows of one type with their indexes, for both clients and their transactions."""

from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from kvstore.api.errors import InvalidRequest
from kvstore.client.core import transactions
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.base import BaseClient, BaseTransaction
from kvstore.client.core.effects import Plan
from kvstore.client.core.tables import migration
from kvstore.client.core.tables.definition import Definition, Fields
from kvstore.client.core.tables.layout import Layout
from kvstore.client.core.tables.rows import Rows
from kvstore.client.tuple_keys import Part, Parts

if TYPE_CHECKING:
    from kvstore.client.asynchronous import AsyncClient, AsyncTransaction
    from kvstore.client.blocking import Client, Transaction

Row = TypeVar("Row")
T = TypeVar("T")
Blocking: TypeAlias = "Client | Transaction"
Async: TypeAlias = "AsyncClient | AsyncTransaction"
Later: TypeAlias = Coroutine[Any, Any, T]

_DEADLINE_S = 30  # For conflicts, as in `transact`.


class Table(Generic[Row]):
    """Rows of one type, which change together with their indexes.

    Each method takes a client, or a transaction to be part of. With an async one, await it.

    Args:
        name: All the table's keys are under this name. It may be a tuple.
        type: The rows' class: a dataclass, a `TypedDict`, or a msgspec, attrs or pydantic model.
        key: The field that identifies a row, or a tuple of fields.
        indexes: For each index's name, the field or fields that it sorts by.
        unique: Likewise, for indexes in which no two rows may have the same values.

    Attributes:
        prefix: Of the rows' keys, for `list`, `page`, `count`, `watch` and `mirror`.
    """

    def __init__(
        self,
        name: str | Parts,
        type: type[Row],
        *,
        key: Fields,
        indexes: Mapping[str, Fields] | None = None,
        unique: Mapping[str, Fields] | None = None,
    ) -> None:
        if not name:
            raise InvalidRequest("a table needs a name")
        parts = name if isinstance(name, tuple) else (name,)
        definition = Definition.declare(type, key, indexes or {}, unique or {})
        self._rows = Rows(Layout(parts), type, definition)
        self.prefix: Parts = (*parts, "rows")

    def __repr__(self) -> str:
        return f"<Table {self._rows.layout.name} of {self._rows.type.__name__}>"

    @overload
    def get(self, db: Blocking, key: Part | Parts) -> Row | None: ...
    @overload
    def get(self, db: Async, key: Part | Parts) -> Later[Row | None]: ...
    def get(self, db: Any, key: Part | Parts) -> Any:
        """The row with this key, or None."""
        return _checked(db).get(self._rows.key_of(key), type=self._rows.type)

    @overload
    def put(self, db: Blocking, row: Row) -> None: ...
    @overload
    def put(self, db: Async, row: Row) -> Later[None]: ...
    def put(self, db: Any, row: Row) -> Any:
        """Add a row, or replace the one with its key.

        Raises `UniqueViolation`, or `DefinitionMismatch` if the table is stored with other indexes.
        """
        return _run(db, lambda tx: self._rows.put(tx, row))

    @overload
    def delete(self, db: Blocking, key: Part | Parts) -> bool: ...
    @overload
    def delete(self, db: Async, key: Part | Parts) -> Later[bool]: ...
    def delete(self, db: Any, key: Part | Parts) -> Any:
        """Delete the row with this key, and return whether there was one."""
        return _run(db, lambda tx: self._rows.delete(tx, self._rows.key_of(key)))

    @overload
    def find(
        self,
        db: Blocking,
        index: str,
        *values: Part,
        start: Part = None,
        end: Part = None,
        after: Row | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[Row]: ...
    @overload
    def find(
        self,
        db: Async,
        index: str,
        *values: Part,
        start: Part = None,
        end: Part = None,
        after: Row | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> Later[list[Row]]: ...
    def find(
        self,
        db: Any,
        index: str,
        *values: Part,
        start: Part = None,
        end: Part = None,
        after: Row | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> Any:
        """The rows whose first fields in the index have these values, in the index's order.

        `start` and `end` bound the next field, and `end` is left out. `after` is the last row of
        the page before. Raises `IndexNotReady` until `migrate` has built the index.
        """
        query = index, values, (start, end), after, limit, reverse
        return _run(db, lambda tx: self._rows.find(tx, *query))

    @overload
    def migrate(self, db: "Client") -> None: ...
    @overload
    def migrate(self, db: "AsyncClient") -> Later[None]: ...
    def migrate(self, db: Any) -> Any:
        """Make this the table's stored definition, build its new indexes and delete the old ones.

        Writers with this definition go on meanwhile, and any others are refused. If it is
        interrupted, or raises `UniqueViolation`, call it again and it resumes.
        """
        if isinstance(_checked(db), BaseTransaction):
            raise TypeError("migrate takes a client, because it runs many transactions")
        return db._run(self._migrate(db))

    def _migrate(self, db: BaseClient) -> Plan[None]:
        yield from _transact(db, partial(migration.begin, self._rows))
        while (yield from _transact(db, partial(migration.step, self._rows))):
            pass


def _checked(db: Any) -> Any:
    if not isinstance(db, BaseClient | BaseTransaction):
        raise TypeError(f"the first argument is a client or a transaction, not {db!a:.80}")
    return db


def _run(db: Any, plan: Callable[[Attempt], Plan[Any]]) -> Any:
    """In the transaction that `db` is, or else in a new one."""
    is_open = isinstance(_checked(db), BaseTransaction)
    return db._run(plan(db._plans) if is_open else _transact(db, plan))


def _transact(db: BaseClient, plan: Callable[[Attempt], Plan[T]]) -> Plan[T]:
    return transactions.transact(db._sender, db._hot_keys, plan, {}, _DEADLINE_S, is_plan=True)
