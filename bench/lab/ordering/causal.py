"""Stamp each update with a vector clock, and hold it back until its causes have been delivered.

Promises: no update is delivered before one that its sender had seen. It needs no primary and no
majority. Updates made at once have no such tie, so the two balances still differ.
Assumes: little. Whoever has a message that another lacks relays it.
From: Birman, Schiper and Stephenson, 1991. This runs `cluster/causal/`, which carries sessions.
"""

from bench.lab.algorithm import Algorithm, Difference, Formula
from bench.lab.member import StoreMember, start
from bench.lab.ordering.trial import CRASH, DISAGREE, LOSS, TOTAL, Replica, trial
from bench.lab.world import World
from kvstore_cluster.messages import Stamped


class Causal(StoreMember, Replica):
    def multicast(self, update: str) -> None:
        self.send_causal(update.encode())

    def on_causal(self, message: Stamped) -> None:
        self.deliver(message.payload.decode())


def run(world: World) -> None:
    trial(world, start(world, Causal))


_RECEIPTS = Difference(
    "The paper takes a network that loses nothing. Ours does not, so each receiver answers with "
    "its vector, which also tells the sender how many copies exist. That makes 2(N-1).",
    lambda found: 2 * (found.n - 1),
)

ALGORITHM = Algorithm(
    "Causal multicast",
    run,
    [Formula("messages per update", "N-1", lambda found: found.n - 1, _RECEIPTS), *DISAGREE],
    {"crash": CRASH, "loss": LOSS},
    lacks=[TOTAL],
    shipped=True,
)
