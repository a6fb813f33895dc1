"""Keep large commands out of the log until the links can take them, so that small ones go ahead.

Nothing can pass an entry once it is in the log. So an entry gets only as much bulk data as a
majority's links take at once, and a batch that is larger than a slow link takes is preloaded.
To the rest of the primary, a command that waits here has simply not arrived yet.
"""

from collections import deque
from collections.abc import Callable

from kvstore_cluster.context import Context
from kvstore_cluster.lanes import Parcel
from kvstore_cluster.records import CommandBatch
from kvstore_cluster.total_order.replication import Replication


class LargeCommands:
    def __init__(
        self, context: Context, replication: Replication, is_wanted: Callable[[CommandBatch], bool]
    ) -> None:
        self._context = context
        self._replication = replication
        self._is_wanted = is_wanted
        self.size = 0  # Of all that wait.
        self._ready: deque[CommandBatch] = deque()
        self._to_preload: deque[tuple[CommandBatch, Callable[[], None] | None]] = deque()
        self._preloading: dict[int, Parcel] | None = None  # The first of those, to each voter.
        self._gave_way = False

    def needs_preload(self, batch: CommandBatch) -> bool:
        return batch.size > 4 * self._context.timers.bulk_bytes_min

    def add(self, batch: CommandBatch) -> None:
        self.size += batch.size
        if self.needs_preload(batch):
            self._to_preload.append((batch, None))
        else:
            self._ready.append(batch)

    def preload(self, batch: CommandBatch, then: Callable[[], None]) -> None:
        """Make that call in place of returning the batch from `take`."""
        self.size += batch.size
        self._to_preload.append((batch, then))

    def take(self, others_wait: bool) -> list[CommandBatch]:
        """Those for the next entry. Small commands that have waited get one to themselves first."""
        taken = self._take_preloaded()
        if self._ready and (room_bytes := self._replication.room_bytes()):
            self._gave_way = others_wait and not self._gave_way
            while self._ready and room_bytes > 0 and not self._gave_way:
                batch = self._ready.popleft()
                self.size -= batch.size
                if self._is_wanted(batch):
                    room_bytes -= batch.size
                    taken.append(batch)
        return taken

    def _take_preloaded(self) -> list[CommandBatch]:
        """One at most, once it has left for a majority."""
        while self._to_preload and self._preloading is None:
            if self._is_wanted(batch := self._to_preload[0][0]):
                self._preloading = self._replication.preload(batch)
            else:
                self._to_preload.popleft()
                self.size -= batch.size
        if self._preloading is None or not self._replication.is_preloaded(self._preloading):
            return []
        batch, then = self._to_preload.popleft()
        self.size -= batch.size
        self._preloading = None
        if then:
            then()
        return [] if then else [batch]
