"""Take backups on a running node: for a request, or into a place."""

import asyncio
import fcntl
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, closing, suppress

import lmdb
import msgspec

from kvstore.api.errors import Overloaded, Unavailable
from kvstore.backup import checkpoint, file
from kvstore.backup.checkpoint import Checkpoint
from kvstore.backup.encryption import Recipient
from kvstore.backup.file import Kind, Packer
from kvstore.backup.place import Place
from kvstore.net.clock import now_ms
from kvstore.node.node import Node
from kvstore.server import saving
from kvstore.server.disk.disk import Disk
from kvstore.storage.database import Database, LmdbSnapshot

_AT_ONCE_MAX = 2
_SILENCE_S_MAX = 0.5  # Then an empty frame is sent. A client waits at least a second for the next.
_SAVE_TIMEOUT_S = 60


class Backups:
    def __init__(
        self, node: Node, disk: Disk, wake: Callable[[], None], recipients: Sequence[Recipient]
    ) -> None:
        """`recipients` are for what the node saves itself. A client encrypts what it asks for."""
        self.are_encrypted = bool(recipients)
        self._node = node
        self._disk = disk
        self._volumes = disk.volumes
        self._recipients = recipients
        self._wake = wake
        self._running = 0

    async def save(self, place: Place, name_for: Callable[[Checkpoint], str]) -> None:
        """Raises `OSError` or `KVError`."""
        names: list[str] = []
        source = self.stream(_SAVE_TIMEOUT_S, lambda taken: names.append(name_for(taken)))
        await saving.save(
            source, place, names.pop, self._recipients, lambda: self._disk.has_spare_room
        )

    async def stream(
        self, timeout_s: float, on_taken: Callable[[Checkpoint], None] = lambda _: None
    ) -> AsyncGenerator[bytes, None]:
        """The bytes of a backup file. Raises `KVError`."""
        if self._running >= _AT_ONCE_MAX:
            raise Overloaded(f"this node is already taking {_AT_ONCE_MAX} backups")
        self._running += 1
        ordered, sessions = self._volumes
        source = self._take(timeout_s, on_taken)
        try:
            async with aclosing(ordered.spool(sessions).drain(source)) as pieces:
                async for piece in pieces:
                    yield piece
        except ConnectionAbortedError as error:
            raise Unavailable(f"the backup was cut short: {error}") from None
        finally:
            self._running -= 1

    async def _take(
        self, timeout_s: float, on_taken: Callable[[Checkpoint], None]
    ) -> AsyncGenerator[bytes, None]:
        images: list[tuple[Database, LmdbSnapshot]] = []
        async with AsyncExitStack() as stack:
            for volume in self._volumes:
                await stack.enter_async_context(volume.pinned())
            stack.callback(_close, images)
            on_taken(taken := await self._checkpoint(images, now_ms() + 1000 * timeout_s))
            packer, first_line = Packer(), file.first_line(self._node.member.level)
            yield first_line + packer.frame(Kind.MANIFEST, msgspec.json.encode(taken.manifest))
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
            for message in taken.messages:
                yield packer.frame(Kind.MESSAGE, msgspec.msgpack.encode(message))
                await asyncio.sleep(0)
            yield packer.frame(Kind.END, b"")

    async def _checkpoint(
        self, images: list[tuple[Database, LmdbSnapshot]], deadline_ms: float
    ) -> Checkpoint:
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
    with suppress(AttributeError, OSError):  # On Linux, the copy can then run a whole piece ahead.
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, file.PIECE_BYTES)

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
