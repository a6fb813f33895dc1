"""A span is one key or a range of keys. `SpanIndex` finds what overlaps one without a full scan."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from kvstore.api.operations import Range

Span = bytes | Range
T = TypeVar("T", bound=Hashable)


def as_range(span: Span) -> Range:
    return span if isinstance(span, Range) else Range(span, span + b"\0")


def first_key(span: Span) -> bytes:
    return span.start if isinstance(span, Range) else span


def contains(span: Span, key: bytes) -> bool:
    return span.start <= key < span.end if isinstance(span, Range) else span == key


def covers(outer: Span, inner: Span) -> bool:
    outer, inner = as_range(outer), as_range(inner)
    return outer.start <= inner.start and inner.end <= outer.end


def overlap(one: Span, other: Span) -> bool:
    one, other = as_range(one), as_range(other)
    return max(one.start, other.start) < min(one.end, other.end)


class SpanIndex(Generic[T]):
    """Items filed under spans. Those under one key come back in the order they were added."""

    __slots__ = ("_bounds", "_keys", "_segments", "_sorted_keys")

    def __init__(self) -> None:
        self._keys: dict[bytes, dict[T, None]] = {}
        self._sorted_keys: SortedList[bytes] | None = None  # Made when a range first asks.
        # Ranges cut the keys into segments: one below each bound, and one above the last.
        self._bounds: list[bytes] = []
        self._segments: list[dict[T, None]] = [{}]

    def __bool__(self) -> bool:
        return bool(self._keys or self._bounds)

    def add(self, span: Span, item: T) -> None:
        """An item may be filed under several spans, if they do not overlap."""
        if isinstance(span, Range):
            for segment in self._cut(span):
                segment[item] = None
        elif (items := self._keys.get(span)) is not None:
            items[item] = None
        else:
            self._keys[span] = {item: None}
            if self._sorted_keys is not None:
                self._sorted_keys.add(span)

    def remove(self, span: Span, item: T) -> None:
        if isinstance(span, Range):
            for segment in self._cut(span):
                del segment[item]
            self._mend(span.start)
            self._mend(span.end)
            return
        del self._keys[span][item]
        if not self._keys[span]:
            del self._keys[span]
            if not self._keys:
                self._sorted_keys = None
            elif self._sorted_keys is not None:
                self._sorted_keys.remove(span)

    def at(self, key: bytes) -> Iterable[T]:
        covering = self._segments[bisect_right(self._bounds, key)]
        if (exact := self._keys.get(key)) is None:
            return covering
        return chain(exact, covering) if covering else exact

    def overlapping(self, span: Span) -> Iterable[T]:
        """The items under spans that share a key with this one. Some may come more than once."""
        return self._within(span) if isinstance(span, Range) else self.at(span)

    def _within(self, keys: Range) -> Iterator[T]:
        if keys.start >= keys.end:
            return
        if self._keys:
            if self._sorted_keys is None:
                self._sorted_keys = SortedList(self._keys)
            for key in self._sorted_keys.irange(keys.start, keys.end, (True, False)):
                yield from self._keys[key]
        for segment in self._segments_of(keys):
            yield from segment

    def _segments_of(self, keys: Range) -> list[dict[T, None]]:
        bounds = self._bounds
        return self._segments[bisect_right(bounds, keys.start) : bisect_left(bounds, keys.end) + 1]

    def _cut(self, keys: Range) -> list[dict[T, None]]:
        """Make both ends of a range bounds, and return the segments within it."""
        for bound in (keys.start, keys.end):
            place = bisect_left(self._bounds, bound)
            if self._bounds[place : place + 1] != [bound]:
                self._bounds.insert(place, bound)
                self._segments.insert(place, dict(self._segments[place]))
        return self._segments_of(keys)

    def _mend(self, bound: bytes) -> None:
        """Drop a bound that no longer separates anything."""
        place, segments = bisect_left(self._bounds, bound), self._segments
        if self._bounds[place : place + 1] == [bound] and segments[place] == segments[place + 1]:
            del self._bounds[place], segments[place]
