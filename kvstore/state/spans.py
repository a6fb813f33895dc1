"""A span is one key or a range of keys. `SpanIndex` finds what overlaps one without a full scan."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from kvstore.api.operations import END, Range
from kvstore.state import range_tree

Span = bytes | Range
T = TypeVar("T", bound=Hashable)


def as_range(span: Span) -> Range:
    return span if isinstance(span, Range) else Range(span, span + b"\0")


def first_key(span: Span) -> bytes:
    return span.start if isinstance(span, Range) else span


def weight(span: Span) -> int:
    """What it counts toward a limit on spans in memory: 1, and 1 more for each KiB of its keys."""
    if isinstance(span, bytes):
        return 1 + len(span) // 1024
    return 1 + (len(span.start) + (0 if span.end == END else len(span.end))) // 1024


def contains(span: Span, key: bytes) -> bool:
    return span.start <= key < span.end if isinstance(span, Range) else span == key


def covers(outer: Span, inner: Span) -> bool:
    outer, inner = as_range(outer), as_range(inner)
    return outer.start <= inner.start and inner.end <= outer.end


def intersection(one: Span, other: Span) -> Range:
    one, other = as_range(one), as_range(other)
    return Range(max(one.start, other.start), min(one.end, other.end))


def without(span: Span, ranges: Iterable[Range]) -> list[Span]:
    """The parts of a span that are in none of these ranges."""
    if isinstance(span, bytes):
        return [] if any(keys.start <= span < keys.end for keys in ranges) else [span]
    parts: list[Span] = []
    start = span.start
    for keys in sorted(ranges, key=first_key):
        if start < (end := min(keys.start, span.end)):
            parts.append(Range(start, end))
        start = max(start, keys.end)
    return [*parts, Range(start, span.end)] if start < span.end else parts


class SpanIndex(Generic[T]):
    """Items filed under spans. Those under one key come back in the order they were added."""

    __slots__ = ("_keys", "_ranges", "_sorted_keys")

    def __init__(self) -> None:
        self._keys: dict[bytes, dict[T, None]] = {}
        self._sorted_keys: SortedList[bytes] | None = None  # Made when a range first asks.
        self._ranges: range_tree.Node[T] | None = None

    def __bool__(self) -> bool:
        return bool(self._keys or self._ranges)

    def add(self, span: Span, item: T) -> None:
        if isinstance(span, Range):
            if span.start < span.end:
                self._ranges = range_tree.add(self._ranges, span.start, span.end, item)
        elif (items := self._keys.get(span)) is not None:
            items[item] = None
        else:
            self._keys[span] = {item: None}
            if self._sorted_keys is not None:
                self._sorted_keys.add(span)

    def remove(self, span: Span, item: T) -> None:
        if isinstance(span, Range):
            if span.start < span.end:
                self._ranges = range_tree.remove(self._ranges, span.start, span.end, item)
            return
        del self._keys[span][item]
        if not self._keys[span]:
            del self._keys[span]
            if not self._keys:
                self._sorted_keys = None
            elif self._sorted_keys is not None:
                self._sorted_keys.remove(span)

    def at(self, key: bytes) -> Iterable[T]:
        exact = self._keys.get(key, ())
        if self._ranges is None:
            return exact
        covering = range_tree.search(self._ranges, key, key + b"\0")
        return chain(exact, covering) if exact else covering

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
        yield from range_tree.search(self._ranges, keys.start, keys.end)
