"""Ordered tables of bytes: an overlay in memory, over a durable snapshot.

Writes go to the overlay. A flush freezes it and hands it to whoever writes the snapshot, while a
new one fills. Reads look in the new overlay, the frozen one, then the snapshot. An empty row marks
a deleted one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Generic, Protocol, TypeVar

from sortedcontainers import SortedList

from kvstore.api.operations import Range
from kvstore.storage.packed_rows import PackedRows

T = TypeVar("T")
Rows = dict[bytes, bytes]


class Changed(Protocol):
    """The rows that a flush writes to one table. If a key comes twice, the later row counts."""

    def items(self) -> Iterable[tuple[bytes, bytes]]: ...


Changes = Mapping[str, Changed]  # By table.

_CHUNK_BYTES = 4 << 20
_PACKS_MAX = 8  # In one overlay of a table. A lookup tries each.
_SORT_MAX = 2048  # Keys that one scan sorts.


class Snapshot(Protocol):
    """The tables as of the last flush."""

    def getter(self, table: str) -> Callable[[bytes], bytes | None]: ...

    def scan(self, table: str, keys: Range, reverse: bool, limit: int) -> Rows:
        """The first `limit` rows of a range, in scan order."""


class Layer(Generic[T]):
    """A dict that can be scanned in order. It sorts only when scanned, so writes stay cheap."""

    __slots__ = ("_sorted", "_unsorted", "rows")

    def __init__(self) -> None:
        self.rows: dict[bytes, T] = {}  # No key is taken out, so its newest are the unsorted ones.
        self._sorted: SortedList[bytes] | None = None
        self._unsorted: list[bytes] = []

    def clear(self) -> None:
        self.rows.clear()
        if self._sorted is not None:
            self._sorted, self._unsorted = None, []

    def scan(self, keys: Range, reverse: bool, limit: int) -> tuple[dict[bytes, T], Range | None]:
        """Up to `limit` rows, and the range that is left.

        While many keys are unsorted, it sorts some and leaves the whole range, so that its caller
        can pause.
        """
        if not (rows := self.rows):
            return {}, None
        if self._sorted is None:
            self._sorted = SortedList()
        if len(self._sorted) < len(rows):
            unseen = len(rows) - len(self._sorted) - len(self._unsorted)
            self._unsorted += islice(reversed(rows), unseen)
            self._sorted.update(self._unsorted[-_SORT_MAX:])
            del self._unsorted[-_SORT_MAX:]
            if self._unsorted:
                return {}, keys
        found = self._sorted.irange(keys.start, keys.end, (True, False), reverse)
        return with_rest({key: rows[key] for key in islice(found, limit)}, keys, reverse, limit)


class Overlay(Layer[bytes]):
    """A table's layer. Under its dict may lie packed rows, of which later ones hide earlier."""

    __slots__ = ("packs",)

    def __init__(self) -> None:
        super().__init__()
        self.packs: list[PackedRows] = []

    def add_sorted(self, rows: Rows) -> None:
        if not (self.packs and self.packs[-1].can_add(rows)):
            if len(self.packs) == _PACKS_MAX:
                self.rows.update(rows)
                return
            self.packs.append(PackedRows())
        self.packs[-1].add(rows)
        self.rows.update({key: rows[key] for key in rows if key in self.rows})

    def get_packed(self, key: bytes) -> bytes | None:
        for pack in reversed(self.packs):
            if (row := pack.get(key)) is not None:
                return row
        return None

    def items(self) -> Iterable[tuple[bytes, bytes]]:
        return chain(*(pack.items() for pack in self.packs), self.rows.items())

    def scans(self, keys: Range, reverse: bool, limit: int) -> list[tuple[Rows, Range | None]]:
        """What `merge` takes."""
        if not self.packs:
            return [self.scan(keys, reverse, limit)]
        packed = [
            with_rest(it.scan(keys, reverse, limit), keys, reverse, limit) for it in self.packs
        ]
        return [*packed, self.scan(keys, reverse, limit)]


def merge(
    scans: Sequence[tuple[Mapping[bytes, T], Range | None]], reverse: bool
) -> tuple[Mapping[bytes, T], Range | None]:
    """Merge partial scans of one range, each with what it left. Later ones hide earlier ones.

    The result is in scan order, and reaches only as far as all of them do.
    """
    scans = [scan for scan in scans if scan[0] or scan[1]]
    if len(scans) <= 1:
        return scans[0] if scans else ({}, None)
    rows: dict[bytes, T] = {}
    for layer, _ in scans:
        rows.update(layer)
    keys, rest = sorted(rows, reverse=reverse), None
    if rests := [left for _, left in scans if left]:
        start, end = min(left.start for left in rests), max(left.end for left in rests)
        keys, rest = [key for key in keys if not start <= key < end], Range(start, end)
    return {key: rows[key] for key in keys}, rest


