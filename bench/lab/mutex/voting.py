"""Ask m voters, each of which has one vote. With a majority, enter; or else back off and try again.

Here m is 5, and k is the number of attempts that an entry takes.

Promises: exclusion while voters remember their votes, and progress while a majority of them is up.
There is no queue, so a node can lose again and again.
Assumes: voters seldom restart. One that does may give its vote twice, which is why the store syncs
each promise to disk, and takes a wiped disk for a new member.
From: Lin, Lian, Chen and Zhang, "A Practical Distributed Mutual Exclusion Protocol in Dynamic
Peer-to-Peer Systems", 2004.
"""

from bench.lab.algorithm import Algorithm, Difference, Fault, Formula
from bench.lab.findings import Findings
from bench.lab.mutex.trial import ALONE, AT_ONCE, BEFORE, EXCLUSION, FAIRNESS, Contender, trial
from bench.lab.world import Peer, World

M, MAJORITY = 5, 3
K, BEFORE_AT_ONCE = "k, all at once", "messages before entry, all at once"
ANSWERS_MS = 4  # Longer than a round trip. A voter that has not answered by then is down.


class Voter(Peer):
    holder: int | None = None

    def on_request(self, sender: int) -> None:
        self.holder = self.holder or sender
        self.send(sender, "yes" if self.holder == sender else "no")

    def on_release(self, sender: int) -> None:
        if self.holder == sender:
            self.forget()

    on_give_back = on_release

    def forget(self) -> None:
        self.holder = None


class Candidate(Contender):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.voters = range(world.n + 1, world.n + 1 + M)
        self.votes: list[int] = []
        self.failures = 0

    def request(self) -> None:
        self.votes = []
        self.send_all(self.voters, "request")
        self.after(ANSWERS_MS, self.retry_if_outvoted)

    def on_yes(self, sender: int) -> None:
        self.votes.append(sender)
        if len(self.votes) == MAJORITY:
            self.failures = 0
            self.enter()

    def on_no(self, sender: int) -> None:
        pass

    def retry_if_outvoted(self) -> None:
        if len(self.votes) < MAJORITY:
            self.failures += 1
            self.send_all(self.votes, "give_back")
            longest_ms = ANSWERS_MS * min(2**self.failures, 2 * self.world.n)
            self.after(self.world.random.uniform(0, longest_ms), self.request)

    def release(self) -> None:
        self.send_all(self.voters, "release")


def run(world: World) -> None:
    candidates = [Candidate(world, node) for node in world.ids]
    voters = [Voter(world, node, "voter") for node in candidates[0].voters]
    trial(world, candidates, victim=voters[0], forget=voters[0].forget)
    if sent := world.found.sent.get("at once"):
        world.found.figures |= {
            K: sent["request"] / M / world.n,
            BEFORE_AT_ONCE: (sent["request"] + sent["yes"] + sent["no"]) / world.n,
        }


def _contended(found: Findings) -> float:
    return 2 * M * found.figures[K] + M


_GIVING_BACK = Difference(
    "The formula leaves out that a loser must give back the votes that it did get. The excess is "
    "exactly those messages.",
    lambda found: _contended(found) + found.sent["at once"]["give_back"] / found.n,
)

ALGORITHM = Algorithm(
    "Majority voting",
    run,
    [
        Formula(ALONE, "2mk + m, with k = 1", lambda found: 3 * M),
        Formula(AT_ONCE, "2mk + m", _contended, _GIVING_BACK),
        Formula(BEFORE, "2mk, with k = 1", lambda found: 2 * M),
        Formula(BEFORE_AT_ONCE, "2mk", lambda found: 2 * M * found.figures[K]),
    ],
    {
        "crash": Fault("One voter dies."),
        "reset": Fault("One voter keeps restarting, and forgets its vote.", [EXCLUSION]),
    },
    lacks=[FAIRNESS],
)
