"""Keep large commands out of the log until they are preloaded, so that small ones go ahead.

Nothing can pass an entry once it is in the log. To the rest of the primary, a command that waits
here has simply not arrived yet. Batches of about one size go one at a time, in order.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from kvstore_cluster.lanes import Parcel, lane_for
from kvstore_cluster.records import CommandBatch
from kvstore_cluster.total_order.replication import Replication


@dataclass(slots=True)
class _Waiting:
    batch: CommandBatch
    then: Callable[[], None]
    parcels: dict[int, Parcel] | None = None  # To each voter, once its turn has come.


class LargeCommands:
    def __init__(self, replication: Replication, is_wanted: Callable[[CommandBatch], bool]) -> None:
        self._replication = replication
        self._is_wanted = is_wanted
        self._lanes: dict[int, deque[_Waiting]] = {}
        self.size = 0  # Of all that wait.

    def preload(self, batch: CommandBatch, then: Callable[[], None]) -> None:
        """`advance` makes that call once the batch has left for a majority."""
        self.size += (size := batch.size)
        self._lanes.setdefault(lane_for(size), deque()).append(_Waiting(batch, then))

    def advance(self) -> None:
        for lane in self._lanes.values():
            while lane:
                first = lane[0]
                if first.parcels is None and self._is_wanted(first.batch):
                    first.parcels = self._replication.preload(first.batch)
                if first.parcels is not None:
                    if not self._replication.is_preloaded(first.parcels):
                        break
                    first.then()
                lane.popleft()
                self.size -= first.batch.size
