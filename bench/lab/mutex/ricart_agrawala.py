"""Ask everyone. A node that has the better claim keeps its reply until it has been inside.

The late reply does the work of Lamport's release, which saves a third of the messages.

Promises: exclusion, in the order of the requests' Lamport times.
Assumes: no message is lost and no node ever stops. One point of failure has become N.
From: Ricart and Agrawala, "An Optimal Algorithm for Mutual Exclusion in Computer Networks", 1981.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.mutex.trial import ALONE, AT_ONCE, BEFORE, CRASH, Contender, trial
from bench.lab.world import World


class Deferring(Contender):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.clock = 0
        self.claim: tuple[int, int] | None = None  # From our request until we leave.
        self.replies = 0
        self.deferred: list[int] = []

    def request(self) -> None:
        self.clock += 1
        self.claim, self.replies = (self.clock, self.id), 0
        self.send_all(self.others, "request", self.clock)

    def on_request(self, sender: int, time: int) -> None:
        self.clock = max(self.clock, time) + 1
        if self.claim and self.claim < (time, sender):
            self.deferred.append(sender)
        else:
            self.send(sender, "reply")

    def on_reply(self, sender: int) -> None:
        self.replies += 1
        if self.replies == len(self.others):
            self.enter()

    def release(self) -> None:
        self.send_all(self.deferred, "reply")
        self.claim, self.deferred = None, []


def run(world: World) -> None:
    trial(world, [Deferring(world, node) for node in world.ids])


ALGORITHM = Algorithm(
    "Ricart-Agrawala",
    run,
    [Formula(each, "2(N-1)", lambda found: 2 * (found.n - 1)) for each in (ALONE, AT_ONCE, BEFORE)],
    {"crash": CRASH},
)
