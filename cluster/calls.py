"""Ask the primary something from any node, outside the log.

A call is sent until it is answered, to whichever node is primary by then. So it may arrive many
times, and at several primaries: what it asks must be safe to repeat. A large one is repeated
ever more rarely, since its copies would fill the link that the first is still crossing.
"""

from dataclasses import dataclass

from kvstore_cluster.context import Context
from kvstore_cluster.messages import PrimaryCall, PrimaryReply
from kvstore_cluster.waiting import Failure, Waiter

_SMALL_BYTES = 4096
_BYTES_PER_TIMEOUT = 4 << 20  # What a slow link is taken to carry.


@dataclass(slots=True)
class _Pending:
    payload: bytes
    deadline_ms: float
    waiter: Waiter
    about_members: bool
    sent_ms: float | None = None
    repeats: int = 0  # To this primary.

    @property
    def patience(self) -> int:
        """How many timeouts pass before it is sent again."""
        size = len(self.payload)
        return 1 if size <= _SMALL_BYTES else (2 + size // _BYTES_PER_TIMEOUT) << self.repeats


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

    def resend(self, unanswered_ms: float = 0) -> None:
        """Send again what is overdue; or everything, when the primary has changed."""
        now_ms = self._context.awake_ms
        for number, call in self._pending.items():
            if call.sent_ms is not None and now_ms >= call.sent_ms + unanswered_ms * call.patience:
                call.repeats = call.repeats + 1 if unanswered_ms else 0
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
                context.send(
                    primary, PrimaryCall(number, wait_ms, call.payload, call.about_members)
                )

    def _finish(self, number: int, result: bytes | Failure) -> None:
        if call := self._pending.pop(number, None):
            self.to_send.pop(number, None)
            self._bytes -= len(call.payload)
            call.waiter.set_result(result)
