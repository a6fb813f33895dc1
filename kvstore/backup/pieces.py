"""Turn a file into an iterator of pieces, and back."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from kvstore.backup.file import PIECE_BYTES


def pieces_of(file: IO[bytes], on_read: Callable[[int], None]) -> Iterator[bytes]:
    while piece := file.read(PIECE_BYTES):
        on_read(len(piece))
        yield piece


def as_file(pieces: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Reader(pieces))


class _Reader(io.RawIOBase):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        taken, self._rest = rest[: len(buffer)], rest[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)
