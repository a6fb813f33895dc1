"""Where a table keeps what. All of it is under the table's name, so one grant covers it.

    NAME/definition                         the definition, as `Stored`
    NAME/migration                          how far a migration has come
    NAME/rows/KEY                           a row
    NAME/index/INDEX/ADDED/VALUES/KEY/      an index entry, whose value is the key of its row
    NAME/indexed/KEY                        the keys of a row's index entries

An entry of a unique index has no KEY, so two rows with the same values would need the same entry.
"""

from collections.abc import Mapping
from typing import Any

from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.api.limits import KEY_BYTES_MAX
from kvstore.client.core.tables.definition import Stored
from kvstore.client.tuple_keys import Parts, pack_key, pack_prefix


class Layout:
    def __init__(self, name: Parts) -> None:
        self.name = pack_key(name)
        self.definition = f"{self.name}/definition"
        self.migration = f"{self.name}/migration"
        self.rows = f"{self.name}/rows/"

    def row(self, key: Parts) -> str:
        return self.rows + pack_key(key)

    def indexed(self, row_key: str) -> str:
        return f"{self.name}/indexed/{row_key.removeprefix(self.rows)}"

    def index(self, stored: Stored, name: str) -> str:
        """The prefix of an index's entries."""
        return f"{self.name}/{pack_prefix(('index', name, stored.added[name]))}"

    def entry(self, stored: Stored, name: str, row_key: str, row: object) -> str:
        """The key of a row's entry in an index."""
        index = stored.definition.indexes[name]
        values = values_of(row, index.fields)
        try:
            key = self.index(stored, name) + pack_prefix(values)
        except InvalidRequest as error:
            raise type(error)(
                f"the index {name!r} cannot hold {quoted(row_key)}: {error}"
            ) from None
        if not index.unique or None in values:  # As in SQL, None is no duplicate of None.
            key += f"{row_key.removeprefix(self.rows)}/"
        if len(key) > KEY_BYTES_MAX:
            raise TooLarge(
                f"the entry of {quoted(row_key)} in the index {name!r} would have a key of "
                f"{len(key):,} bytes; the limit is {KEY_BYTES_MAX}"
            )
        return key


def values_of(row: Any, fields: tuple[str, ...]) -> Parts:
    """A field that a dict leaves out counts as None."""
    if isinstance(row, Mapping):
        return tuple(row.get(field) for field in fields)
    return tuple(getattr(row, field) for field in fields)