def with_rest(
    rows: dict[bytes, T], keys: Range, reverse: bool, limit: int
) -> tuple[dict[bytes, T], Range | None]:
    """Pair the rows of a scan that stopped at `limit` with the part of `keys` it did not reach."""
    return rows, keys.beyond(next(reversed(rows)), reverse) if len(rows) >= limit else None


class Table:
    __slots__ = ("_fresh", "_frozen", "_get_older", "_get_stored", "_snapshot", "name", "rows")

    def __init__(self, name: str, snapshot: Snapshot) -> None:
        self.name = name
        self._frozen: Overlay
        self._fresh = Overlay()
        self.rows = self._fresh.rows  # Write here. It is another dict after each freeze.
        self.thaw(snapshot)

    def get(self, key: bytes) -> bytes | None:
        row = self.rows.get(key)
        if row is None and (row := self._get_older(key)) is None:
            return self._get_stored(key)
        return row or None

    def delete(self, key: bytes) -> None:
        self.rows[key] = b""

    def put_sorted(self, rows: Rows) -> None:
        """Write one chunk of very many rows, whose keys rise. They take less memory this way."""
        self._fresh.add_sorted(rows)
        self._choose_getter()

    def scan(
        self, keys: Range, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, bytes], Range | None]:
        """About `limit` rows, or fewer or none, and the range that is left, if any."""
        rows, rest = self.scan_layers(keys, reverse, limit)
        if all(rows.values()):
            return rows, rest
        return {key: row for key, row in rows.items() if row}, rest

    def scan_layers(
        self, keys: Range, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, bytes], Range | None]:
        """Like `scan`, but with an empty row for each that the overlay has deleted."""
        fresh = self._fresh.scans(keys, reverse, limit)
        frozen = self._frozen.scans(keys, reverse, limit)
        stored = with_rest(
            self._snapshot.scan(self.name, keys, reverse, limit), keys, reverse, limit
        )
        return merge([stored, *frozen, *fresh], reverse)

    def chunks(self, keys: Range) -> Iterator[Mapping[bytes, bytes]]:
        """Every row of a range. The chunks start small, and stay so while the rows are large."""
        rest: Range | None = keys
        limit = 2
        while rest:
            rows, rest = self.scan(rest, False, limit)
            yield rows
            largest = max(map(len, rows.values()), default=1)
            limit = min(4 * limit, 512, 1 + _CHUNK_BYTES // largest)

    def items(self, keys: Range) -> Iterator[tuple[bytes, bytes]]:
        return (item for rows in self.chunks(keys) for item in rows.items())

    def values(self, keys: Range) -> Iterator[bytes]:
        return (row for _, row in self.items(keys))

    def freeze(self) -> Changed:
        self._frozen, self._fresh = self._fresh, Overlay()
        self.rows = self._fresh.rows
        self._choose_getter()
        return self._frozen if self._frozen.packs else self._frozen.rows

    def thaw(self, snapshot: Snapshot) -> None:
        self._frozen = Overlay()
        self._snapshot = snapshot
        self._get_stored = snapshot.getter(self.name)
        self._choose_getter()

    def _choose_getter(self) -> None:
        """For what lies between `rows` and the snapshot. Mostly that is just the frozen dict."""
        fresh, frozen = self._fresh, self._frozen

        def get_older(key: bytes) -> bytes | None:
            if (row := fresh.get_packed(key)) is None and (row := frozen.rows.get(key)) is None:
                return frozen.get_packed(key)
            return row

        self._get_older: Callable[[bytes], bytes | None] = (
            get_older if fresh.packs or frozen.packs else frozen.rows.get
        )


AnyTable = TypeVar("AnyTable", bound=Table)


class Tables:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._tables: dict[str, Table] = {}
        self._fresh: list[Rows] = []
        self.packed_rows = 0  # Whoever calls `put_sorted` counts them here.

    def open(self, name: str) -> Table:
        return self._tables.get(name) or self.add(Table, name)

    def add(self, kind: type[AnyTable], name: str) -> AnyTable:
        """Open a table for the first time, as one of a special kind."""
        self._tables[name] = table = kind(name, self._snapshot)
        self._fresh.append(table.rows)
        return table

    @property
    def fresh_rows(self) -> int:
        return sum(map(len, self._fresh), self.packed_rows)

    def freeze(self) -> Changes:
        frozen = {name: table.freeze() for name, table in self._tables.items()}
        self._fresh = [table.rows for table in self._tables.values()]
        self.packed_rows = 0
        return frozen

    def thaw(self, snapshot: Snapshot) -> None:
        """Drop the frozen overlay: `snapshot` now holds it."""
        self._snapshot = snapshot
        for table in self._tables.values():
            table.thaw(snapshot)
