"""Send each update to everyone, and apply it on arrival.

Promises: every replica gets every update, once. Nothing about the order.
Assumes: no message is lost.
From: nobody. It is what replication does until someone thinks about order.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.ordering.trial import CAUSAL, CRASH, DELIVERY, DISAGREE, LOSS, TOTAL, Replica, trial
from bench.lab.world import World


class Unordered(Replica):
    def multicast(self, update: str) -> None:
        self.deliver(update)
        self.send_all(self.others, "update", update)

    def on_update(self, sender: int, update: str) -> None:
        self.deliver(update)


def run(world: World) -> None:
    trial(world, [Unordered(world, node) for node in world.ids])


ALGORITHM = Algorithm(
    "No order",
    run,
    [Formula("messages per update", "N-1", lambda found: found.n - 1), *DISAGREE],
    {"crash": CRASH, "loss": LOSS._replace(breaks=[DELIVERY])},
    lacks=[CAUSAL, TOTAL],
)
