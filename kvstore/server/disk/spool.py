"""Put a temporary file between a snapshot and its reader, so that a slow one does not hold it.

While a snapshot is open, LMDB reuses no page that a later commit frees, so the file grows with each
flush. A backup or a state transfer therefore reads its snapshot at full speed, and what the reader
is not ready for waits in the file. That is at most one copy of the state.

The file takes none of the disk's reserve. Without room the snapshot has to wait for the reader, who
is cut off once that has cost as much as a copy.
"""

import asyncio
import os
import tempfile
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import IO, NamedTuple

from kvstore.storage.disk_space import DiskSpace

_MEMORY_BYTES = 2 << 20
_RETRY_S = 0.25


class _Span(NamedTuple):
    offset: int
    size: int


class _File:
    """Threads call it, and one may still do so after its caller was cancelled."""

    def __init__(self, disk_space: DiskSpace) -> None:
        self.size = 0
        self._disk_space = disk_space
        self._file: IO[bytes] | None = None  # Unlinked, so that a crash leaves nothing behind.
        self._lock = threading.Lock()

    def append(self, piece: bytes) -> _Span | None:
        """Returns None if there is no room. A failed disk also fails the log's next write."""
        with self._lock, suppress(OSError):
            if self._disk_space.has_room_for(len(piece)):
                self._file = self._file or tempfile.TemporaryFile(dir=self._disk_space.path)  # noqa: SIM115
                if os.pwrite(self._file.fileno(), piece, self.size) == len(piece):
                    self.size += len(piece)
                    return _Span(self.size - len(piece), len(piece))
        return None

    def read(self, span: _Span) -> bytes:
        with self._lock:
            assert self._file
            return os.pread(self._file.fileno(), span.size, span.offset)

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()


class Spool:
    def __init__(self, disk_space: DiskSpace, state_bytes: Callable[[], int]) -> None:
        self._state_bytes = state_bytes
        self._pieces: deque[bytes | _Span] = deque()
        self._memory_bytes = 0
        self._file = _File(disk_space)
        self._added, self._taken = asyncio.Event(), asyncio.Event()
        self._holds_back = False

    async def drain(
        self, source: AsyncGenerator[bytes, None], *, all_first: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Yield the source's pieces. If it fails, its error is raised at once.

        `all_first` is for a slow source, and a reader that opens a snapshot at the first piece:
        none is yielded until the source has ended, or there is no room for more.
        """
        self._holds_back = all_first
        filling = asyncio.create_task(self._fill(source))
        filling.add_done_callback(lambda _: self._added.set())
        try:
            while True:
                if filling.done():
                    filling.result()
                if self._pieces and (filling.done() or not self._holds_back):
                    yield await self._take()
                elif filling.done():
                    return
                else:
                    self._added.clear()
                    await self._added.wait()
        finally:
            filling.cancel()
            await asyncio.gather(filling, return_exceptions=True)
            await asyncio.to_thread(self._file.close)  # Freeing a large file takes a while.

    async def _fill(self, source: AsyncGenerator[bytes, None]) -> None:
        bytes_max = 2 * self._state_bytes() + _MEMORY_BYTES  # The state, and one copy of it.
        async with aclosing(source):
            async for piece in source:
                while not await self._add(piece):
                    if self._state_bytes() + self._file.size > bytes_max:
                        raise ConnectionAbortedError("the reader is slow, and the disk has no room")
                    self._holds_back = False
                    self._added.set()
                    self._taken.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RETRY_S):
                            await self._taken.wait()
                self._added.set()

    async def _add(self, piece: bytes) -> bool:
        """Returns False if there is no room for it."""
        if self._memory_bytes < _MEMORY_BYTES:
            self._pieces.append(piece)
            self._memory_bytes += len(piece)
        elif span := await asyncio.to_thread(self._file.append, piece):
            self._pieces.append(span)
        else:
            return False
        return True

    async def _take(self) -> bytes:
        piece = self._pieces.popleft()
        if isinstance(piece, _Span):
            return await asyncio.to_thread(self._file.read, piece)
        self._memory_bytes -= len(piece)
        self._taken.set()
        return piece
