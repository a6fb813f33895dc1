"""The spans that are watched, arranged so that a change which nobody watches costs very little."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from kvstore.api.operations import Range
from kvstore.state.spans import Span, SpanIndex

T = TypeVar("T", bound=Hashable)


class WatchedSpans(Generic[T]):
    """A `SpanIndex`, and a test by one binary search that spares most keys a walk of its tree.

    The starts and the ends of the ranges are sorted apart. If n ranges start at or before a key,
    then one of them holds it unless n ranges also end at or before it.
    """

    def __init__(self) -> None:
        self._index: SpanIndex[T] = SpanIndex()
        self._starts: list[bytes] = []
        self._ends = [b""]  # So that the nth is at index n.
        self._items_of_key: dict[bytes, int] = {}

    def add(self, span: Span, item: T) -> None:
        self._index.add(span, item)
        if not isinstance(span, Range):
            self._items_of_key[span] = self._items_of_key.get(span, 0) + 1
        elif span.start < span.end:
            insort(self._starts, span.start)
            insort(self._ends, span.end)

    def remove(self, span: Span, item: T) -> None:
        self._index.remove(span, item)
        if not isinstance(span, Range):
            if others := self._items_of_key.pop(span) - 1:
                self._items_of_key[span] = others
        elif span.start < span.end:
            del self._starts[bisect_left(self._starts, span.start)]
            del self._ends[bisect_left(self._ends, span.end)]

    def at(self, key: bytes) -> Iterable[T]:
        if key in self._items_of_key or key < self._ends[bisect_right(self._starts, key)]:
            return self._index.at(key)
        return ()

    def has_any(self, keys: Iterable[bytes]) -> bool:
        exact, starts, ends = self._items_of_key, self._starts, self._ends
        for key in keys:  # noqa: SIM110 (a generator is slower)
            if key in exact or key < ends[bisect_right(starts, key)]:
                return True
        return False
