"""Ask everyone for their balance, and add up the answers.

Promises: nothing. Money in flight is missed, and money that moves from a node that has answered to
one that has not is counted twice.
Assumes: nothing moves meanwhile.
From: every dashboard that sums a gauge over servers.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.global_state.trial import CONSERVED, MESSAGES, REORDER, Branch, trial
from bench.lab.world import World


class Polled(Branch):
    def pay(self, node: int, amount: int) -> None:
        self.balance -= amount
        self.send(node, "money", amount)

    def on_money(self, sender: int, amount: int) -> None:
        self.balance += amount

    async def audit(self) -> int:
        self.answers: list[int] = []
        self.send_all(self.world.ids, "ask")
        await self.world.scheduler.when(lambda: len(self.answers) == self.world.n)
        return sum(self.answers)

    def on_ask(self, sender: int) -> None:
        self.mark(f"has {self.balance:,}")
        self.send(sender, "answer", self.balance)

    def on_answer(self, sender: int, balance: int) -> None:
        self.answers.append(balance)


def run(world: World) -> None:
    trial(world, [Polled(world, node) for node in world.ids], kinds=["ask", "answer"])


ALGORITHM = Algorithm(
    "Naive cut",
    run,
    [Formula(MESSAGES, "2(N-1)", lambda found: 2 * (found.n - 1))],
    {"reorder": REORDER},
    lacks=[CONSERVED],
)
