"""Carry this node's commands to the primary, across failovers, until they are delivered.

Invariant: a command is delivered at most once. Each copy of it names one epoch and takes effect
only there, and that epoch's primary takes it once. It is sent for another epoch only when an entry
of a later one has been applied without it, which proves that the first copy is dead.

Large commands go one batch at a time, as the link takes them, and small ones pass them. A command
that stays unanswered is usually just slow, so it is repeated only if the primary says it lacks it.
"""

from collections import deque
from typing import Protocol

from msgspec import Struct

from kvstore_cluster import lanes
from kvstore_cluster.context import Context
from kvstore_cluster.lanes import Parcel, is_on_its_way
from kvstore_cluster.messages import Forward, Inquiry
from kvstore_cluster.records import CommandBatch, Entry
from kvstore_cluster.waiting import Failure, Waiter

# In log time. Whatever the application remembers for longer than this outlives any straggler.
COMMAND_AGE_MS_MAX = 5 * 60 * 1000
_LAG_MS, _LAG_MS_MAX = 1000, 5000


def takes_effect(batch: CommandBatch, entry: Entry) -> bool:
    return batch.epoch == entry.epoch and entry.time_ms - batch.heard_ms <= COMMAND_AGE_MS_MAX


class Proposer(Protocol):
    """Whoever waits on this node for the results of commands. A running node's is `Forwarder`."""

    boot: int  # Its commands are in the batches with this `boot`.

    def answer(self, number: int, result: object) -> None: ...


class _Command(Struct):
    payload: bytes
    deadline_ms: float
    waiter: Waiter
    epoch: int = 0  # The one it was sent for; 0 while no primary can have a live copy.
    sent_ms: float = 0
    patience: int = 1  # Doubles with each resend.
    pinned: bool = False  # It dies with its epoch.
    parcel: Parcel | None = None


