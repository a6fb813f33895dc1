"""What a table is, as its program declares it and as the store records it."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct

from kvstore.api.errors import InvalidRequest

Fields = str | tuple[str, ...]

INDEXES_MAX = 32  # So that one step of a migration fits in a request.


class Index(Struct, frozen=True):
    fields: tuple[str, ...]
    unique: bool


class Definition(Struct, frozen=True):
    """The row's type is no part of it, so a field can be added without a migration."""

    key: tuple[str, ...]
    indexes: dict[str, Index]

    @classmethod
    def declare(
        cls, kind: type, key: Fields, indexes: Mapping[str, Fields], unique: Mapping[str, Fields]
    ) -> Self:
        if both := indexes.keys() & unique.keys():
            raise InvalidRequest(f"the index {min(both)!r} is in both indexes and unique")
        if len(indexes) + len(unique) > INDEXES_MAX:
            raise InvalidRequest(f"a table has at most {INDEXES_MAX} indexes")
        declared = {
            name: Index(_checked(kind, fields), name in unique)
            for name, fields in {**indexes, **unique}.items()
        }
        return cls(_checked(kind, key), declared)

    def differences(self, other: "Definition") -> str:
        names = sorted(self.indexes.keys() | other.indexes.keys())
        found = [
            f"the index {it!r}" for it in names if self.indexes.get(it) != other.indexes.get(it)
        ]
        return ", ".join(found if self.key == other.key else ["the key", *found])


class Stored(Struct, frozen=True):
    """Each new definition has the next `version`. An index keeps the one that it was `added` in.

    That number is in the index's keys, so one that is dropped and added again shares none of them.
    """

    definition: Definition
    version: int
    added: dict[str, int]
    incomplete: list[str]

    def followed_by(self, definition: Definition, has_rows: bool) -> "Stored":
        version, earlier = self.version + 1, self.definition.indexes
        kept = {name for name, index in definition.indexes.items() if earlier.get(name) == index}
        added = {name: self.added[name] if name in kept else version for name in definition.indexes}
        incomplete = [name for name in added if name not in kept or name in self.incomplete]
        return Stored(definition, version, added, incomplete if has_rows else [])


NOT_STORED = Stored(Definition((), {}), 0, {}, [])


def _checked(kind: type, fields: Fields) -> tuple[str, ...]:
    names = (fields,) if isinstance(fields, str) else tuple(fields)
    if not names:
        raise InvalidRequest("a table's key, and each of its indexes, needs at least one field")
    declared = {name for base in kind.__mro__ for name in getattr(base, "__annotations__", ())}
    for name in names:
        if declared and name not in declared and not hasattr(kind, name):
            raise InvalidRequest(f"{kind.__name__} has no field {name!r}")
    return names
