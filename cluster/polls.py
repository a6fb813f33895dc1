"""Ask every member the same question, outside the log and with no need for a primary.

A poll ends when each member that is in touch has answered, or at its deadline. A question may
arrive more than once, so answering it must change nothing. It needs feature level 2.
"""

from collections.abc import Callable
from dataclasses import dataclass

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.lanes import Parcel, is_on_its_way
from kvstore_cluster.messages import Poll, PollReply
from kvstore_cluster.waiting import Failure, Waiter

_OPEN_MAX = 32


@dataclass(slots=True)
class _Open:
    message: Poll
    deadline_ms: float
    waiter: Waiter
    answers: dict[int, bytes]
    send_at_ms: float = 0


class Polls:
    def __init__(self, context: Context, detector: FailureDetector) -> None:
        self.answer: Callable[[bytes], bytes] = lambda question: b""
        self._context = context
        self._detector = detector
        self._number = context.run >> 1  # So that an answer to an earlier run fits nothing.
        self._open: dict[int, _Open] = {}
        self._last_reply: dict[int, Parcel | None] = context.per_peer("polls", lambda: None)

    def answer_with(self, answer: Callable[[bytes], bytes]) -> None:
        self.answer = answer

    def ask(self, question: bytes, deadline_ms: float, waiter: Waiter) -> None:
        """The waiter is told the answers by node, this one's among them, or a `Failure`."""
        if len(self._open) >= _OPEN_MAX:
            waiter.set_result(Failure.OVERLOADED)
            return
        self._number += 1
        own = {self._context.id: self.answer(question)}
        self._open[self._number] = _Open(Poll(self._number, question), deadline_ms, waiter, own)
        self._advance(self._number)

    def on_poll(self, node: int, poll: Poll) -> None:
        """On a slow link the asker repeats itself, and replies must not pile up."""
        if node in self._last_reply and not is_on_its_way(self._last_reply[node]):
            reply = PollReply(poll.number, self.answer(poll.question))
            self._last_reply[node] = self._context.lanes.send(node, reply, len(reply.answer))

    def on_reply(self, node: int, reply: PollReply) -> None:
        if poll := self._open.get(reply.number):
            poll.answers[node] = reply.answer
            self._advance(reply.number)

    def on_tick(self) -> None:
        for number in list(self._open):
            self._advance(number)

    def _advance(self, number: int) -> None:
        context, poll = self._context, self._open[number]
        silent = [node for node in self._detector.in_touch() if node not in poll.answers]
        if not silent or context.now_ms >= poll.deadline_ms:
            del self._open[number]
            poll.waiter.set_result(poll.answers)
        elif context.now_ms >= poll.send_at_ms:
            poll.send_at_ms = context.now_ms + context.timers.timeout_ms / 2
            for node in silent:
                context.lanes.send(node, poll.message, len(poll.message.question))
