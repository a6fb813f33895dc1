"""This node's own session writes: batch them into messages, and answer them.

A write is answered once it is durable and applied here and, while any peer could take one, has a
second copy. The answer is the number of copies and the message's clock.

No message can pass an earlier one from the same node. So large writes are stamped only once they
have been preloaded, one batch at a time, and small ones go ahead meanwhile.
"""

from collections import deque
from typing import NamedTuple

from kvstore.sessions.state import Promise, Write, encode_writes, key_of, payload_end, time_of
from kvstore.sessions.write_ids import WriteIdWindow
from kvstore_cluster.causal.multicast import CausalMulticast
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.clocks.vector import Vector
from kvstore_cluster.context import Context
from kvstore_cluster.lanes import Parcel
from kvstore_cluster.messages import Stamped
from kvstore_cluster.waiting import Failure, Waiter, Waiting

_BATCH_WRITES_MAX = 1000
_FAR_FUTURE_MS = 60_000  # A stamp further ahead of our clock than this does not move it.

_Queue = deque[tuple[Write, float, Waiter]]  # Each with its deadline.


class Written(NamedTuple):
    copies: int
    clock: Vector


class Writers:
    def __init__(self, context: Context, causal: CausalMulticast, id_window: WriteIdWindow) -> None:
        self._context = context
        self._causal = causal
        self._id_window = id_window
        self.promise: Promise | None = None  # For the next message.
        self.queue: _Queue = deque()
        self._large: _Queue = deque()
        self._preloading: _Queue = deque()  # Taken from `_large`, for one message.
        self._parcels: dict[int, Parcel] = {}  # In which those were sent.
        self.sent: deque[tuple[Stamped, Waiting]] = deque()
        self._count = self._bytes = 0  # Of all that are not yet answered.
        self._hlc = 0
        self._next_ms = 0.0

    @property
    def has_unsent(self) -> bool:
        large_can_move = self._preloaded_is_due() if self._preloading else self._large
        return bool(self.queue or self.promise or large_can_move)

    @property
    def can_stamp(self) -> bool:
        return self.has_unsent and not self.sent and self._causal.slot is not None

    def submit(self, write: Write, deadline_ms: float, waiter: Waiter) -> None:
        timers = self._context.timers
        if self._count >= timers.waiters_max or self._bytes >= timers.queue_bytes_max:
            waiter.set_result(Failure.OVERLOADED)
            return
        self._count += 1
        self._bytes += (size := len(write.value or b""))
        queue = self.queue if size <= timers.small_bytes_max else self._large
        queue.append((write, deadline_ms, waiter))

    def stamp_next(self, seen_hlc: int) -> None:
        """Make messages of what waits. Call it only when the log is not syncing."""
        context, causal = self._context, self._causal
        if (slot := causal.slot) is None:
            return
        may_gather = self.sent and context.now_ms < self._next_ms  # While the last is copied.
        if may_gather and not (self._preloading and self._preloaded_is_due()):
            context.request_soon_timer()
            return
        self._next_ms = context.now_ms + context.timers.soon_ms
        if seen_hlc < hybrid.at(context.clock_ms + _FAR_FUTURE_MS):
            self._hlc = max(self._hlc, seen_hlc)
        if self._hlc > hybrid.at(context.clock_ms + _FAR_FUTURE_MS):
            self._hlc = 0  # It ran on a wrong wall clock, before the cluster's was known.
        if self.queue or self.promise:
            self._stamp(slot, self.queue, self.promise)
            self.promise = None
        if self._large and not self._preloading:
            self._preload_next()
        if self._preloading and self._preloaded_is_due():
            self._stamp(slot, self._preloading, None)

    def answer(self, applied: Vector) -> None:
        while self.sent:
            message, waiting = self.sent[0]
            if applied.get(message.sender, 0) < message.count:
                return
            if (
                (copies := self._causal.copies(message)) == 1
                and waiting
                and self._causal.can_copy()
            ):
                return
            self.sent.popleft()
            self._bytes -= len(message.payload)
            self._resolve(waiting, Written(copies, message.clock))

    def expire(self, applied: Vector) -> None:
        now_ms = self._context.now_ms
        for message, waiting in self.sent:
            if late := [item for item in waiting if item[0] <= now_ms]:
                waiting[:] = [item for item in waiting if item[0] > now_ms]
                done = applied.get(message.sender, 0) >= message.count
                self._resolve(late, Written(1, message.clock) if done else Failure.UNKNOWN)
        queues = self.queue, self._large, self._preloading
        if late_writes := [item for queue in queues for item in queue if item[1] <= now_ms]:
            self.queue, self._large, self._preloading = (
                deque(item for item in queue if item[1] > now_ms) for queue in queues
            )
            self._bytes -= sum(len(write.value or b"") for write, _, _ in late_writes)
            self._resolve([item[1:] for item in late_writes], Failure.UNAVAILABLE)

    def _preload_next(self) -> None:
        """What the links take at once goes as it is, which saves a message and some copying."""
        writes: list[Write] = []
        size = 0
        while self._large and self._has_room(writes, size):
            self._preloading.append(item := self._large.popleft())
            writes.append(item[0])
            size += len(item[0].value or b"")
        uncopied_bytes = sum(len(message.payload) for message, _ in self.sent)
        fits = uncopied_bytes + size <= self._causal.room_bytes()
        self._parcels = {} if fits else self._causal.preload(payload_end(writes))

    def _preloaded_is_due(self) -> bool:
        """A write that is short of time goes anyway, since it can succeed with a single copy."""
        context = self._context
        is_urgent = self._preloading[0][1] - context.now_ms < context.timers.timeout_ms
        return is_urgent or self._causal.is_preloaded(self._parcels)

    def _has_room(self, writes: list[Write], size: int) -> bool:
        return size < self._context.timers.batch_bytes_max and len(writes) < _BATCH_WRITES_MAX

    def _stamp(self, slot: int, queue: _Queue, promise: Promise | None) -> None:
        self._hlc = hybrid.after(self._hlc, self._context.clock_ms)
        writes: list[Write] = []
        waiting, size = [], 0
        while queue and self._has_room(writes, size):
            write, deadline_ms, waiter = queue.popleft()
            if write.id and not self._id_window.takes(time_of(write.id)):  # It aged in the queue.
                self._bytes -= len(write.value or b"")
                self._resolve([(deadline_ms, waiter)], Failure.UNAVAILABLE)
                continue
            writes.append(write)
            waiting.append((deadline_ms, waiter))
            size += len(write.value or b"")
            if write.value is None and not key_of(write.place):
                # Reads can run while a whole session is being deleted, and their contexts cover
                # the whole message. So no write may follow such a delete in its message.
                break
        message = self._causal.hold_back.stamp(slot, encode_writes(self._hlc, writes, promise))
        self._bytes += len(message.payload) - size
        self.sent.append((message, waiting))

    def _resolve(self, waiting: Waiting, result: Written | Failure) -> None:
        self._count -= len(waiting)
        for _, waiter in waiting:
            waiter.set_result(result)
