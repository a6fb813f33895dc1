"""One keyspace's storage on a real disk: its log, its LMDB writer process, and its snapshot."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Any, Protocol

from kvstore.server.disk.syncer import DISK_FULL_RETRY_S, Syncer, SyncLatency, is_simple
from kvstore.server.peers.state_stream import BadTransfer
from kvstore.storage.database import Database, Totals
from kvstore.storage.directory import VolumeDirectory
from kvstore.storage.disk_space import DiskSpace, is_full
from kvstore.storage.errors import Full, StorageError
from kvstore.storage.log_files import LogFiles
from kvstore.storage.progress_file import ProgressFile
from kvstore.storage.tables import Changes, Overlay
from kvstore.storage.volume import VolumeOwner
from kvstore.storage.wal import Write
from kvstore.storage.writer import Writer

log = logging.getLogger("kvstore")

_FREE_ROWS = 50_000
_COMMIT_BYTES = 32 << 20  # Bounds the writer's memory while it builds a whole state.
_RETRY_S, _FULL_RETRY_S = 0.4, 5

Parts = AsyncGenerator[bytes | Totals, None]  # Chunks of rows, then maybe what they must add up to.


class Runner(Protocol):
    """The `Driver`. An error in a task that it spawns, or in a report, stops the node."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> None: ...
    def report(self, event: Callable[[], object]) -> None: ...


class StateSource(Protocol):
    """The `StateTransfer`."""

    async def fetch(self, volume: "DiskVolume", peer: int) -> None: ...


class DiskVolume:
    def __init__(
        self,
        directory: VolumeDirectory,
        lock_fd: int,
        segment_bytes: int,
        latency: SyncLatency,
        disk_space: DiskSpace,
    ) -> None:
        self._directory = directory
        self._lock_fd = lock_fd
        self._disk_space = disk_space
        self.files = LogFiles(directory.log, segment_bytes)
        self.progress_file = ProgressFile(directory.path)
        self._writer = Writer(directory.state, lock_fd)
        self.database = Database(directory.state)
        self.snapshot = self.database.snapshot()
        self.syncer = Syncer(latency, disk_space)
        self._writing = asyncio.Lock()
        self._scrubbing = asyncio.Lock()
        self._fetching = False

    def attach(self, owner: VolumeOwner, runner: Runner, source: StateSource) -> None:
        """Not part of `__init__`, because the node is built from its volumes."""
        self._owner, self._runner, self._source = owner, runner, source

    def sync(self, write: Write) -> bool:
        """Returns True if the write is durable. Otherwise the owner is told when it is."""
        syncer = self.syncer
        if syncer.latency.quick and is_simple(write) and syncer.try_sync(write):
            return True
        syncer.sync_on_thread(write).add_done_callback(self._on_synced)
        return False

    def flush(self, changes: Changes) -> None:
        self._runner.spawn(self._flush(changes))

    def fetch_state(self, node: int) -> None:
        if not self._fetching:
            self._fetching = True
            self._runner.spawn(self._fetch_state(node))

    def check_writer(self) -> None:
        if not self._writing.locked() and not self._writer.alive:
            raise StorageError("the process that writes the state has ended")

    async def scrub(self) -> None:
        """Check a little more of the state against its file checksum."""
        async with self._scrubbing:
            await self._scrub(restart=False)

    async def check(self) -> None:
        """Check all of it. Damage stops the node, so if this returns there is none."""
        async with self._scrubbing:
            done = await self._scrub(restart=True)
            while not done:
                done = await self._scrub(restart=False)

    async def replace(self, parts: Parts) -> bool:
        """Build a state beside this one, and switch to it if it is complete and newer."""
        directory, flusher = self._directory, self._owner.flusher
        if is_full(directory.path):
            raise Full("the disk is full")
        writer = await asyncio.to_thread(Writer, directory.incoming, self._lock_fd)
        try:
            async with aclosing(parts):
                await _build(writer, parts)
            flusher.held = True
            await asyncio.sleep(0)  # Lets a flush that was just spawned take the lock first.
            async with self._writing:
                if not self._incoming_is_newer():
                    return False
                await asyncio.to_thread(directory.adopt_incoming)
                self._writer, writer = writer, self._writer
                # The old ones close when the last read that uses them lets go.
                self.database = Database(directory.state)
                self.snapshot = self.database.snapshot()
                self._owner.install(self.snapshot)
                return True
        finally:
            flusher.held = False
            await asyncio.to_thread(writer.close)
            await asyncio.to_thread(directory.remove_unused)

    def close(self) -> None:
        self.syncer.close()
        self._writer.close()

    def _on_synced(self, done: asyncio.Future[None]) -> None:
        self._runner.report(done.result)  # If the sync failed, this stops the node.
        self._runner.report(self._owner.on_synced)

    async def _scrub(self, restart: bool) -> bool:
        async def ask() -> None:
            async with self._writing:
                pass_ended.set_result(await asyncio.to_thread(self._writer.scrub, restart=restart))

        # It runs in a task of the node's, so that an error stops the node, and so that the writer's
        # answer is read even if our caller is cancelled.
        pass_ended: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._runner.spawn(ask())
        return await asyncio.shield(pass_ended)

    async def _commit(self, changes: Changes) -> None:
        """Retry while the disk is full. That counts as a stall only once apply is blocked too."""
        flusher, refused = self._owner.flusher, False

        def on_progress() -> None:
            if not (refused and flusher.blocked):
                flusher.on_progress()

        while True:
            try:
                return await asyncio.to_thread(self._writer.flush, changes, on_progress)
            except Full as error:
                if not refused:
                    log.warning("%s; waiting for room", error)
                refused = True
            await asyncio.to_thread(self._disk_space.release_ballast)
            await asyncio.sleep(DISK_FULL_RETRY_S)

    async def _flush(self, changes: Changes) -> None:
        async with self._writing:
            await self._commit(changes)
            old, self.snapshot = self.snapshot, self.database.snapshot()
            self._owner.on_flushed(self.snapshot)
            old.close()
        await _free(changes)

    async def _fetch_state(self, node: int) -> None:
        try:
            await self._source.fetch(self, node)
        except BadTransfer as error:
            log.warning("could not copy the state of node %d: %s", node, error)
        except Full as error:
            log.warning("no room to copy the state of node %d: %s", node, error)
            await asyncio.sleep(_FULL_RETRY_S)
        await asyncio.sleep(_RETRY_S)
        self._fetching = False

    def _incoming_is_newer(self) -> bool:
        database = Database(self._directory.incoming)
        try:
            return self._owner.would_advance(database.snapshot())
        finally:
            database.close()


async def _free(changes: Changes) -> None:
    """Freeing the rows of a large command all at once would hold the event loop."""
    for changed in changes.values():
        rows = changed.rows if isinstance(changed, Overlay) else changed
        while isinstance(rows, dict) and len(rows) > _FREE_ROWS:
            await asyncio.sleep(0)
            for _ in range(_FREE_ROWS):
                rows.popitem()


async def _build(writer: Writer, parts: Parts) -> None:
    """Write the chunks, and check them against the totals if any came."""
    uncommitted, expected = 0, None
    async for part in parts:
        if not isinstance(part, bytes):
            expected = part
            continue
        await asyncio.to_thread(writer.send, part)
        if (uncommitted := uncommitted + len(part)) >= _COMMIT_BYTES:
            await asyncio.to_thread(writer.commit)
            uncommitted = 0
    totals = await asyncio.to_thread(writer.commit)
    if expected is not None and totals != expected:
        raise BadTransfer("its rows do not add up to its totals")
