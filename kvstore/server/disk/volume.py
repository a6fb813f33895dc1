"""One keyspace's storage on a real disk: its log, its LMDB writer process, and its snapshot."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from typing import Any, Protocol

import lmdb

from kvstore.server.disk.spool import Spool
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
from kvstore.storage.writer import NoWriter, Usage, Writer

log = logging.getLogger("kvstore")

_FREE_ROWS = 50_000
_COMMIT_BYTES = 16 << 20  # Bounds the memory that building a whole state takes.
_RETRY_S, _FULL_RETRY_S = 0.4, 5
_SLICE_PAUSE_S = 0.05  # About as long as a slice takes, so a shrink uses half a core.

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
        self._writer = Writer(directory.state, lock_fd, quick=True)
        self.was_checked = self._writer.was_checked  # If not, call `check` soon.
        self.database = Database(directory.state)
        self.snapshot = self.database.snapshot()
        self.syncer = Syncer(latency, disk_space)
        self._writing = asyncio.Lock()
        self._scrubbing = asyncio.Lock()
        self._fetching = False
        self._building = asyncio.Lock()  # For `incoming/`, which a transfer or a shrink fills.
        self._copy: Writer | None = None  # Of a shrink. It gets every flush too.
        self._switching = asyncio.Lock()  # Held while a shrink changes `database`.
        self._pins = 0
        self.running_copies = 0  # Calls of `Database.copy_to` on threads.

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

    async def usage(self) -> Usage:
        async with self._writing:
            return await asyncio.to_thread(self._writer.usage)

    @asynccontextmanager
    async def pinned(self) -> AsyncIterator[None]:
        """Keep a shrink from closing `database`. Hold this while using a snapshot of your own.

        Raises `ConnectionAbortedError` if the file outgrows its map meanwhile, which ends it.
        """
        async with self._switching:
            self._pins += 1
        database, map_bytes = self.database, self.database.map_bytes
        try:
            yield
        except lmdb.Error as error:
            if isinstance(error, lmdb.MapResizedError) or database.map_bytes != map_bytes:
                raise ConnectionAbortedError("the state grew too fast while it was read") from None
            raise
        finally:
            self._pins -= 1

    def spool(self, *others: "DiskVolume") -> Spool:
        """For a reader of this volume's state, and perhaps of others."""
        return Spool(self._disk_space, lambda: sum(it.database.size() for it in (self, *others)))

    async def cut_log(self, keep_bytes: int) -> None:
        if obsolete := self._owner.cut_log(keep_bytes):
            await self.syncer.delete_on_thread(self.files, obsolete)

    async def shrink(self) -> None:
        """Copy the state to a smaller file, and switch to it. Flushes go on meanwhile.

        A crash before the rename leaves the old state, and one after it the new, which is equal.
        Raises `Damaged`; or another `StorageError`, after which the old state is still in use.
        """
        async with self._building:
            old_writer, old_database = self._writer, self.database
            try:
                await self._fill_copy_and_switch()
            except StorageError:
                async with self._writing:
                    await self._drop_copy()
                await self._remove_unused(None)  # In case its writer could not even start.
                raise
            await asyncio.sleep(0)  # Lets a flush that was just spawned take the lock first.
            async with self._writing:  # A flush that was waiting has now left the old file too.
                pass
            await asyncio.to_thread(old_database.close)  # Unmapping a large file takes a while.
            await self._remove_unused(old_writer)

    async def replace(self, parts: Parts) -> bool:
        """Build a state beside this one, and switch to it if it is complete and newer."""
        async with self._building:
            return await self._replace(parts)

    def close(self) -> None:
        self.syncer.close()
        self._writer.close()
        if self._copy:
            self._copy.close()  # The next start removes its files.

    async def _replace(self, parts: Parts) -> bool:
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
            await self._remove_unused(writer)

    async def _remove_unused(self, writer: Writer | None) -> None:
        if writer:
            await asyncio.to_thread(writer.close)
        await asyncio.to_thread(self._directory.remove_unused)

    async def _fill_copy_and_switch(self) -> None:
        copy = await asyncio.to_thread(Writer, self._directory.incoming, self._lock_fd)
        async with self._writing:
            self._copy = copy
            await self._copy_slice()  # Only after a slice does it know which flushed rows to keep.
        while True:
            await asyncio.sleep(_SLICE_PAUSE_S)
            async with self._writing:
                if await self._copy_slice() and await self._switch_to_copy():
                    return

    async def _copy_slice(self) -> bool:
        """Returns whether the copy is complete."""
        if not self._copy:
            raise StorageError("a flush could not be written")
        if self._fetching:
            raise StorageError("a state transfer is about to replace it")
        if not await asyncio.to_thread(self._disk_space.has_room_for, 0):
            raise Full("the disk is down to its reserve")
        return await asyncio.to_thread(self._copy.pack, self._directory.state)

    async def _switch_to_copy(self) -> bool:
        """Returns False if a backup or a transfer still reads the old file."""
        async with self._switching:
            if self._pins:
                return False
            assert self._copy
            database = Database(self._directory.incoming)  # First, as it may lack address space.
            await asyncio.to_thread(self._directory.adopt_incoming)
            self._writer, self._copy, self.database = self._copy, None, database
            if self._owner.flusher.progress_ms is None:  # Otherwise the waiting flush does this.
                self._renew_snapshot()
        return True

    async def _flush_to_copy(self, copy: Writer, changes: Changes) -> None:
        flusher = self._owner.flusher

        def on_progress() -> None:
            if flusher.progress_ms is not None:  # The next flush is waiting for this.
                flusher.on_progress()

        try:
            await asyncio.to_thread(copy.flush, changes, on_progress)
        except StorageError as error:
            log.warning("could not write to the smaller copy of the state: %s", error)
            await self._drop_copy()

    async def _drop_copy(self) -> None:
        if copy := self._copy:
            self._copy = None
            await self._remove_unused(copy)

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
            await self._drop_copy()
            await asyncio.to_thread(self._disk_space.release_ballast)
            await asyncio.sleep(DISK_FULL_RETRY_S)

    async def _flush(self, changes: Changes) -> None:
        async with self._writing:
            await self._commit(changes)
            while self.database.map_is_outgrown and self.running_copies:
                await asyncio.sleep(_SLICE_PAUSE_S)  # LMDB cannot interrupt `copy_to`.
            self._renew_snapshot()
            if self._copy:
                await self._flush_to_copy(self._copy, changes)
        await _free(changes)

    def _renew_snapshot(self) -> None:
        database = self.database
        # Growing the map ends all snapshots, so put it off for as long as others can use theirs.
        if database.map_is_outgrown if self._pins else database.map_is_tight:
            database.grow_map()
        old, self.snapshot = self.snapshot, database.snapshot()
        self._owner.on_flushed(self.snapshot)
        old.close()

    async def _fetch_state(self, node: int) -> None:
        try:
            await self._source.fetch(self, node)
        except (BadTransfer, ConnectionAbortedError, NoWriter) as error:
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
