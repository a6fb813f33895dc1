"""Linearizable reads without a clock: Raft's ReadIndex.

A read waits for a barrier that began after it arrived. The primary names the last entry that any
node can have committed, once it knows that a majority was still in its epoch after the question was
put; no newer primary can have committed anything by then. The read goes ahead when its node has
applied that entry, or any of a later epoch.

All the reads that wait at a node share one barrier. The asking node counts toward the majority, so
with three nodes a barrier is one round trip from anywhere.
"""

from typing import NamedTuple

from kvstore_cluster.context import Context
from kvstore_cluster.messages import Probe, ReadIndexReply, ReadIndexRequest
from kvstore_cluster.total_order.replication import Replication
from kvstore_cluster.waiting import Failure, Waiter, Waiting, Waitlist, expire


class ReadIndexRequests:
    """The asking side. One question is out at a time; later reads wait for the next."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._number = context.new_id() >> 1  # So that an answer to an earlier run fits nothing.
        self._next: Waiting = []
        self._asking: Waiting = []
        self._must_ask = False
        self._applying = Waitlist()
        self._applied = 0

    def wait(self, deadline_ms: float, waiter: Waiter) -> None:
        waiting = len(self._next) + len(self._asking) + self._applying.size
        if waiting >= self._context.timers.waiters_max:
            waiter.set_result(Failure.OVERLOADED)
        else:
            self._next.append((deadline_ms, waiter))

    def ask_again(self) -> None:
        self._must_ask = bool(self._asking)

    def on_reply(self, message: ReadIndexReply) -> None:
        if message.number == self._number and self._asking:
            epoch = self._context.log.hard_state.epoch
            self._applying.add(_place(epoch, message.index), self._asking)
            self._asking, self._must_ask = [], False
            self._applying.reach(self._applied)

    def on_applied(self, epoch: int, index: int) -> None:
        self._applied = _place(epoch, index)
        self._applying.reach(self._applied)

    def expire(self) -> None:
        expire(self._next, self._context.now_ms)
        expire(self._asking, self._context.now_ms)
        self._applying.expire(self._context.now_ms)

    def advance(self, primary: int) -> None:
        if self._next and not self._asking:
            self._asking, self._next = self._next, []
            self._number += 1
            self._must_ask = True
        if self._must_ask:
            self._must_ask = False
            self._context.send(primary, ReadIndexRequest(self._number))


def _place(epoch: int, index: int) -> int:
    """One number that orders entries by epoch, and then by index."""
    return epoch << 64 | index


class _Question(NamedTuple):
    number: int
    probe: int  # The first that is sent after the question arrived.
    confirmed_by: set[int]  # Voters known to have been in this epoch since it was put.


class LeadershipCheck:
    """The primary's side, for one epoch."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._questions: dict[int, _Question] = {}  # The latest from each node.
        self._probe = 0
        self._must_probe = False
        # Only as many replicas are probed as a majority needs: those that last answered first.
        # Each heartbeat probes them all, so a silent one delays one barrier by one heartbeat.
        self._quickest = list(context.peers)

    def on_ask(self, node: int, votes: bool, message: ReadIndexRequest) -> None:
        known = self._questions.get(node)
        if known is None or known.number != message.number:
            confirmed_by = {self._context.id, node} if votes else {self._context.id}
            self._questions[node] = _Question(message.number, self._probe + 1, confirmed_by)
            self._must_probe |= len(confirmed_by) < self._context.log.membership.majority

    def on_confirm(self, voter: int, probe: int) -> None:
        majority = self._context.log.membership.majority
        for question in self._questions.values():
            if probe >= question.probe:
                needed = len(question.confirmed_by) < majority
                question.confirmed_by.add(voter)
                if needed and self._quickest[:1] != [voter]:
                    self._quickest = list(dict.fromkeys([voter, *self._quickest]))

    def on_tick(self) -> None:
        voters = self._context.log.membership.disks.keys() & self._context.peers
        self._quickest = [
            node for node in dict.fromkeys(self._quickest + self._context.peers) if node in voters
        ]
        if self._questions:
            self._send_probe(self._quickest)

    def advance(self, replication: Replication) -> None:
        if not self._questions:
            return
        context = self._context
        majority = context.log.membership.majority
        if self._must_probe:
            self._send_probe(self._quickest[: majority - 1])
        for node, question in list(self._questions.items()):
            voters = context.log.membership.disks.keys() & question.confirmed_by
            if replication.established and len(voters) >= majority:
                del self._questions[node]
                replication.hurry(node, replication.commit_bound)
                context.send(node, ReadIndexReply(question.number, replication.commit_bound))

    def _send_probe(self, nodes: list[int]) -> None:
        self._probe += 1
        self._must_probe = False
        for node in nodes:
            self._context.send(node, Probe(self._probe))