class Forwarder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.boot = context.new_id()
        self._commands: dict[int, _Command] = {}  # By rising number.
        self._bytes = 0
        self._next_number = 0
        self._to_send: deque[int] = deque()
        self._large: deque[int] = deque()  # Taken from `_to_send`, to wait for the link.
        self._last_large: Parcel | None = None
        self._overdue: set[int] = set()  # To ask the primary about.
        self._applied_epoch = 0
        self._bytes_max = context.timers.queue_bytes_max
        self._target_index = 0  # Apply's lag is how long ago this was the commit index.
        self._target_set_ms = 0.0

    @property
    def has_unsent(self) -> bool:
        return bool(self._to_send or (self._large and self._link_is_free()))

    def submit(self, payload: bytes, deadline_ms: float, waiter: Waiter) -> None:
        timers = self._context.timers
        if len(self._commands) >= timers.waiters_max or self._bytes >= self._bytes_max:
            waiter.set_result(Failure.OVERLOADED)
            return
        number = self._next_number
        self._next_number = number + 1
        self._commands[number] = _Command(payload, deadline_ms, waiter)
        self._bytes += len(payload)
        self._to_send.append(number)

    def submit_for_this_epoch(self, payload: bytes, deadline_ms: float, waiter: Waiter) -> None:
        """For a command that rests on this primary's clock, which the next one's may lag."""
        number = self._next_number
        self.submit(payload, deadline_ms, waiter)
        if command := self._commands.get(number):
            command.epoch, command.pinned = self._context.log.hard_state.epoch, True

    def answer(self, number: int, result: object) -> None:
        if command := self._commands.pop(number, None):
            self._bytes -= len(command.payload)
            command.waiter.set_result(result)

    def on_applied(self, epoch: int) -> None:
        """An entry of `epoch` was applied: commands sent for earlier ones are dead."""
        if epoch > self._applied_epoch:
            self._applied_epoch = epoch
            for number, command in list(self._commands.items()):
                if not 0 < command.epoch < epoch:
                    continue
                if command.pinned:
                    self.answer(number, Failure.UNAVAILABLE)
                else:
                    command.epoch, command.parcel = 0, None
                    self._to_send.append(number)

    def pace(self, applied: int) -> None:
        """Take less while apply lags. Commits never wait for it, so it could lag without end."""
        context = self._context
        if applied >= min(self._target_index, context.log.commit):
            self._target_index, self._target_set_ms = context.log.commit, context.awake_ms
        lag_ms = context.awake_ms - self._target_set_ms
        if lag_ms < _LAG_MS:
            self._bytes_max = context.timers.queue_bytes_max
        else:
            self._bytes_max = context.timers.batch_bytes_max if lag_ms < _LAG_MS_MAX else 0

    def on_skipped_entries(self) -> None:
        """State was installed in place of entries, and any command sent may have been in them."""
        for number in [number for number, command in self._commands.items() if command.epoch]:
            self.answer(number, Failure.UNKNOWN)

    def resend(self, unanswered_ms: float = 0) -> None:
        """Follow up on what reached this epoch's primary, or was lost, at least that long ago."""
        context = self._context
        if not unanswered_ms:
            self._last_large = None  # It may be for a primary that no longer reads.
        for number, command in self._commands.items():
            if is_on_its_way(command.parcel):
                command.sent_ms = context.awake_ms
                continue
            due_ms = command.sent_ms + unanswered_ms * command.patience
            if command.epoch == context.log.hard_state.epoch > 0 and context.awake_ms >= due_ms:
                command.sent_ms = context.awake_ms
                command.patience *= 2 if unanswered_ms else 1
                if context.level < lanes.LEVEL:
                    self._to_send.append(number)
                else:
                    self._overdue.add(number)

    def on_missing(self, numbers: list[int]) -> None:
        for number in numbers:
            if (command := self._commands.get(number)) and not is_on_its_way(command.parcel):
                self._to_send.append(number)

    def expire(self) -> None:
        now_ms = self._context.now_ms
        for number, command in list(self._commands.items()):
            if command.deadline_ms <= now_ms:
                self.answer(number, Failure.UNKNOWN if command.epoch else Failure.UNAVAILABLE)
        self._to_send = deque(n for n in dict.fromkeys(self._to_send) if n in self._commands)
        self._large = deque(n for n in dict.fromkeys(self._large) if n in self._commands)

    def advance(self, primary: int, heard_ms: int) -> None:
        """Send about one batch of each size, so that a large backlog is spread over many steps."""
        if self._to_send:
            timers = self._context.timers
            self._send_batch(primary, heard_ms, self._to_send, timers.batch_bytes_max)
        if self._large:
            self._send_large(primary, heard_ms)
        if self._overdue:
            self._context.send(primary, Inquiry(self.boot, sorted(self._overdue), []))
            self._overdue.clear()

    def _send_large(self, primary: int, heard_ms: int) -> None:
        """In short batches, because the primary puts small commands only between batches."""
        timers, size = self._context.timers, 0
        while self._large and size < timers.batch_bytes_max and self._link_is_free():
            size += self._send_batch(primary, heard_ms, self._large, timers.bulk_bytes_min)

    def _link_is_free(self) -> bool:
        return not (self._last_large and self._last_large.is_queued)

    def _send_batch(self, primary: int, heard_ms: int, queue: deque[int], bytes_max: int) -> int:
        """Returns its size."""
        context, is_large = self._context, queue is self._large
        epoch, size = context.log.hard_state.epoch, 0
        small_bytes_max = context.timers.small_bytes_max
        payloads: dict[int, bytes] = {}
        while queue and size < bytes_max:
            command = self._commands.get(number := queue.popleft())
            if command and command.deadline_ms > context.now_ms and self._may_go(command, epoch):
                if (length := len(command.payload)) > small_bytes_max and not is_large:
                    self._large.append(number)
                    continue
                command.epoch, command.sent_ms = epoch, context.awake_ms
                payloads[number] = command.payload
                size += length
        if payloads:
            oldest, numbers = next(iter(self._commands)), list(payloads)
            batch = CommandBatch(
                context.id, self.boot, epoch, heard_ms, oldest, numbers, [*payloads.values()]
            )
            if parcel := context.lanes.send(primary, Forward(batch), size):
                for number in numbers:
                    self._commands[number].parcel = parcel
                if is_large:
                    self._last_large = parcel
        return size

    @staticmethod
    def _may_go(command: _Command, epoch: int) -> bool:
        return command.epoch == 0 or command.epoch == epoch
