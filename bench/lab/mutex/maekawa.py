"""Ask only a set of K nodes. Any two sets share a node, and it votes for one request at a time.

The nodes stand in a grid, and a node's set is its row and its column. Sets that each hold part of
the other's votes would deadlock, so a voter that meets an older request asks for its vote back.
Here a node that is not yet inside always yields, which makes the paper's FAILED message needless.

Promises: exclusion and progress, for a cost that grows with √N.
Assumes: channels keep order and lose nothing, and no voter stops or forgets.
From: Maekawa, "A √N Algorithm for Mutual Exclusion in Decentralized Systems", 1985.
"""

import heapq
import math

from bench.lab.algorithm import Algorithm, Drawn, Fault, Formula
from bench.lab.mutex import trial
from bench.lab.world import World


def row_and_column(node: int, n: int) -> list[int]:
    width = math.ceil(math.sqrt(n))
    row, column = divmod(node - 1, width)
    return [i + 1 for i in range(n) if i // width == row or i % width == column]


class GridNode(trial.Contender):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.clock = 0
        self.voters = row_and_column(node, world.n)
        self.votes: set[int] = set()
        self.voted: tuple[int, int] | None = None  # A request: its time, and its node.
        self.waiting: list[tuple[int, int]] = []

    # As one who asks.

    def request(self) -> None:
        self.clock += 1
        self.send_all(self.voters, "request", self.clock)

    def on_vote(self, sender: int) -> None:
        self.votes.add(sender)
        if len(self.votes) == len(self.voters):
            self.enter()

    def on_inquire(self, sender: int) -> None:
        if sender in self.votes and len(self.votes) < len(self.voters):
            self.votes.remove(sender)
            self.send(sender, "relinquish")

    def release(self) -> None:
        self.votes.clear()
        self.send_all(self.voters, "release")

    # As a voter.

    def on_request(self, sender: int, time: int) -> None:
        self.clock = max(self.clock, time) + 1
        heapq.heappush(self.waiting, (time, sender))
        if not self.voted:
            self.vote_for_oldest()
        elif [older for older in self.waiting if older < self.voted] == [(time, sender)]:
            self.send(self.voted[1], "inquire")  # Once is enough, so only for the first of them.

    def on_relinquish(self, sender: int) -> None:
        if self.voted and self.voted[1] == sender:
            heapq.heappush(self.waiting, self.voted)
            self.vote_for_oldest()

    def on_release(self, sender: int) -> None:
        if self.voted and self.voted[1] == sender:
            self.vote_for_oldest()

    def vote_for_oldest(self) -> None:
        self.voted = heapq.heappop(self.waiting) if self.waiting else None
        if self.voted:
            self.send(self.voted[1], "vote")

    def forget(self) -> None:
        self.voted, self.waiting = None, []


def run(world: World) -> None:
    nodes = [GridNode(world, node) for node in world.ids]
    trial.trial(world, nodes, forget=nodes[0].forget)
    world.found.figures["K"] = world.found.sent["alone"]["request"] + 1


ALGORITHM = Algorithm(
    "Maekawa's sets",
    run,
    [
        Formula("K", "√N to 2√N", lambda found: (found.n**0.5, 2 * found.n**0.5)),
        Formula(trial.ALONE, "3(K-1)", lambda found: 3 * (found.figures["K"] - 1)),
        Formula(trial.AT_ONCE, "at most 6K", lambda found: (0, 6 * found.figures["K"])),
        Formula(trial.BEFORE, "2(K-1)", lambda found: 2 * (found.figures["K"] - 1)),
    ],
    {
        "crash": trial.CRASH,
        "reset": Fault("One voter keeps forgetting.", [trial.EXCLUSION, trial.PROGRESS]),
    },
    lacks=[trial.FAIRNESS],
    drawn=Drawn(n=4),
)
