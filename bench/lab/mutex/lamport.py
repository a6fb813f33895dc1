"""Every node keeps a copy of one queue of requests, sorted by Lamport time.

A node enters when its own request heads its copy, and everyone has replied to it. A reply follows
its sender's earlier requests down the same channel, so by then the copy lacks none of them.

Promises: exclusion, in the order of the requests' times, with no coordinator.
Assumes: channels keep order and lose nothing, and no node ever stops.
From: Lamport, "Time, Clocks, and the Ordering of Events in a Distributed System", 1978.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.mutex.trial import ALONE, AT_ONCE, BEFORE, CRASH, Contender, trial
from bench.lab.world import World


class Queueing(Contender):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.clock = 0
        self.queue: dict[int, tuple[int, int]] = {}  # By node: its request's time, and its id.
        self.replied: set[int] = set()

    def request(self) -> None:
        self.clock += 1
        self.queue[self.id] = self.clock, self.id
        self.send_all(self.others, "request", self.clock)

    def on_request(self, sender: int, time: int) -> None:
        self.clock = max(self.clock, time) + 1
        self.queue[sender] = time, sender
        self.send(sender, "reply")

    def on_reply(self, sender: int) -> None:
        self.replied.add(sender)
        self.enter_if_first()

    def release(self) -> None:
        del self.queue[self.id]
        self.send_all(self.others, "release")

    def on_release(self, sender: int) -> None:
        del self.queue[sender]
        self.enter_if_first()

    def enter_if_first(self) -> None:
        if len(self.replied) == len(self.others) and min(self.queue.values())[1] == self.id:
            self.replied.clear()
            self.enter()


def run(world: World) -> None:
    trial(world, [Queueing(world, node) for node in world.ids])


ALGORITHM = Algorithm(
    "Lamport's queue",
    run,
    [
        Formula(ALONE, "3(N-1)", lambda found: 3 * (found.n - 1)),
        Formula(AT_ONCE, "3(N-1)", lambda found: 3 * (found.n - 1)),
        Formula(BEFORE, "2(N-1)", lambda found: 2 * (found.n - 1)),
    ],
    {"crash": CRASH},
)
