"""Forward each update to a primary, which numbers it. It is delivered once a majority has it.

Updates that wait together share an entry and its messages, so a lone update is the dearest.

Promises: one total order, each update once, through lost messages and the loss of any minority.
Assumes: a majority is up and in touch.
From: the fixed sequencer, with the commit rule of Raft (Ongaro and Ousterhout, 2014). This runs
`cluster/total_order/`, which carries every write of a key.
"""

from bench.lab.algorithm import Algorithm, Difference, Drawn, Formula
from bench.lab.member import StoreMember, start
from bench.lab.ordering.trial import AGREE, CRASH, LOSS, Replica, trial
from bench.lab.world import World


class Sequenced(StoreMember, Replica):
    def multicast(self, update: str) -> None:
        self.send_ordered(update.encode())

    def on_ordered(self, payload: bytes) -> None:
        self.deliver(payload.decode())


def run(world: World) -> None:
    trial(world, start(world, Sequenced))


_NO_COMMITS = Difference(
    "The formula is one Forward, then an Append, an Ack and a Commit for each replica. With three "
    "nodes, a replica's copy and the primary's are a majority, so no Commit is sent: 5 in all.",
    lambda found: 1 + (2 if found.n == 3 else 3) * (found.n - 1),
)

ALGORITHM = Algorithm(
    "Our total order",
    run,
    [
        Formula("messages per update", "1 + 3(N-1)", lambda found: 3 * found.n - 2, _NO_COMMITS),
        AGREE,
    ],
    {"crash": CRASH, "loss": LOSS},
    shipped=True,
    drawn=Drawn(n=4),
)
