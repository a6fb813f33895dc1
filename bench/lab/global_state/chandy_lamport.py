"""Record your state and send a marker on every channel. Then record each until its marker comes.

Payments travel by the store's causal multicast, in Gossip messages, as session writes do.

Promises: a consistent cut with what was in flight across it, while everything carries on.
Assumes: channels keep order. Ours number their messages, and a cut that meets a gap starts again.
So a large cluster whose network never stopped reordering would never finish one.
From: Chandy and Lamport, 1985. This runs `cluster/snapshot.py`, which takes backups.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.global_state.addressed import Addressed
from bench.lab.global_state.trial import EXACT, MESSAGES, REORDER, Branch, trial
from bench.lab.member import start
from bench.lab.world import World


class Marked(Addressed, Branch):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.record_with(self.state)

    def state(self) -> int:
        self.mark(f"has {self.balance:,}")
        return self.balance

    def pay(self, node: int, amount: int) -> None:
        self.balance -= amount
        self.post(node, amount)

    def on_post(self, number: int) -> None:
        self.balance += number

    async def audit(self) -> int:
        balances, in_flight = await self.cut()
        return sum(balances) + sum(in_flight)


def run(world: World) -> None:
    trial(world, start(world, Marked), kinds=["Marker", "Report"])
    world.found.figures["markers"] = world.found.sent["audit"]["Marker"]


ALGORITHM = Algorithm(
    "Chandy-Lamport",
    run,
    [
        Formula("markers", "N(N-1)", lambda found: found.n * (found.n - 1)),
        Formula(MESSAGES, "markers + (N-1) reports", lambda found: found.n**2 - 1),
        EXACT,
    ],
    {"reorder": REORDER},
    shipped=True,
)
