"""How many keys, and how many bytes, any range holds now, at a cost that does not grow with it.

The keys are divided into segments of a few hundred, each with its totals. A range is measured by
adding up the segments inside it, and scanning only its two ends.

    meta["segment/", hash of its first key] -> its first key, and its totals

A write only adjusts the totals of its segment. Each node splits and joins segments in its own time,
so they differ from node to node, and nothing that is replicated may depend on them. The totals of
the last segment are never added up, and need not be right. So a state of format 1, which has no
segments, is just one long last segment, and splitting that is its migration.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import NamedTuple

import msgspec

from kvstore.api.limits import INTEGER_MAX
from kvstore.api.operations import END, Range
from kvstore.state.quotas import Quotas
from kvstore.state.steps import Steps
from kvstore.storage.tables import Table

SEGMENT_KEYS = 256  # A segment is split at twice this, and two that have no more are joined.

_SPLIT_BYTES = 1 << 20  # A split stops here, since in format 1 it reads each value for its size.
_ROW = b"segment/"
_decode = msgspec.msgpack.Decoder(tuple[bytes, int, int]).decode
_SizesIn = Callable[[Iterable[bytes]], Iterable[int]]


class Totals(NamedTuple):
    keys: int
    bytes: int  # Of the keys and their values.


class Segments(NamedTuple):
    bounds: list[bytes]  # Where each starts, and then where the last ends.
    sizes: list[int]  # No less than the bytes of each.


class RangeCounts:
    def __init__(self, meta: Table, heads: Table, sizes_in: _SizesIn, quotas: Quotas) -> None:
        """`sizes_in` takes rows of `heads`. `quotas` is told of each change in size."""
        self._meta = meta
        self._heads = heads
        self._sizes_in = sizes_in
        self._quotas = quotas
        stored = sorted(map(_decode, meta.values(Range.of_prefix(_ROW)))) or [(b"", 0, 0)]
        self._starts = [start for start, _, _ in stored]
        self._keys = [keys for _, keys, _ in stored]
        self._bytes = [size for _, _, size in stored]
        # These two hold the starts of segments.
        self._unsaved: dict[bytes, None] = {}
        self._large = {start: None for start, keys, _ in stored if keys > 2 * SEGMENT_KEYS}
        self._large[self._starts[-1]] = None

    def add(self, key: bytes, keys: int, size: int) -> None:
        """Account for a change to one key."""
        if self._quotas.all:
            self._quotas.add(key, size)
        at = bisect_right(self._starts, key) - 1
        self._keys[at] += keys
        self._bytes[at] += size
        self._unsaved[self._starts[at]] = None
        if self._keys[at] > 2 * SEGMENT_KEYS:
            self._large[self._starts[at]] = None

    def remove_sorted(self, keys: list[bytes], sizes: list[int]) -> None:
        """Account for the deletion of keys, which are in order."""
        first = 0
        while first < len(keys):
            segment = self._range_of(bisect_right(self._starts, keys[first]) - 1)
            stop = bisect_left(keys, min(segment.end, self._quotas.next_bound(keys[first])), first)
            self.add(keys[first], first - stop, -sum(sizes[first:stop]))
            first = stop

    def measure(self, keys: Range, with_bytes: bool = False) -> Steps[Totals]:
        """The totals at the moment that it returns. It pauses only to split a segment."""
        while keys.start < keys.end:
            starts = self._starts
            first, last = bisect_right(starts, keys.start) - 1, bisect_left(starts, keys.end) - 1
            count, size = sum(self._keys[first + 1 : last]), sum(self._bytes[first + 1 : last])
            for at in {first, last}:
                segment = self._range_of(at)
                end = Range(max(keys.start, segment.start), min(keys.end, segment.end))
                rows, rest = self._heads.scan(end, False, 2 * SEGMENT_KEYS + 1)
                if rest:
                    yield from self._split_up(segment.start, keys.end)
                    break
                count += len(rows)
                size += sum(self._sizes_in(rows.values())) if with_bytes else 0
            else:
                return Totals(count, size if with_bytes else 0)
        return Totals(0, 0)

    def segments_in(self, keys: Range) -> Segments:
        """A copy of the segments, cut to a range that is not empty."""
        starts = self._starts
        first, stop = bisect_right(starts, keys.start) - 1, bisect_left(starts, keys.end)
        sizes = self._bytes[first:stop]
        if stop == len(starts):
            sizes[-1] = INTEGER_MAX
        return Segments([keys.start, *starts[first + 1 : stop], keys.end], sizes)

    def split_large(self, most: int) -> None:
        """Do a little of the splitting that `measure` would otherwise have to do."""
        for _ in range(most):
            if not self._large:
                return
            self._split(next(iter(self._large)))
            self.save()

    def save(self) -> None:
        """Write the totals that have changed. They must be flushed together with the keys."""
        starts, keys = self._starts, self._keys
        while self._unsaved:
            start, _ = self._unsaved.popitem()
            at = bisect_left(starts, start)
            if 0 < at < len(starts) - 1 and keys[at - 1] + keys[at] <= SEGMENT_KEYS // 2:
                self._join_to_previous(at)
            else:
                row = start, keys[at], self._bytes[at]
                self._meta.rows[_row_key(start)] = msgspec.msgpack.encode(row)

    def _split_up(self, start: bytes, until: bytes) -> Steps[None]:
        """Split the segment that holds `start`, and what remains of it for as long as needed."""
        while True:
            start = self._split(start)
            yield 2 * SEGMENT_KEYS
            if start not in self._large or start >= until:
                return

    def _split(self, key: bytes) -> bytes:
        """Split the first keys off the segment that holds `key`. Returns the rest's start."""
        at = bisect_right(self._starts, key) - 1
        segment = self._range_of(at)
        rows, rest = self._heads.scan(segment, False, SEGMENT_KEYS)
        if rest and rest.start == segment.start:  # The table first had to sort its newest keys.
            return segment.start
        keys = size = 0
        for last, row_size in zip(rows, self._sizes_in(rows.values()), strict=True):
            keys, size = keys + 1, size + row_size
            # A scan that passes deleted rows may return more than it was asked for.
            if (keys == SEGMENT_KEYS or size > _SPLIT_BYTES) and keys < len(rows):
                rest = segment.beyond(last, reverse=False)
                break
        self._large.pop(segment.start, None)
        self._unsaved[segment.start] = None
        if rest and rest.start < rest.end:
            self._starts.insert(at + 1, rest.start)
            self._keys.insert(at + 1, self._keys[at] - keys)
            self._bytes.insert(at + 1, self._bytes[at] - size)
            self._unsaved[rest.start] = None
            if segment.end == END or self._keys[at + 1] > 2 * SEGMENT_KEYS:
                self._large[rest.start] = None
        self._keys[at], self._bytes[at] = keys, size
        return rest.start if rest else segment.end

    def _join_to_previous(self, at: int) -> None:
        start = self._starts.pop(at)
        self._keys[at - 1] += self._keys.pop(at)
        self._bytes[at - 1] += self._bytes.pop(at)
        self._large.pop(start, None)
        self._meta.delete(_row_key(start))
        self._unsaved[self._starts[at - 1]] = None

    def _range_of(self, at: int) -> Range:
        starts = self._starts
        return Range(starts[at], starts[at + 1] if at + 1 < len(starts) else END)


def _row_key(start: bytes) -> bytes:
    return _ROW + sha256(start).digest()[:16]
