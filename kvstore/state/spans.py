"""A span is one key or a range of keys. `SpanIndex` finds what overlaps one without a full scan."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from sortedcontainers import SortedDict, SortedList

from kvstore.api.operations import Range

Span = bytes | Range
T = TypeVar("T", bound=Hashable)


def as_range(span: Span) -> Range:
    return span if isinstance(span, Range) else Range(span, span + b"\0")


def first_key(span: Span) -> bytes:
    return span.start if isinstance(span, Range) else span


def covers(outer: Span, inner: Span) -> bool:
    outer, inner = as_range(outer), as_range(inner)
    return outer.start <= inner.start and inner.end <= outer.end


def overlap(one: Span, other: Span) -> bool:
    one, other = as_range(one), as_range(other)
    return max(one.start, other.start) < min(one.end, other.end)


class SpanIndex(Generic[T]):
    """Items filed under spans. Those under one key come back in the order they were added."""

    __slots__ = ("_keys", "_segments", "_sorted_keys")

    def __init__(self) -> None:
        self._keys: dict[bytes, dict[T, None]] = {}
        self._sorted_keys: SortedList[bytes] | None = None  # Made when a range first asks.
        # Ranges cut the keys into segments. Each bound maps to what covers it up to the next.
        self._segments: SortedDict[bytes, dict[T, None]] = SortedDict()

    def __bool__(self) -> bool:
        return bool(self._keys or self._segments)

    def add(self, span: Span, item: T) -> None:
        """An item may be filed under several spans, if they do not overlap."""
        if isinstance(span, Range):
            for bound in self._cut(span):
                self._segments[bound][item] = None
        elif (items := self._keys.get(span)) is not None:
            items[item] = None
        else:
            self._keys[span] = {item: None}
            if self._sorted_keys is not None:
                self._sorted_keys.add(span)

    def remove(self, span: Span, item: T) -> None:
        if isinstance(span, Range):
            for bound in self._cut(span):
                del self._segments[bound][item]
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

    def overlapping(self, span: Span) -> Iterator[T]:
        """The items under spans that share a key with this one. Some may come more than once."""
        if not isinstance(span, Range):
            yield from self._keys.get(span, ())
            if self._segments:
                yield from self._covering(span)
        elif span.start < span.end:
            if self._keys:
                if self._sorted_keys is None:
                    self._sorted_keys = SortedList(self._keys)
                for key in self._sorted_keys.irange(span.start, span.end, (True, False)):
                    yield from self._keys[key]
            yield from self._covering(span.start)
            for bound in self._segments.irange(span.start, span.end, (False, False)):
                yield from self._segments[bound]

    def _covering(self, key: bytes) -> dict[T, None]:
        position = self._segments.bisect_right(key)
        return self._segments.peekitem(position - 1)[1] if position else {}

    def _cut(self, keys: Range) -> list[bytes]:
        """Make both ends of a range bounds, and return the bounds of the segments within it."""
        for bound in (keys.start, keys.end):
            if bound not in self._segments:
                self._segments[bound] = dict(self._covering(bound))
        return list(self._segments.irange(keys.start, keys.end, (True, False)))

    def _mend(self, bound: bytes) -> None:
        """Drop a bound that no longer separates anything."""
        if (items := self._segments.pop(bound, None)) is not None and items != self._covering(
            bound
        ):
            self._segments[bound] = items
