"""Read and write a table's rows, and keep its indexes in step.

Invariants: a row's `indexed` key lists exactly the entries that it has in the current indexes. Its
old entries are found there, and never worked out from the old row, so they are removed even if the
row's type has changed. Every write reads the stored definition, so none commits after that changes.
A put or delete that is refused has changed no row and no index, even if its transaction goes on.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from kvstore.api.errors import InvalidRequest, quoted
from kvstore.api.operations import Range
from kvstore.client.core import encoding
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.effects import Plan
from kvstore.client.core.tables.definition import NOT_STORED, Definition, Stored
from kvstore.client.core.tables.layout import Layout, values_of
from kvstore.client.core.typed_values import Reader
from kvstore.client.errors import DefinitionMismatch, IndexNotReady, UniqueViolation
from kvstore.client.tuple_keys import Part, Parts, pack_key, pack_prefix

_MISSING = object()


class Rows:
    def __init__(self, layout: Layout, kind: type, definition: Definition) -> None:
        self.layout = layout
        self.type = kind
        self.definition = definition
        self._reader = Reader(kind)

    def key_of(self, key: Part | Parts) -> str:
        parts, fields = key if isinstance(key, tuple) else (key,), self.definition.key
        if len(parts) != len(fields) or None in parts:
            wanted = ", ".join(fields)
            raise InvalidRequest(f"a key of {self.layout.name} is ({wanted}), not {key!a:.80}")
        return self.layout.row(parts)

    def put(self, tx: Attempt, given: object) -> Plan[None]:
        # The row is indexed as it will be read. This also refuses one that could not be read.
        text = Raw(encoding.to_json(given))
        row = self._reader.read(self.layout.rows, text)
        key = self.key_of(values_of(row, self.definition.key))
        stored = yield from self._start_write(tx, self.layout.indexed(key))
        yield from self.update_indexes(tx, stored, {key: row})
        tx.put(key, text)

    def delete(self, tx: Attempt, key: str) -> Plan[bool]:
        indexed = self.layout.indexed(key)
        yield from self._start_write(tx, key, indexed)
        if (yield from tx.get(key, _MISSING)) is _MISSING:
            return False
        for each in (key, indexed, *(yield from tx.get(indexed, [], type=list[str]))):
            tx.delete(each)
        return True

    def find(
        self,
        tx: Attempt,
        index: str,
        values: Parts,
        bounds: tuple[Part, Part],
        after: object,
        limit: int | None,
        reverse: bool,
    ) -> Plan[list[Any]]:
        self._check_query(index, len(values) + (bounds != (None, None)))
        if not (stored := (yield from self._stored_with(tx, index))):
            return []
        keys = _range_of(self.layout.index(stored, index) + pack_prefix(values), *bounds)
        if after is not None:
            row_key = self.key_of(values_of(after, self.definition.key))
            rest = keys.beyond(self.layout.entry(stored, index, row_key, after).encode(), reverse)
            keys = Range(max(keys.start, rest.start), min(keys.end, rest.end))
        if keys.start >= keys.end:
            return []
        pages, rows = tx.list(start=keys.start, end=keys.end, limit=limit, reverse=reverse), []
        while pages.more:
            row_keys = [entry.value for entry in (yield from pages.next())]
            rows += yield from tx.get_many(row_keys, _MISSING, type=self.type)
        return [row for row in rows if row is not _MISSING]  # It was deleted as a plain key.

    def update_indexes(self, tx: Attempt, stored: Stored, rows: Mapping[str, Any]) -> Plan[None]:
        """Give these rows, by their keys, the entries that they should have and no others."""
        layout, indexes = self.layout, self.definition.indexes
        listed = yield from tx.get_many(map(layout.indexed, rows), [], type=list[str])
        old = dict(zip(rows, listed, strict=True))
        new = {
            key: {layout.entry(stored, name, key, row): name for name in sorted(indexes)}
            for key, row in rows.items()
        }
        added = [(entry, key) for key in rows for entry in new[key] if entry not in old[key]]
        claims = [(entry, key) for entry, key in added if indexes[new[key][entry]].unique]
        owners = yield from tx.get_many(entry for entry, _ in claims)
        claimed: dict[str, str] = {}
        for (entry, key), owner in zip(claims, owners, strict=True):
            if (owner := claimed.setdefault(entry, owner or key)) != key:
                raise self._duplicate(new[key][entry], key, rows[key], owner)
        for key in rows:
            for entry in old[key]:
                if entry not in new[key]:
                    tx.delete(entry)
            if old[key] != list(new[key]):
                tx.put(layout.indexed(key), list(new[key]))
        for entry, key in added:
            tx.put(entry, key)

    def stored(self, tx: Attempt) -> Plan[Stored]:
        return tx.get(self.layout.definition, NOT_STORED, type=Stored)

    def has_rows(self, tx: Attempt) -> Plan[bool]:
        return bool((yield from tx.list(self.layout.rows, limit=1, keys_only=True).next()))

    def check_definition(self, stored: Stored) -> None:
        if stored.definition != self.definition:
            differences = self.definition.differences(stored.definition)
            problem = f"is stored with another definition of {differences}"
            if stored is NOT_STORED:
                problem = "has no stored definition"
            raise DefinitionMismatch(
                f"the table {self.layout.name} {problem}; nothing was written. "
                "If this program's definition is the newer one, call migrate"
            )

    def _start_write(self, tx: Attempt, *keys: str) -> Plan[Stored]:
        """The first write stores the definition. `keys` are fetched in the same round trip."""
        yield from tx.get_many([self.layout.definition, *keys])
        stored = yield from self.stored(tx)
        if stored is NOT_STORED and not (yield from self.has_rows(tx)):
            stored = stored.followed_by(self.definition, has_rows=False)
            tx.put(self.layout.definition, stored)
        self.check_definition(stored)
        return stored

    def _stored_with(self, tx: Attempt, index: str) -> Plan[Stored | None]:
        """None if nothing was ever written. A reader may differ in the indexes it does not use."""
        stored = yield from self.stored(tx)
        if stored is NOT_STORED and not (yield from self.has_rows(tx)):
            return None
        is_stored = stored.definition.indexes.get(index) == self.definition.indexes[index]
        if not is_stored or index in stored.incomplete:
            state = "is not complete" if is_stored else "is not in its stored definition"
            raise IndexNotReady(
                f"the index {index!r} of the table {self.layout.name} {state}; migrate builds it"
            )
        return stored

    def _check_query(self, index: str, field_count: int) -> None:
        if index not in (indexes := self.definition.indexes):
            raise InvalidRequest(
                f"the table {self.layout.name} has no index {index!r}; it has {sorted(indexes)}"
            )
        if field_count > len(fields := indexes[index].fields):
            raise InvalidRequest(f"too many values: the index {index!r} has only {fields}")

    def _duplicate(self, index: str, key: str, row: object, owner: str) -> UniqueViolation:
        values = pack_key(values_of(row, self.definition.indexes[index].fields))
        return UniqueViolation(
            f"{quoted(key)} and {quoted(owner)} would both have {quoted(values)} "
            f"in the unique index {index!r}",
            index=index,
        )


def _range_of(prefix: str, start: Part, end: Part) -> Range:
    """The entries under `prefix` whose next value is from `start` up to but not including `end`."""
    whole = Range.of_prefix(prefix.encode())
    return Range(
        whole.start if start is None else (prefix + pack_prefix((start,))).encode(),
        whole.end if end is None else (prefix + pack_prefix((end,))).encode(),
    )
