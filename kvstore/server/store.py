"""The durable state on this machine: the writer process, and the node's snapshot of its work."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from kvstore.replica import Replica
from kvstore.storage.database import Database, Totals
from kvstore.storage.directory import DataDirectory
from kvstore.storage.errors import StorageError
from kvstore.storage.tables import Changes
from kvstore.storage.writer import Writer

_COMMIT_BYTES = 32 << 20  # Bounds the writer's memory while it builds a whole state.


class BadTransfer(Exception):
    pass


class Trailer(msgspec.Struct):
    """Follows the last chunk of a copied state."""

    cluster: int
    totals: Totals


class Store:
    def __init__(self, directory: DataDirectory) -> None:
        self._directory = directory
        self._writer = Writer(directory.state, directory.writer_lock)
        self.database = Database(directory.state)
        self.snapshot = self.database.snapshot()
        self._writing = asyncio.Lock()

    def check_writer(self) -> None:
        if not self._writing.locked() and not self._writer.alive:
            raise StorageError("the process that writes the state has ended")

    async def flush(self, changes: Changes, replica: Replica) -> None:
        async with self._writing:
            await asyncio.to_thread(self._writer.flush, changes, replica.on_flush_progress)
            old, self.snapshot = self.snapshot, self.database.snapshot()
            replica.on_flushed(self.snapshot)
            old.close()

    async def replace(
        self, parts: AsyncIterator[bytes | Trailer], replica: Replica, cluster: int
    ) -> bool:
        """Build a state beside this one, and switch to it if it is whole, ours, and further on."""
        directory = self._directory
        writer = await asyncio.to_thread(Writer, directory.incoming, directory.writer_lock)
        try:
            await _build(writer, parts, cluster)
            replica.held = True
            await asyncio.sleep(0)  # A flush that was just asked for takes its turn first.
            async with self._writing:
                if not self._is_further_on(replica):
                    return False
                await asyncio.to_thread(directory.adopt_incoming)
                self._writer, writer = writer, self._writer
                # The old ones close when the last read that uses them lets go.
                self.database = Database(directory.state)
                self.snapshot = self.database.snapshot()
                replica.install(self.snapshot)
                return True
        finally:
            replica.held = False
            await asyncio.to_thread(writer.close)
            await asyncio.to_thread(directory.remove_unused)

    def close(self) -> None:
        self._writer.close()

    def _is_further_on(self, replica: Replica) -> bool:
        database = Database(self._directory.incoming)
        try:
            return replica.would_advance(database.snapshot())
        finally:
            database.close()


async def _build(writer: Writer, parts: AsyncIterator[bytes | Trailer], cluster: int) -> None:
    uncommitted = 0
    async for part in parts:
        if isinstance(part, Trailer):
            if part != Trailer(cluster, await asyncio.to_thread(writer.commit)):
                raise BadTransfer("it is another cluster's, or does not add up to its totals")
            return
        await asyncio.to_thread(writer.send, part)
        if (uncommitted := uncommitted + len(part)) >= _COMMIT_BYTES:
            await asyncio.to_thread(writer.commit)
            uncommitted = 0
    raise BadTransfer("it ended early")
