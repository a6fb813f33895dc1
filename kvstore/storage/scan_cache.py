"""A table that is scanned often, and so must not pass the same deleted rows twice.

A deleted row stays in the overlay until the next flush, and a scan has to step over it. When that
flush comes differs from node to node, so no request can be charged for those steps. Instead, a scan
that finds mostly deleted rows caches the live rows of the range that it covered, and later scans of
that range read the cache. The cache changes what a scan costs, and never what it finds.
"""

from collections.abc import Mapping
from itertools import islice

from sortedcontainers import SortedDict

from kvstore.api.operations import Range
from kvstore.storage.tables import Rows, Snapshot, Table, with_rest

_DELETED_MIN = 8  # Stepping over fewer costs less than a switch to the cache and back.
_DELETED_MAX = 512  # One scan returns once it has passed this many, so that its caller can pause.
_BETWEEN_MAX = 32  # Two cached ranges with no more rows than this between them become one.


class RangeSet:
    """Ranges, of which no two touch."""

    def __init__(self) -> None:
        self.ends: SortedDict[bytes, bytes] = SortedDict()  # By start.

    def add(self, keys: Range) -> None:
        start, end = keys.start, keys.end
        while (near := self._last_from(end, inclusive=True)) and near.end >= start:
            del self.ends[near.start]
            start, end = min(start, near.start), max(end, near.end)
        self.ends[start] = end

    def __contains__(self, key: bytes) -> bool:
        near = self._last_from(key, inclusive=True)
        return near is not None and key < near.end

    def first_in(self, keys: Range, reverse: bool) -> Range | None:
        """The first part of these keys that is in the set, in the order of a scan."""
        if not self.ends:
            return None
        near = self._last_from(keys.end if reverse else keys.start, inclusive=not reverse)
        if near and near.end > keys.start:
            return Range(max(near.start, keys.start), min(near.end, keys.end))
        if reverse:
            return None
        start = next(self.ends.irange(keys.start, keys.end, (True, False)), None)
        return None if start is None else Range(start, min(self.ends[start], keys.end))

    def _last_from(self, key: bytes, inclusive: bool) -> Range | None:
        """The last range that starts before this key, or at it."""
        start = next(self.ends.irange(None, key, (True, inclusive), reverse=True), None)
        return None if start is None else Range(start, self.ends[start])


class CachingTable(Table):
    """Write to it only with `put`, `put_sorted` and `delete`, which keep the cache true."""

    __slots__ = ("_cached", "_live")

    def put(self, key: bytes, row: bytes) -> None:
        self.rows[key] = row
        if self._cached.ends and key in self._cached:
            self._live[key] = row

    def delete(self, key: bytes) -> None:
        self.rows[key] = b""
        if key in self._live:
            del self._live[key]

    def put_sorted(self, rows: Rows) -> None:
        super().put_sorted(rows)
        self._drop_cache()

    def thaw(self, snapshot: Snapshot) -> None:
        super().thaw(snapshot)  # Most of the deleted rows have gone with the flush.
        self._drop_cache()

    def _drop_cache(self) -> None:
        self._cached = RangeSet()
        self._live: SortedDict[bytes, bytes] = SortedDict()  # Every row of the cached ranges.

    def scan(
        self, keys: Range, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, bytes], Range | None]:
        found: Rows = {}
        rest: Range | None = keys
        passed, after_cached = 0, False
        while rest and len(found) < limit and passed < _DELETED_MAX:
            cached = self._cached.first_in(rest, reverse)
            part = _before(rest, cached, reverse) if cached else rest
            wanted = limit - len(found)
            if cached and part.start >= part.end:
                part, after_cached = cached, True
                rows, left = self._scan_cache(part, reverse, wanted)
            else:
                # Reading ahead as far as it has skipped keeps the number of rounds small.
                stored, left = self.scan_layers(part, reverse, wanted + passed)
                if not (cached or found or passed or after_cached) and all(stored.values()):
                    return stored, left
                if left == part:  # The overlay is still being sorted.
                    break
                rows = {key: row for key, row in stored.items() if row}
                deleted = len(stored) - len(rows)
                between = after_cached and cached and not left and len(rows) <= _BETWEEN_MAX
                if between or deleted >= max(_DELETED_MIN, len(rows)):
                    self._cache(part, left, rows, reverse)
                passed += deleted + (_DELETED_MIN if between else 0)
            found.update(rows)
            rest = _after(rest, _covered(part, left, reverse), reverse)
        return found, rest

    def _scan_cache(self, keys: Range, reverse: bool, limit: int) -> tuple[Rows, Range | None]:
        found = self._live.irange(keys.start, keys.end, (True, False), reverse)
        rows = {key: self._live[key] for key in islice(found, limit)}
        return with_rest(rows, keys, reverse, limit)

    def _cache(self, keys: Range, left: Range | None, rows: Rows, reverse: bool) -> None:
        self._cached.add(_covered(keys, left, reverse))
        self._live.update(rows)


def _covered(keys: Range, left: Range | None, reverse: bool) -> Range:
    """What a scan of `keys` has covered, given what it has left."""
    return _before(keys, left, reverse) if left else keys


def _before(keys: Range, other: Range, reverse: bool) -> Range:
    """The part of `keys` that a scan passes before it reaches `other`."""
    return Range(other.end, keys.end) if reverse else Range(keys.start, other.start)


def _after(keys: Range, other: Range, reverse: bool) -> Range | None:
    """The part of `keys` that a scan reaches after `other`, if any."""
    rest = _before(keys, other, not reverse)
    return rest if rest.start < rest.end else None
