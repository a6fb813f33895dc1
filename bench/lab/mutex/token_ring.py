"""One token goes round a ring, and only its holder may enter.

It is the cheapest when everyone wants in. When nobody does, the token goes round all the same, so
the cost of a lone entry is however long the ring stood idle.

Promises: exclusion, and a turn within one lap; in ring order, not in order of asking.
Assumes: the token is never lost, so no node ever stops.
From: Le Lann, "Distributed Systems: Towards a Formal Approach", 1977.
"""

import math

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.mutex.trial import ALONE, AT_ONCE, BEFORE, CRASH, FAIRNESS, Contender, trial
from bench.lab.world import World


class Station(Contender):
    wants = False

    def request(self) -> None:
        self.wants = True

    def on_token(self, sender: int) -> None:
        if self.wants:
            self.enter()
        else:
            self.release()

    def release(self) -> None:
        self.wants = False
        self.send(self.id % self.world.n + 1, "token")


def run(world: World) -> None:
    stations = [Station(world, node) for node in world.ids]
    world.random.choice(stations).release()
    trial(world, stations)


ALGORITHM = Algorithm(
    "Token ring",
    run,
    [
        Formula(ALONE, "1 to unbounded", lambda found: (1, math.inf)),
        Formula(AT_ONCE, "1", lambda found: 1),
        Formula(BEFORE, "0 to N-1", lambda found: (0, found.n - 1)),
    ],
    {"crash": CRASH},
    lacks=[FAIRNESS],
)
