"""Agree on a Lamport time T. Each node reports its state just before its clock passes T.

A receipt is always later than its sending, so the cut is consistent. A message stamped up to T that
arrives after the report was in flight, and is passed on to the auditor. Reports say how many
messages were sent and received, so the auditor knows how many of those, F, to wait for.

Promises: a consistent cut, even if channels reorder, with no markers.
Assumes: all know T beforehand, every clock gets there, and every message carries its time.
From: Lamport's clocks, 1978, with the counting of Mattern, 1993.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.global_state.trial import EXACT, MESSAGES, REORDER, Branch, trial
from bench.lab.world import World

T = 5
AUDITOR = 1


class Clocked(Branch):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.clock = 0
        self.surplus = 0  # Payments sent, less those received.
        self.reports = self.total = self.in_flight = 0  # The auditor's.
        self.pace_ms = world.random.uniform(0.2, 2)  # So some clocks are far ahead of others.
        self.after(self.pace_ms, self.work)

    def work(self) -> None:
        """Local events, which take even an idle node past T."""
        self.tick()
        if self.clock <= T:
            self.after(self.pace_ms, self.work)

    def tick(self, heard: int = 0) -> None:
        before, self.clock = self.clock, max(self.clock, heard) + 1
        if before <= T < self.clock:
            self.mark(f"has {self.balance:,}")
            self.send(AUDITOR, "report", self.balance, self.surplus)

    def pay(self, node: int, amount: int) -> None:
        self.tick()
        self.balance -= amount
        self.surplus += 1
        self.send(node, "money", amount, self.clock)

    def on_money(self, sender: int, amount: int, time: int) -> None:
        self.tick(time)
        self.balance += amount
        self.surplus -= 1
        if time <= T < self.clock:
            self.send(AUDITOR, "in_flight", amount)

    def on_report(self, sender: int, balance: int, surplus: int) -> None:
        self.reports += 1
        self.total += balance
        self.in_flight += surplus

    def on_in_flight(self, sender: int, amount: int) -> None:
        self.total += amount
        self.in_flight -= 1

    async def audit(self) -> int:
        await self.world.scheduler.when(lambda: self.reports == self.world.n and not self.in_flight)
        return self.total


def run(world: World) -> None:
    trial(world, [Clocked(world, node) for node in world.ids], kinds=["report", "in_flight"])
    world.found.figures["F"] = world.found.sent["audit"]["in_flight"]


ALGORITHM = Algorithm(
    "Cut at a Lamport time",
    run,
    [Formula(MESSAGES, "(N-1) + F", lambda found: found.n - 1 + found.figures["F"]), EXACT],
    {"reorder": REORDER},
)
