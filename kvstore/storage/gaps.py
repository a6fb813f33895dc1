"""A table that is scanned often, and so must not pass the same deleted rows twice.

A deleted row stays in the overlay until the next flush, and a scan has to step over it. When that
flush comes differs from node to node, so no request can be charged for those steps. Instead a scan
remembers each long run of deleted rows as a gap, and later scans jump it. Gaps change what a scan
costs, and never what it finds.
"""

from collections.abc import Mapping

from sortedcontainers import SortedDict

from kvstore.api.operations import Range
from kvstore.storage.tables import Rows, Snapshot, Table

_RUN_MIN = 16  # A jump costs about as much as stepping over this many rows.
_DELETED_MAX = 512  # One scan returns once it has passed this many, so that its caller can pause.


class Gaps:
    """Ranges that hold no row. No two touch."""

    def __init__(self) -> None:
        self.ends: SortedDict[bytes, bytes] = SortedDict()  # By start.

    def add(self, gap: Range) -> None:
        start, end = gap.start, gap.end
        while (near := self._last_from(end, inclusive=True)) and near.end >= start:
            del self.ends[near.start]
            start, end = min(start, near.start), max(end, near.end)
        self.ends[start] = end

    def fill(self, key: bytes) -> None:
        """Split the gap, if there is one, that this key is being written into."""
        if (gap := self._last_from(key, inclusive=True)) and key < gap.end:
            del self.ends[gap.start]
            for start, end in (gap.start, key), (key + b"\0", gap.end):
                if start < end:
                    self.ends[start] = end

    def first_in(self, keys: Range, reverse: bool) -> Range | None:
        """The first gap that a scan of these keys would meet."""
        if not self.ends:
            return None
        gap = self._last_from(keys.end if reverse else keys.start, inclusive=not reverse)
        if gap and gap.end > keys.start:
            return gap
        later = None if reverse else next(self.ends.irange(keys.start, keys.end), None)
        return None if later is None else Range(later, self.ends[later])

    def _last_from(self, key: bytes, inclusive: bool) -> Range | None:
        """The last gap that starts before this key, or at it."""
        start = next(self.ends.irange(None, key, (True, inclusive), reverse=True), None)
        return None if start is None else Range(start, self.ends[start])


class GappedTable(Table):
    """Write to it with `put`, which keeps the gaps true."""

    __slots__ = ("_gaps",)

    def put(self, key: bytes, row: bytes) -> None:
        self.rows[key] = row
        if self._gaps.ends:
            self._gaps.fill(key)

    def thaw(self, snapshot: Snapshot) -> None:
        super().thaw(snapshot)
        self._gaps = Gaps()  # Most of the deleted rows have gone with the flush.

    def scan(
        self, keys: Range, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, bytes], Range | None]:
        found: Rows = {}
        rest: Range | None = keys
        deleted = run = 0  # `run` counts those since the last row that was found.
        while rest and len(found) < limit and deleted < _DELETED_MAX:
            wanted = limit - len(found) + deleted
            rows, rest, jumped = self._scan_to_gap(rest, reverse, wanted)
            if not (deleted or jumped) and all(rows.values()):
                return rows, rest
            for key, row in rows.items():
                if not row:
                    deleted, run = deleted + 1, run + 1
                    continue
                if run >= _RUN_MIN:
                    self._add_gap(found, keys.beyond(key, not reverse), reverse)
                found[key], run = row, 0
            if jumped:  # Two gaps with no row between them make a run, and so become one.
                deleted, run = deleted + 1, run + _RUN_MIN // 2
        if run >= _RUN_MIN:
            self._add_gap(found, _before(keys, rest, reverse) if rest else keys, reverse)
        return found, rest

    def _scan_to_gap(
        self, keys: Range, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, bytes], Range | None, bool]:
        """Rows up to the next gap, deleted ones too; what is left; and whether that is past it."""
        if (gap := self._gaps.first_in(keys, reverse)) is None:
            return *self.scan_layers(keys, reverse, limit), False
        near = _before(keys, gap, reverse)
        rows, left = self.scan_layers(near, reverse, limit) if near.start < near.end else ({}, None)
        if left:
            unread = Range(keys.start, left.end) if reverse else Range(left.start, keys.end)
            return rows, unread, False
        far = _before(keys, gap, not reverse)
        return rows, far if far.start < far.end else None, True

    def _add_gap(self, found: Rows, scanned: Range, reverse: bool) -> None:
        """Record that the part of `scanned` beyond the last row found is empty."""
        self._gaps.add(scanned.beyond(next(reversed(found)), reverse) if found else scanned)


def _before(keys: Range, other: Range, reverse: bool) -> Range:
    """The part of `keys` that a scan passes before it reaches `other`."""
    return Range(other.end, keys.end) if reverse else Range(keys.start, other.start)
