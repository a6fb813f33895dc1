"""Take backups on a running node: for a request, and on a schedule."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing, suppress
from pathlib import Path

import lmdb
import msgspec

from kvstore.api.errors import KVError, Overloaded, Unavailable
from kvstore.backup import checkpoint, file
from kvstore.backup.file import Kind, Packer
from kvstore.node import Node
from kvstore.server.volume import DiskVolume
from kvstore.storage.database import Database, LmdbSnapshot
from kvstore.system_clock import now_ms

log = logging.getLogger("kvstore")

_AT_ONCE_MAX = 2
_SCHEDULED_TIMEOUT_S, _RETRY_S = 60, 60
_NAME = "kvstore-%Y%m%dT%H%M%SZ.backup"


class Backups:
    def __init__(
        self, node: Node, ordered: DiskVolume, sessions: DiskVolume, wake: Callable[[], None]
    ) -> None:
        self._node = node
        self._volumes = ordered, sessions
        self._wake = wake
        self._running = 0

    async def stream(self, timeout_s: float) -> AsyncGenerator[bytes, None]:
        """The bytes of a backup file. Any `KVError` comes before the first of them."""
        if self._running >= _AT_ONCE_MAX:
            raise Overloaded(f"this node is already taking {_AT_ONCE_MAX} backups")
        self._running += 1
        try:
            (manifest, messages), images = await self._checkpoint(now_ms() + 1000 * timeout_s)
            packer = Packer()
            yield file.FIRST_LINE + packer.frame(Kind.MANIFEST, msgspec.json.encode(manifest))
            for kind, image in zip((Kind.KEYS, Kind.SESSIONS), images, strict=True):
                async with aclosing(_copy(*image, kind, packer)) as frames:
                    async for frame in frames:
                        yield frame
            for message in messages:
                yield packer.frame(Kind.MESSAGE, msgspec.msgpack.encode(message))
                await asyncio.sleep(0)
            yield packer.frame(Kind.END, b"")
        finally:
            self._running -= 1

    async def on_schedule(self, directory: Path, every_s: float, keep: int) -> None:
        """Take one whenever the newest in the directory is old enough, so restarts skip none."""
        while True:
            try:
                taken = _scheduled_in(directory)
                age_s = time.time() - taken[-1].stat().st_mtime if taken else every_s
                await asyncio.sleep(min(max(every_s - age_s, 0), every_s))
                path = await self._save(directory)
                for old in [other for other in _scheduled_in(directory) if other != path][::-1][
                    keep - 1 :
                ]:
                    old.unlink()
                log.info("wrote the backup %s", path)
                await asyncio.sleep(min(every_s, 1))
            except (OSError, KVError) as error:
                log.warning("the scheduled backup failed: %s", error)
                await asyncio.sleep(min(every_s, _RETRY_S))

    async def _save(self, directory: Path) -> Path:
        path = directory / time.strftime(_NAME, time.gmtime())
        with file.appearing_whole(path) as out:
            async with aclosing(self.stream(_SCHEDULED_TIMEOUT_S)) as pieces:
                async for piece in pieces:
                    await asyncio.to_thread(out.write, piece)
            await asyncio.to_thread(os.fsync, out.fileno())  # So that the last sync is brief.
        return path

    async def _checkpoint(
        self, deadline_ms: float
    ) -> tuple[checkpoint.Checkpoint, list[tuple[Database, LmdbSnapshot]]]:
        node, loop = self._node, asyncio.get_running_loop()
        node.service.barrier(deadline_ms, barrier := loop.create_future())
        self._wake()
        if await asyncio.shield(barrier):
            raise Unavailable("this node could not reach a majority in time")
        is_flushed = checkpoint.flushed(node)
        while now_ms() < deadline_ms:
            if is_flushed():
                images = [(volume.database, volume.database.snapshot()) for volume in self._volumes]
                cut = loop.create_future()
                attempt = checkpoint.Attempt(node, images[0][1], images[1][1], cut)
                self._wake()
                if taken := attempt.finish(await asyncio.shield(cut)):
                    return taken, images
            await asyncio.sleep(0.02)
        raise Unavailable("the nodes could not agree on a checkpoint in time")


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


def _scheduled_in(directory: Path) -> list[Path]:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return sorted(directory.glob("kvstore-????????T??????Z.backup"))
