"""Send a list round the ring, to which each node adds its id. Then send the highest one round.

Promises: the highest id that is up leads, after two laps.
Assumes: a node can tell that its successor is down, and skip it. Here that costs no message, as
with a refused connection. In a partition each side closes a ring of its own.
From: Le Lann, 1977, in the form that Tanenbaum and van Steen give it.
"""

from bench.lab.algorithm import Algorithm, Drawn, Formula
from bench.lab.election.trial import SPLIT, Elector, trial
from bench.lab.world import World


class RingNode(Elector):
    @property
    def successor(self) -> int:
        onward: list[int] = [*range(self.id + 1, self.world.n + 1), *range(1, self.id + 1)]
        return next(node for node in onward if self.world.reaches(self.id, node))

    def notice(self) -> None:
        self.send(self.successor, "election", [self.id])

    def on_election(self, sender: int, seen: list[int]) -> None:
        if seen[0] == self.id:
            self.announce(max(seen), initiator=self.id)
        else:
            self.send(self.successor, "election", [*seen, self.id])

    def on_coordinator(self, sender: int, leader: int, initiator: int) -> None:
        if initiator != self.id:
            self.announce(leader, initiator)

    def announce(self, leader: int, initiator: int) -> None:
        self.follow(leader)
        self.send(self.successor, "coordinator", leader, initiator)


def run(world: World) -> None:
    trial(world, [RingNode(world, node) for node in world.ids])


ALGORITHM = Algorithm(
    "Ring",
    run,
    [Formula("messages", "2(N-1)", lambda found: 2 * (found.n - 1))],
    {"partition": SPLIT},
    drawn=Drawn(n=4),
)
