"""Linearizable reads without a clock.

A read waits for a barrier that began after it arrived. The primary names the last entry that any
node can have committed, once it knows that a majority was still in its epoch after the question was
put; no newer primary can have committed anything by then. The read goes ahead when its node has
applied that entry, or any of a later epoch.

All the reads that wait at a node share one barrier. The asking node counts toward the majority, so
with three nodes a barrier is one round trip from anywhere.
"""

from typing import NamedTuple

from kvstore_cluster.context import Local
from kvstore_cluster.messages import AskBarrier, Barrier, Probe
from kvstore_cluster.total_order.replication import Replication
from kvstore_cluster.waiting import Failure, Waiter, Waiting, Waitlist, expire


class Readers:
    """The asking side. One question is out at a time; later reads wait for the next."""

    def __init__(self, local: Local) -> None:
        self._local = local
        self._number = local.new_id() >> 1  # So that an answer to an earlier run fits nothing.
        self._next: Waiting = []
        self._asking: Waiting = []
        self._must_ask = False
        self._applying = Waitlist()
        self._applied = 0

    def wait(self, deadline_ms: float, waiter: Waiter) -> None:
        waiting = len(self._next) + len(self._asking) + self._applying.size
        if waiting >= self._local.tuning.waiters_max:
            waiter.set_result(Failure.OVERLOADED)
        else:
            self._next.append((deadline_ms, waiter))

    def ask_again(self) -> None:
        self._must_ask = bool(self._asking)

    def on_barrier(self, message: Barrier) -> None:
        if message.number == self._number and self._asking:
            epoch = self._local.log.standing.epoch
            self._applying.add(_place(epoch, message.index), self._asking)
            self._asking, self._must_ask = [], False
            self._applying.reach(self._applied)

    def on_applied(self, epoch: int, index: int) -> None:
        self._applied = _place(epoch, index)
        self._applying.reach(self._applied)

    def expire(self) -> None:
        expire(self._next, self._local.now_ms)
        expire(self._asking, self._local.now_ms)
        self._applying.expire(self._local.now_ms)

    def advance(self, primary: int) -> None:
        if self._next and not self._asking:
            self._asking, self._next = self._next, []
            self._number += 1
            self._must_ask = True
        if self._must_ask:
            self._must_ask = False
            self._local.send(primary, AskBarrier(self._number))


def _place(epoch: int, index: int) -> int:
    return epoch << 64 | index


class _Question(NamedTuple):
    number: int
    probe: int  # The first that is sent after the question arrived.
    witnesses: set[int]  # Voters known to have been in this epoch since it was put.


class Witnesses:
    """The primary's side, for one epoch."""

    def __init__(self, local: Local) -> None:
        self._local = local
        self._questions: dict[int, _Question] = {}  # The latest from each node.
        self._probe = 0
        self._must_probe = False
        # Only as many replicas are probed as a majority needs: those that last answered first.
        # Each heartbeat probes them all, so a silent one delays one barrier by one heartbeat.
        self._quickest = list(local.peers)

    def on_ask(self, node: int, votes: bool, message: AskBarrier) -> None:
        known = self._questions.get(node)
        if known is None or known.number != message.number:
            witnesses = {self._local.id, node} if votes else {self._local.id}
            self._questions[node] = _Question(message.number, self._probe + 1, witnesses)
            self._must_probe |= len(witnesses) < self._local.log.membership.majority

    def on_confirm(self, voter: int, probe: int) -> None:
        majority = self._local.log.membership.majority
        for question in self._questions.values():
            if probe >= question.probe:
                needed = len(question.witnesses) < majority
                question.witnesses.add(voter)
                if needed and self._quickest[:1] != [voter]:
                    self._quickest = list(dict.fromkeys([voter, *self._quickest]))

    def on_heartbeat(self) -> None:
        voters = self._local.log.membership.disks.keys() & self._local.peers
        self._quickest = [
            node for node in dict.fromkeys(self._quickest + self._local.peers) if node in voters
        ]
        if self._questions:
            self._send_probe(self._quickest)

    def advance(self, replication: Replication) -> None:
        if not self._questions:
            return
        local = self._local
        majority = local.log.membership.majority
        if self._must_probe:
            self._send_probe(self._quickest[: majority - 1])
        for node, question in list(self._questions.items()):
            voters = local.log.membership.disks.keys() & question.witnesses
            if replication.established and len(voters) >= majority:
                del self._questions[node]
                replication.hurry(node, replication.horizon)
                local.send(node, Barrier(question.number, replication.horizon))

    def _send_probe(self, nodes: list[int]) -> None:
        self._probe += 1
        self._must_probe = False
        for node in nodes:
            self._local.send(node, Probe(self._probe))
