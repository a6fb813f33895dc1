"""Queue updates by Lamport time, and deliver the first once everyone has acknowledged it.

A node's acknowledgement follows all its earlier updates down the same channel. So once all have
acknowledged the head of the queue, nothing that belongs ahead of it can still be on its way.

Promises: one total order, which respects causes, with no leader.
Assumes: channels keep order and lose nothing, and no node ever stops.
From: Lamport, "Time, Clocks, and the Ordering of Events in a Distributed System", 1978.
"""

import heapq
from collections import Counter

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.ordering.trial import AGREE, CRASH, DELIVERY, LOSS, Replica, trial
from bench.lab.world import World


class AllAcknowledge(Replica):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.clock = 0
        self.queue: list[tuple[int, int, str]] = []  # The sender's id breaks ties of time.
        self.acks: Counter[tuple[int, int]] = Counter()

    def multicast(self, update: str) -> None:
        self.clock += 1
        self.send_all(self.others, "update", self.clock, update)
        self.on_update(self.id, self.clock, update)

    def on_update(self, sender: int, time: int, update: str) -> None:
        self.clock = max(self.clock, time) + 1
        heapq.heappush(self.queue, (time, sender, update))
        self.send_all(self.world.ids, "ack", time, sender)

    def on_ack(self, sender: int, time: int, origin: int) -> None:
        self.acks[time, origin] += 1
        while self.queue and self.acks[self.queue[0][:2]] == self.world.n:
            self.deliver(heapq.heappop(self.queue)[2])


def run(world: World) -> None:
    trial(world, [AllAcknowledge(world, node) for node in world.ids])


ALGORITHM = Algorithm(
    "Lamport's total order",
    run,
    [Formula("messages per update", "(N-1) + N(N-1)", lambda found: found.n**2 - 1), AGREE],
    {"crash": CRASH._replace(breaks=[DELIVERY]), "loss": LOSS._replace(breaks=[DELIVERY])},
)
