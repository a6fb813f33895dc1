"""The bully, but rank is the log first and the id second, and the winner needs a majority.

Every node asks every other, and asks again those that it outranks, so it sends about three times
the textbook's messages. Heartbeats and the log's messages are not counted. A leader that is cut off
can commit nothing, and resigns when its timeout runs out.

Promises: one leader in each epoch, whose log has every committed entry; in a partition too.
Assumes: a majority is up and in touch, and a promise that was synced is remembered.
From: Garcia-Molina, 1982, with the votes of Raft. This runs `cluster/election.py`.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.election.trial import PARTITION, Elector, trial
from bench.lab.member import StoreMember, start
from bench.lab.world import World

KINDS = "Election", "Answer", "PromiseRequest", "Promise", "Coordinator"


class MajorityBully(StoreMember, Elector):
    def notice(self) -> None:
        """It needs no telling: it sees the connection close, or the heartbeats stop."""

    def advance(self) -> None:
        super().advance()
        self.follow(self.member.bully.primary)


def run(world: World) -> None:
    trial(world, start(world, MajorityBully), kinds=KINDS)


ALGORITHM = Algorithm(
    "Our bully",
    run,
    # (N-1)² challenges and (N-1)(N-2)/2 repeats; an answer to each that meets a live node; then N-1
    # requests, N-2 promises and N-1 announcements.
    [Formula("messages", "3N² - 5N + 1, so O(N²)", lambda it: 3 * it.n**2 - 5 * it.n + 1)],
    {"partition": PARTITION},
    shipped=True,
)
