"""Flood a request to grow a spanning tree, and report the best-provided node back up it.

A node's parent is whoever asked it first. It answers any other at once, and its parent when all its
own neighbours have answered. The root then sends the winner down the tree. E is the number of links
between the N-1 nodes that are left.

Promises: the node with the most to offer, such as battery, leads; whatever its id.
Assumes: a node knows which neighbours are in range, and they stay so. There is one initiator.
From: Vasudevan, Kurose and Towsley, "Design and Analysis of a Leader Election Algorithm for Mobile
Ad Hoc Networks", 2004.
"""

from bench.lab.algorithm import Algorithm, Drawn, Formula
from bench.lab.election.graph import edges, scatter, within_reach
from bench.lab.election.trial import SPLIT, Elector, trial
from bench.lab.world import World


class Radio(Elector):
    def __init__(self, world: World, node: int, neighbours: list[int]) -> None:
        super().__init__(world, node)
        self.neighbours = neighbours
        self.merit = world.random.random()
        self.best = self.merit, node
        self.parent: int | None = None  # The root is its own.
        self.children: list[int] = []
        self.awaited: list[int] = []

    def notice(self) -> None:
        self.on_election(self.id)

    def on_election(self, sender: int) -> None:
        if self.parent:
            self.send(sender, "taken")
            return
        self.parent = sender
        in_range = (node for node in self.neighbours if self.world.reaches(self.id, node))
        self.awaited = [node for node in in_range if node != sender]
        self.send_all(self.awaited, "election")
        self.report_if_complete()

    def on_taken(self, sender: int) -> None:
        self.awaited.remove(sender)
        self.report_if_complete()

    def on_best(self, sender: int, merit: float, node: int) -> None:
        self.children.append(sender)
        self.best = max(self.best, (merit, node))
        self.on_taken(sender)

    def report_if_complete(self) -> None:
        if self.awaited:
            return
        if self.parent == self.id:
            self.on_leader(self.id, self.best[1])
        elif self.parent:
            self.send(self.parent, "best", *self.best)

    def on_leader(self, sender: int, leader: int) -> None:
        self.follow(leader)
        self.send_all(self.children, "leader", leader)


def run(world: World) -> None:
    graph = scatter(world)
    trial(world, [Radio(world, node, graph[node]) for node in world.ids])
    world.found.figures["E"] = edges(within_reach(world, graph, 1))


ALGORITHM = Algorithm(
    "Spanning tree",
    run,
    # A link of the tree carries three messages, and any other link four.
    [Formula("messages", "4E - (N-2)", lambda found: 4 * found.figures["E"] - (found.n - 2))],
    {"partition": SPLIT},
    drawn=Drawn(n=6),
)
