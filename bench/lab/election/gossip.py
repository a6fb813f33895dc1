"""In each round, tell every neighbour the highest id that you have heard of.

News travels one link in a round, so after as many rounds as the graph's diameter everyone knows the
winner. No node can tell when that is, unless it knows a bound on the diameter: here, N.

Promises: the highest id that can be reached leads, with no tree and no initiator.
Assumes: rounds are longer than a message takes. Until the end, several nodes think that they lead.
From: FloodMax, in Lynch, "Distributed Algorithms", 1996.
"""

from functools import partial

from bench.lab.algorithm import Algorithm, Difference, Drawn, Formula
from bench.lab.election.graph import edges, hops, scatter, within_reach
from bench.lab.election.trial import SPLIT, Elector, trial
from bench.lab.world import World

ROUND_MS = 5


class Gossiper(Elector):
    def __init__(self, world: World, node: int, neighbours: list[int]) -> None:
        super().__init__(world, node)
        self.neighbours = neighbours

    def notice(self) -> None:
        self.follow(self.id)
        self.gossip(rounds=self.world.n)

    def gossip(self, rounds: int) -> None:
        in_range = (node for node in self.neighbours if self.world.reaches(self.id, node))
        self.send_all(in_range, "highest", self.leader)
        if rounds > 1:
            self.after(ROUND_MS, partial(self.gossip, rounds - 1))

    def on_highest(self, sender: int, highest: int) -> None:
        self.follow(max(highest, self.leader or 0))


def run(world: World) -> None:
    graph = scatter(world)
    nodes = [Gossiper(world, node, graph[node]) for node in world.ids]
    trial(world, nodes, noticing=lambda side: side)
    left, figures = within_reach(world, graph, 1), world.found.figures
    furthest = {node: max(hops(left, node).values()) for node in left}
    figures["rounds"] = figures["messages"] / (2 * edges(left))
    figures["diameter"] = max(furthest.values())
    figures["hops from the winner"] = furthest[max(left)]


_NEARER = Difference(
    "The diameter is the worst case. Agreement comes as soon as the winner's id has reached the "
    "node furthest from the winner, and the rounds are exactly that distance.",
    lambda found: found.figures["hops from the winner"],
)

ALGORITHM = Algorithm(
    "Gossip",
    run,
    [Formula("rounds", "the diameter", lambda found: found.figures["diameter"], _NEARER)],
    {"partition": SPLIT},
    drawn=Drawn(n=6),
)
