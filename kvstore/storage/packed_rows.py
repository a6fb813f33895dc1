"""Many rows of an overlay, in order and packed into chunks.

In a dict a small row takes about 150 bytes, and a delete of a million keys writes three million.
Packed, they take little more than their own bytes, need no sorting, and are freed at once.
"""

from bisect import bisect_left
from collections.abc import Iterator

import msgspec

from kvstore.api.operations import Range

_Rows = dict[bytes, bytes]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Rows).decode


class PackedRows:
    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._firsts: list[bytes] = []  # The first key of each chunk, and the last.
        self._lasts: list[bytes] = []
        self._open: tuple[int, _Rows] = (-1, {})  # The chunk that was read last.

    def can_add(self, rows: _Rows) -> bool:
        return next(iter(rows)) > self._lasts[-1]

    def add(self, rows: _Rows) -> None:
        """The keys are in rising order, and above all that it has."""
        self._chunks.append(bytes(memoryview(_encode(rows))))  # The copy has no spare room.
        self._firsts.append(next(iter(rows)))
        self._lasts.append(next(reversed(rows)))

    def get(self, key: bytes) -> bytes | None:
        at = bisect_left(self._lasts, key)
        return (
            self._chunk(at).get(key) if at < len(self._lasts) and self._firsts[at] <= key else None
        )

    def scan(self, keys: Range, reverse: bool, limit: int) -> _Rows:
        """The first `limit` rows of a range, in scan order."""
        chunks = range(bisect_left(self._lasts, keys.start), bisect_left(self._firsts, keys.end))
        found: _Rows = {}
        for at in reversed(chunks) if reverse else chunks:
            names = list(rows := self._chunk(at))
            names = names[bisect_left(names, keys.start) : bisect_left(names, keys.end)]
            for key in (names[::-1] if reverse else names)[: limit - len(found)]:
                found[key] = rows[key]
            if len(found) == limit:
                break
        return found

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Another thread may call this."""
        for chunk in self._chunks:
            yield from _decode(chunk).items()

    def _chunk(self, at: int) -> _Rows:
        if self._open[0] != at:
            self._open = at, _decode(self._chunks[at])
        return self._open[1]
