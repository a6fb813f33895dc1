"""One node's copy of the log, and what of it is durable and committed.

Invariants: `base.index <= commit <= tip.index`, and a committed entry is never replaced.
Records reach the disk in the order written, one sync at a time: the driver calls `begin_sync`,
makes those records durable, and calls `end_sync`.
"""

from array import array
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from kvstore_cluster.records import (
    Entry,
    EpochStart,
    HardState,
    Membership,
    Position,
    Record,
    epoch_id_at,
    with_epoch_start,
)


class Point(NamedTuple):
    index: int  # type: ignore[assignment]
    epoch: int


class LogGap(Exception):
    """Entries are missing between the state and the log."""


class Log:
    def __init__(
        self, hard_state: HardState, read_back: Callable[[int], Entry], cache_bytes_max: int
    ) -> None:
        self.hard_state = self.synced_hard_state = hard_state
        self.base = Point(0, 0)  # The last entry that only the state still holds.
        self.tip: Entry | Position = Position()  # The last entry.
        self.membership = Position().membership
        self.epoch_starts: tuple[EpochStart, ...] = ()
        self.durable = 0  # The index of the last entry that is on disk.
        self.commit = 0
        self.writes = 0  # Counts the records written since the start, of every kind.
        self.writes_synced = 0
        self._read_back = read_back
        self._epochs = array("Q")  # Of the entries after `base`.
        self._memberships: list[Membership] = [self.membership]
        self._cache: deque[Entry] = deque()  # The newest entries, and all that are not durable.
        self._cache_bytes = 0
        self._cache_bytes_max = cache_bytes_max
        self._unwritten: list[Record] = []
        self._syncing: tuple[int, HardState] | None = None
        self._syncing_index = 0
        self._replayed_commit = 0

    def epoch_at(self, index: int) -> int:
        offset = index - self.base.index
        return self._epochs[offset - 1] if offset else self.base.epoch

    def epoch_id_at(self, index: int) -> int:
        return epoch_id_at(self.epoch_starts, index)

    def agrees(self, index: int, epoch_id: int) -> bool:
        """False if this log is known to have another epoch id than that one at `index`."""
        return not epoch_id or epoch_id_at(self.epoch_starts, index) in (epoch_id, 0)

    def holds(self, index: int, epoch: int, epoch_id: int = 0) -> bool:
        """Whether this log agrees, up to `index`, with a primary's that has that entry there."""
        if not self.agrees(index, epoch_id):
            return False
        if index < self.base.index:
            return True  # Committed, so every later primary has the same.
        return index <= self.tip.index and self.epoch_at(index) == epoch

    def entry(self, index: int) -> Entry:
        age = self.tip.index - index
        return self._cache[-1 - age] if age < len(self._cache) else self._read_back(index)

    def write(self, record: Record) -> None:
        self._take(record)
        self._unwritten.append(record)
        self.writes += 1

    @property
    def idle(self) -> bool:
        return self.writes == self.writes_synced

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def has_recorded(self, epoch: int) -> bool:
        """Whether a restart would find this node in its cluster, at `epoch` or later."""
        return bool(self.synced_hard_state.cluster) and self.synced_hard_state.epoch >= epoch

    def begin_sync(self) -> list[Record]:
        """The records to make durable next; none while a sync is in flight."""
        if self._syncing or not self._unwritten:
            return []
        records, self._unwritten = self._unwritten, []
        self._syncing = self.writes, self.hard_state
        self._syncing_index = self.tip.index
        return records

    def end_sync(self) -> None:
        assert self._syncing
        self.writes_synced, self.synced_hard_state = self._syncing
        self._syncing = None
        self.durable = max(self.durable, self._syncing_index)
        self._shrink_cache()

    def replay(self, record: Record) -> None:
        """Take a record from disk, at start-up. The oldest ones may have been cut off."""
        if isinstance(record, Entry) and not self.base.index < record.index <= self.tip.index + 1:
            self._restart_at(Position(record.index - 1, _UNKNOWN_EPOCH))
        self._take(record)
        if not isinstance(record, Position):
            self._replayed_commit = max(self._replayed_commit, record.commit)
        self.synced_hard_state = self.hard_state
        self.durable = self.tip.index
        self._shrink_cache()

    def rest_on(self, state: Position) -> None:
        """Line the log up with a durable state: the one found at start-up, or a peer's.

        As in Raft's InstallSnapshot, a log that holds the state's last entry keeps the later ones,
        and any other log is discarded.
        """
        if self.base.index > state.index:
            raise LogGap(f"the state ends at entry {state.index}, the log starts after it")
        if self.base.index == state.index:
            self.base = Point(state.index, state.epoch)
        if not self.holds(state.index, state.epoch, epoch_id_at(state.epoch_starts, state.index)):
            self.write(state)
        elif self.base.epoch == _UNKNOWN_EPOCH:
            self.forget(self.base.index + 1)
        later = [known for known in self._memberships if known.index > state.index]
        self._memberships = [state.membership, *later]
        self.membership = self._memberships[-1]
        self.epoch_starts = (
            *state.epoch_starts,
            *(it for it in self.epoch_starts if it.index > state.index),
        )
        self.commit = max(self.commit, state.index, min(self._replayed_commit, self.tip.index))

    def forget(self, index: int) -> None:
        """Let the state stand in for the entries up to `index`."""
        if index > self.base.index:
            base = Point(index, self.epoch_at(index))
            del self._epochs[: index - self.base.index]
            self.base = base

    def _take(self, record: Record) -> None:
        if isinstance(record, Entry):
            self._append(record)
        elif isinstance(record, HardState):
            self.hard_state = record
        else:
            self._restart_at(record)

    def _append(self, entry: Entry) -> None:
        if entry.index <= self.tip.index:
            self._discard_from(entry.index)
        self._epochs.append(entry.epoch)
        self._cache.append(entry)
        self._cache_bytes += entry.size
        self.tip = entry
        if entry.epoch_id:
            self.epoch_starts = with_epoch_start(
                self.epoch_starts, EpochStart(entry.index, entry.epoch_id)
            )
        if entry.membership:
            self._memberships.append(entry.membership)
            self.membership = entry.membership

    def _discard_from(self, index: int) -> None:
        assert index > self.commit, "a committed entry would be replaced"
        del self._epochs[index - self.base.index - 1 :]
        while self._cache and self._cache[-1].index >= index:
            self._cache_bytes -= self._cache.pop().size
        self._memberships = [known for known in self._memberships if known.index < index]
        self.membership = self._memberships[-1]
        self.epoch_starts = tuple(start for start in self.epoch_starts if start.index < index)
        self.durable = min(self.durable, index - 1)
        self._syncing_index = min(self._syncing_index, index - 1)

    def _restart_at(self, position: Position) -> None:
        self.base = Point(position.index, position.epoch)
        self.tip = position
        self.membership = position.membership
        self.epoch_starts = position.epoch_starts
        self.durable = self._syncing_index = position.index
        self._epochs = array("Q")
        self._memberships = [position.membership]
        self._cache.clear()
        self._cache_bytes = 0

    def _shrink_cache(self) -> None:
        cache = self._cache
        while self._cache_bytes > self._cache_bytes_max and cache[0].index <= self.durable:
            self._cache_bytes -= cache.popleft().size


_UNKNOWN_EPOCH = -1
