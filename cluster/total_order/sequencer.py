"""Put forwarded commands in order, for one epoch.

Invariant: a command is taken once, however often and in whatever order it arrives.
No timer fills an entry: it holds whatever arrived while the last ones were being made durable.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from kvstore_cluster import lanes
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.context import Context
from kvstore_cluster.records import CommandBatch, Entry, Membership
from kvstore_cluster.total_order.large_commands import LargeCommands
from kvstore_cluster.total_order.replication import Replication
from kvstore_cluster.watermarks import LEVEL


@dataclass(slots=True)
class _Origin:
    """Which of one origin's commands were taken. Anything below `oldest` counts as taken."""

    oldest: int = 0
    taken: set[int] = field(default_factory=set)
    prune_at: int = 1024

    def lacks(self, number: int) -> bool:
        return number >= self.oldest and number not in self.taken

    def take(self, batch: CommandBatch) -> CommandBatch:
        self.oldest = oldest = max(self.oldest, batch.oldest)
        if len(self.taken) > self.prune_at:
            self.taken = {number for number in self.taken if number >= oldest}
            self.prune_at = 2 * len(self.taken) + 1024
        if min(batch.numbers) < oldest or not self.taken.isdisjoint(batch.numbers):
            fresh = {
                number: payload
                for number, payload in zip(batch.numbers, batch.payloads, strict=True)
                if self.lacks(number)
            }
            batch = replace(batch, numbers=list(fresh), payloads=list(fresh.values()))
        self.taken.update(batch.numbers)
        return batch


class Admission(Protocol):
    """The application's way to hold commands back. kvstore's is `WriteAdmission`."""

    is_checking: bool  # While it is not, commands are enqueued without it.
    held_bytes: int

    def admit(self, batch: CommandBatch) -> None:
        """Pass each of these commands to `Sequencer.enqueue`, now or later."""


class Sequencer:
    def __init__(self, context: Context, replication: Replication) -> None:
        self._context = context
        self._origins: dict[tuple[int, int], _Origin] = {}
        self._queue: deque[CommandBatch] = deque()
        self._queue_bytes = 0
        self._large = LargeCommands(replication, self._is_wanted)
        self._epoch = context.log.hard_state.epoch
        self._admission: Admission | None = None
        self._enqueued = 0
        self._epoch_id = 0
        self._after_batch: deque[tuple[int, Callable[[], None]]] = deque()
        self._after_index: deque[tuple[int, Callable[[], None]]] = deque()

    def use_admission(self, admission: Admission) -> None:
        self._admission = admission

    def on_forward(self, batch: CommandBatch) -> None:
        context, admission = self._context, self._admission
        if batch.epoch != context.log.hard_state.epoch:
            return
        held_bytes = admission.held_bytes if admission else 0
        if self._queue_bytes + self._large.size + held_bytes >= context.timers.queue_bytes_max:
            return  # Not taken, so its origin will send it again.
        if (origin := self._origins.get((batch.origin, batch.boot))) is None:
            origin = self._origins[batch.origin, batch.boot] = _Origin()
        batch = origin.take(batch)
        if not batch.numbers:
            return
        is_large = len(batch.payloads[0]) > context.timers.small_bytes_max  # Then all are.
        # A lock can hold many back, and then let them all into the log at once.
        if is_large and self._needs_preload(batch, bool(admission and admission.is_checking)):
            self._large.preload(batch, partial(self._admit, batch))
        else:
            self._admit(batch)

    def lacking(self, node: int, boot: int, numbers: list[int]) -> list[int]:
        return list(filter(self._origins.get((node, boot), _Origin()).lacks, numbers))

    def own_batch(self, payload: bytes, time_ms: int) -> CommandBatch:
        """For a command that the primary made. With a `boot` of 0, no forwarder answers it."""
        return CommandBatch(self._context.id, 0, self._epoch, time_ms, 0, [0], [payload])

    def preload_own(self, batch: CommandBatch, then: Callable[[], None]) -> bool:
        """Returns True if it is so large that the caller should enqueue it only at that call."""
        is_large = batch.size > self._context.timers.small_bytes_max
        if is_needed := is_large and self._needs_preload(batch, may_be_held=False):
            batch.numbers = [self._context.new_id()]  # The replicas know it by that.
            self._large.preload(batch, then)
        return is_needed

    def enqueue(self, batch: CommandBatch) -> None:
        self._queue.append(batch)
        self._queue_bytes += batch.size
        self._enqueued += 1

    def after_applied(self, call: Callable[[], None]) -> None:
        """Have `report_applied` make a call once all that is enqueued so far has been applied."""
        if self._queue:
            self._after_batch.append((self._enqueued, call))
        else:
            self._after_index.append((self._context.log.tip.index, call))

    def report_applied(self, index: int) -> bool:
        """Returns whether it made any call."""
        waiting, called = self._after_index, False
        while waiting and waiting[0][0] <= index:
            waiting.popleft()[1]()
            called = True
        return called

    def advance(self, time_ms: int, draining: bool) -> Entry | None:
        """Append the next entry, if one is due."""
        log, timers = self._context.log, self._context.timers
        if not self._context.clock_is_set:
            return None
        if log.tip.epoch != log.hard_state.epoch:
            return self._append([], 0, time_ms)  # Commits what earlier primaries left.
        if self._large.size and not draining:
            self._large.advance()
        if draining or not self._queue or not log.idle:
            return None
        if log.tip.index - log.commit >= timers.uncommitted_entries_max:
            return None
        batches, size = [], 0
        while self._queue and size < timers.batch_bytes_max:
            batches.append(batch := self._queue.popleft())
            size += batch.size
        self._queue_bytes -= size
        while self._after_batch and self._after_batch[0][0] <= self._enqueued - len(self._queue):
            self._after_index.append((log.tip.index + 1, self._after_batch.popleft()[1]))
        return self._append(batches, size, time_ms)

    def append_membership(self, membership: Membership, time_ms: int) -> Entry:
        return self._append(
            [], 0, time_ms, replace(membership, index=self._context.log.tip.index + 1)
        )

    def _needs_preload(self, batch: CommandBatch, may_be_held: bool) -> bool:
        """An entry takes a little bulk data as it is, which saves a message to each replica."""
        context = self._context
        waiting_bytes = self._large.size + self._queue_bytes + batch.size
        is_little = waiting_bytes <= context.timers.bulk_bytes_min
        return context.level >= lanes.LEVEL and (may_be_held or not is_little)

    def _admit(self, batch: CommandBatch) -> None:
        if self._admission and self._admission.is_checking:
            self._admission.admit(batch)
        else:
            self.enqueue(batch)

    def _is_wanted(self, batch: CommandBatch) -> bool:
        """Whether its origin may still be waiting for it."""
        origin = self._origins.get((batch.origin, batch.boot))
        return origin is None or max(batch.numbers) >= origin.oldest

    def _append(
        self,
        batches: list[CommandBatch],
        size: int,
        time_ms: int,
        membership: Membership | None = None,
    ) -> Entry:
        log = self._context.log
        hlc = hybrid.after(log.tip.hlc, self._context.clock_ms)
        entry = Entry(
            log.tip.index + 1, log.hard_state.epoch, hlc, time_ms, batches, membership, 64 + size
        )
        if log.membership.level >= LEVEL:
            entry.commit = log.commit
            if not self._epoch_id:
                entry.epoch_id = self._epoch_id = self._context.new_id()
        log.write(entry)
        return entry
