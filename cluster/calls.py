"""Ask the primary something from any node, outside the log.

A call is sent until it is answered, to whichever node is primary by then. So it may arrive many
times, and at several primaries: what it asks must be safe to repeat. A large one is repeated
only if the primary says that it lacks it, and no call is heard again while its reply is on its way.
"""

import math
from dataclasses import dataclass

from kvstore_cluster import lanes
from kvstore_cluster.context import Context
from kvstore_cluster.lanes import Parcel, is_on_its_way
from kvstore_cluster.messages import Inquiry, PrimaryCall, PrimaryReply
from kvstore_cluster.waiting import Failure, Waiter

CallId = tuple[int, int]  # The calling node, and its number for the call.


@dataclass(slots=True)
class _Pending:
    payload: bytes
    deadline_ms: float
    waiter: Waiter
    about_members: bool
    sent_ms: float | None = None
    epoch: int = 0  # In which it was last sent.
    parcel: Parcel | None = None  # Only a large one has it.
    patience: int = 1  # In timeouts.


class PrimaryCalls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._number = context.new_id() >> 1  # So that an answer to an earlier run fits nothing.
        self._pending: dict[int, _Pending] = {}
        self._bytes = 0
        self.to_send: dict[int, _Pending] = {}

    def call(
        self, payload: bytes, deadline_ms: float, waiter: Waiter, about_members: bool = False
    ) -> None:
        """The waiter is told the primary's answer, in bytes, or a `Failure`."""
        timers = self._context.timers
        if len(self._pending) >= timers.waiters_max or self._bytes >= timers.queue_bytes_max:
            waiter.set_result(Failure.OVERLOADED)
            return
        self._number += 1
        self._bytes += len(payload)
        call = _Pending(payload, deadline_ms, waiter, about_members)
        self._pending[self._number] = self.to_send[self._number] = call

    def on_reply(self, message: PrimaryReply) -> None:
        self._finish(message.number, message.payload)

    def resend(self, primary: int | None, unanswered_ms: float = 0) -> None:
        """Follow up on what is overdue; or on everything, when the primary has changed."""
        context, overdue = self._context, []
        for number, call in self._pending.items():
            is_with_primary = call.parcel and call.epoch == context.log.hard_state.epoch
            due_ms = unanswered_ms * call.patience
            if call.sent_ms is None or context.awake_ms < call.sent_ms + due_ms:
                continue
            if not is_with_primary:
                self.to_send[number] = call
                is_large = len(call.payload) > context.timers.small_bytes_max
                if is_large and context.level < lanes.LEVEL:  # It cannot be asked about.
                    call.patience = 2 * call.patience if unanswered_ms else 1
            elif not is_on_its_way(call.parcel):
                call.sent_ms = context.awake_ms
                overdue.append(number)
        if overdue and primary is not None:
            context.send(primary, Inquiry(0, [], overdue))

    def on_missing(self, numbers: list[int]) -> None:
        for number in numbers:
            if (call := self._pending.get(number)) and not is_on_its_way(call.parcel):
                self.to_send[number] = call

    def expire(self) -> None:
        for number, call in list(self._pending.items()):
            if call.deadline_ms <= self._context.now_ms:
                unsent = call.sent_ms is None
                self._finish(number, Failure.UNAVAILABLE if unsent else Failure.UNKNOWN)

    def advance(self, primary: int) -> None:
        context = self._context
        calls, self.to_send = self.to_send, {}
        for number, call in calls.items():
            if call.deadline_ms > context.now_ms:
                call.sent_ms = context.awake_ms
                wait_ms = call.deadline_ms - context.now_ms
                message = PrimaryCall(number, wait_ms, call.payload, call.about_members)
                call.parcel = context.lanes.send(primary, message, len(call.payload))
                call.epoch = context.log.hard_state.epoch
                if call.parcel:
                    call.parcel.deadline_ms = call.deadline_ms

    def _finish(self, number: int, result: bytes | Failure) -> None:
        if call := self._pending.pop(number, None):
            self.to_send.pop(number, None)
            self._bytes -= len(call.payload)
            call.waiter.set_result(result)


class IncomingCalls:
    """The primary's side, for one epoch. The application takes the calls, and answers them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.waiting: list[tuple[int, PrimaryCall]] = []
        self._unanswered: dict[CallId, float] = {}  # With their deadlines.
        self._replies: dict[CallId, Parcel] = {}  # Large ones.

    def on_call(self, node: int, call: PrimaryCall) -> None:
        if not is_on_its_way(self._replies.get((node, call.number))):
            self.waiting.append((node, call))
            self._unanswered[node, call.number] = self._context.now_ms + call.wait_ms

    def take(self) -> list[tuple[int, PrimaryCall]]:
        calls, self.waiting = self.waiting, []
        return calls

    def answer(self, call: CallId, payload: bytes) -> None:
        node, number = call
        deadline_ms = self._unanswered.pop(call, math.inf)
        if parcel := self._context.lanes.send(node, PrimaryReply(number, payload), len(payload)):
            self._replies[call], parcel.deadline_ms = parcel, deadline_ms

    def ignore(self, call: CallId) -> None:
        """No more will be said about this call, unless it is sent again."""
        self._unanswered.pop(call, None)

    def lacking(self, node: int, numbers: list[int]) -> list[int]:
        return [
            number
            for number in numbers
            if (node, number) not in self._unanswered
            and not is_on_its_way(self._replies.get((node, number)))
        ]

    def on_tick(self) -> None:
        context = self._context
        self._unanswered = {
            call: at_ms for call, at_ms in self._unanswered.items() if at_ms > context.now_ms
        }
        self._replies = {
            call: parcel
            for call, parcel in self._replies.items()
            if parcel.is_on_its_way and call[0] in context.peers
        }
