"""Take backups on a running node: for a request, and on a schedule."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, ExitStack, aclosing, closing, suppress
from pathlib import Path

import lmdb
import msgspec

from kvstore.api.errors import KVError, Overloaded, Unavailable
from kvstore.backup import checkpoint, file
from kvstore.backup.file import Kind, Packer
from kvstore.net.clock import now_ms
from kvstore.node.node import Node
from kvstore.server.disk.volume import DiskVolume
from kvstore.storage.database import Database, LmdbSnapshot

log = logging.getLogger("kvstore")

_AT_ONCE_MAX = 2
_SILENCE_S_MAX = 0.5  # Then an empty frame is sent. A client waits at least a second for the next.
_SCHEDULED_TIMEOUT_S, _RETRY_S = 60, 60
_ABANDONED_S = 600  # A partial file that has not grown for this long was left by a crash.
_NAME, _NAMES = "kvstore-%Y%m%dT%H%M%SZ.backup", "kvstore-????????T??????Z.backup"


class Backups:
    def __init__(
        self, node: Node, ordered: DiskVolume, sessions: DiskVolume, wake: Callable[[], None]
    ) -> None:
        self._node = node
        self._volumes = ordered, sessions
        self._wake = wake
        self._running = 0
        self.newest_s: float | None = None  # When the last scheduled one was written; 0 if none.

    async def stream(self, timeout_s: float) -> AsyncGenerator[bytes, None]:
        """The bytes of a backup file. Raises `KVError`."""
        if self._running >= _AT_ONCE_MAX:
            raise Overloaded(f"this node is already taking {_AT_ONCE_MAX} backups")
        self._running += 1
        ordered, sessions = self._volumes
        try:
            async with aclosing(ordered.spool(sessions).drain(self._take(timeout_s))) as pieces:
                async for piece in pieces:
                    yield piece
        except ConnectionAbortedError as error:
            raise Unavailable(f"the backup was cut short: {error}") from None
        finally:
            self._running -= 1

    async def _take(self, timeout_s: float) -> AsyncGenerator[bytes, None]:
        images: list[tuple[Database, LmdbSnapshot]] = []
        async with AsyncExitStack() as stack:
            for volume in self._volumes:
                await stack.enter_async_context(volume.pinned())
            stack.callback(_close, images)
            manifest, messages = await self._checkpoint(images, now_ms() + 1000 * timeout_s)
            packer, first_line = Packer(), file.first_line(self._node.member.level)
            yield first_line + packer.frame(Kind.MANIFEST, msgspec.json.encode(manifest))
            for kind, volume in zip((Kind.KEYS, Kind.SESSIONS), self._volumes, strict=True):
                database, snapshot = images.pop(0)
                volume.running_copies += 1
                try:
                    async with aclosing(_copy(database, snapshot, kind, packer)) as frames:
                        async for frame in frames:
                            yield frame
                finally:
                    volume.running_copies -= 1
                # Copying verifies no checksum, so check the source now. If that fails, the backup
                # gets no end frame, and every reader refuses it.
                check = asyncio.create_task(volume.check())
                stack.callback(check.cancel)
                while not (await asyncio.wait([check], timeout=_SILENCE_S_MAX))[0]:
                    yield packer.frame(kind, b"")
                await check
                if volume.database is not database:
                    raise ConnectionAbortedError("the state was replaced before it was checked")
            for message in messages:
                yield packer.frame(Kind.MESSAGE, msgspec.msgpack.encode(message))
                await asyncio.sleep(0)
            yield packer.frame(Kind.END, b"")

    async def on_schedule(self, directory: Path, every_s: float, keep: int) -> None:
        """Take one whenever the newest in the directory is old enough, so restarts skip none."""
        self.newest_s = 0
        while True:
            try:
                age_s = await asyncio.to_thread(_age_of_newest, directory)
                self.newest_s = max(time.time() - age_s, 0)
                await asyncio.sleep(min(max(every_s - age_s, 0), every_s))
                path = await self._save(directory)
                await asyncio.to_thread(_prune, path, keep)
                log.info("wrote the backup %s", path)
                await asyncio.sleep(min(every_s, 1))
            except (OSError, KVError) as error:
                log.warning("the scheduled backup failed: %s", error)
                await asyncio.sleep(min(every_s, _RETRY_S))

    async def _save(self, directory: Path) -> Path:
        path = directory / time.strftime(_NAME, time.gmtime())
        with ExitStack() as stack:  # The directory may be slow, so threads do the waiting.
            out = await asyncio.to_thread(lambda: stack.enter_context(file.write_atomically(path)))
            async with aclosing(self.stream(_SCHEDULED_TIMEOUT_S)) as pieces:
                async for piece in pieces:
                    await asyncio.to_thread(out.write, piece)
            await asyncio.to_thread(stack.pop_all().close)
        return path

    async def _checkpoint(
        self, images: list[tuple[Database, LmdbSnapshot]], deadline_ms: float
    ) -> checkpoint.Checkpoint:
        """Pass a read barrier, then take a cut. Its snapshots go in `images`, to be closed."""
        node, loop = self._node, asyncio.get_running_loop()
        context = node.member.context
        # The node last read its clocks a while ago, so add the time since.
        began_ms = context.clock_ms + now_ms() - context.now_ms
        node.member.read_index.wait(deadline_ms, barrier := loop.create_future())
        self._wake()
        if await asyncio.shield(barrier):
            raise Unavailable("this node could not reach a majority in time")
        is_flushed = checkpoint.flushed(node)
        while now_ms() < deadline_ms:
            if is_flushed():
                images += [
                    (volume.database, volume.database.snapshot()) for volume in self._volumes
                ]
                cut = loop.create_future()
                attempt = checkpoint.Attempt(node, images[0][1], images[1][1], cut)
                self._wake()
                if taken := attempt.finish(await asyncio.shield(cut), began_ms):
                    return taken
                _close(images)
            await asyncio.sleep(0.02)
        raise Unavailable("the nodes could not agree on a checkpoint in time")


def _close(images: list[tuple[Database, LmdbSnapshot]]) -> None:
    while images:
        images.pop()[1].close()


async def _copy(
    database: Database, snapshot: LmdbSnapshot, kind: Kind, packer: Packer
) -> AsyncGenerator[bytes, None]:
    """One thread copies into a pipe, and another compresses from it. Neither holds the GIL."""
    reading, writing = os.pipe()

    def copy() -> None:
        with closing(snapshot), open(writing, "wb"):
            database.copy_to(writing, snapshot)

    def next_frame() -> bytes:
        piece = pipe.read(file.PIECE_BYTES)
        return piece and packer.frame(kind, piece)

    copying = asyncio.get_running_loop().run_in_executor(None, copy)
    try:
        with open(reading, "rb") as pipe:
            while frame := await asyncio.to_thread(next_frame):
                yield frame
    except BaseException:
        with suppress(lmdb.Error):  # Its pipe has just closed under it.
            await copying
        raise
    await copying


def _age_of_newest(directory: Path) -> float:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return min(map(_age_s, directory.glob(_NAMES)), default=math.inf)


def _prune(newest: Path, keep: int) -> None:
    directory = newest.parent
    others = sorted(set(directory.glob(_NAMES)) - {newest}, reverse=True)
    abandoned = [p for p in directory.glob(f".{_NAMES}.*.partial") if _age_s(p) > _ABANDONED_S]
    for path in others[keep - 1 :] + abandoned:
        path.unlink(missing_ok=True)


def _age_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime
