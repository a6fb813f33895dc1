"""Challenge every higher id. Whoever gets no answer has won, and says so.

Promises: the highest id that is up leads.
Assumes: silence means death. In a partition it does not, and each side has its own leader.
From: Garcia-Molina, "Elections in a Distributed Computing System", 1982.
"""

from bench.lab.algorithm import Algorithm, Drawn, Formula
from bench.lab.election.trial import SPLIT, Elector, trial
from bench.lab.world import World

ANSWER_MS = 5
ANNOUNCEMENT_MS = 15


class Bully(Elector):
    electing = outranked = False

    def notice(self) -> None:
        self.electing, self.outranked = True, False
        self.send_all(range(self.id + 1, self.world.n + 1), "election")
        self.after(ANSWER_MS, self.win_if_unanswered)

    def on_election(self, sender: int) -> None:
        self.send(sender, "ok")
        if not self.electing:
            self.notice()

    def on_ok(self, sender: int) -> None:
        self.outranked = True

    def win_if_unanswered(self) -> None:
        if self.outranked:
            self.after(ANNOUNCEMENT_MS, self.retry_if_unannounced)
        else:
            self.send_all(range(1, self.id + 1), "coordinator")

    def retry_if_unannounced(self) -> None:
        if self.electing:
            self.notice()

    def on_coordinator(self, sender: int) -> None:
        self.electing = False
        self.follow(sender)


def run(world: World) -> None:
    trial(world, [Bully(world, node) for node in world.ids])


ALGORITHM = Algorithm(
    "Textbook bully",
    run,
    # N(N-1)/2 challenges, (N-1)(N-2)/2 answers, and N-2 announcements.
    [Formula("messages", "N² - N - 1, so O(N²)", lambda found: found.n**2 - found.n - 1)],
    {"partition": SPLIT},
    drawn=Drawn(n=4),
)
