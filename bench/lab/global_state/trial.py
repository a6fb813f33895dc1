"""Move money about while node 1 audits it, and compare the audit with what there really is."""

from collections.abc import Collection, Sequence
from functools import partial

from bench.lab.algorithm import Fault, Formula
from bench.lab.findings import Conditions
from bench.lab.world import Peer, World

CONSERVED, MESSAGES, ERROR = "money is conserved", "messages for the audit", "error in the total"
EXACT = Formula(ERROR, "0", lambda found: 0)
REORDER = Fault(
    "For 10 ms, one message in ten is overtaken.",
    conditions=Conditions(overtaken=0.1, spell_ms=10),
)
OPENING = 1000
AUDIT_AT_MS = 3


class Branch(Peer):
    balance = OPENING

    def pay(self, node: int, amount: int) -> None:
        raise NotImplementedError

    async def audit(self) -> int:
        """All the money there is."""
        raise NotImplementedError


def trial(world: World, branches: Sequence[Branch], kinds: Collection[str]) -> None:
    """`kinds` are the messages that the audit itself sends."""
    random, found = world.random, world.found
    world.spoil_network()
    for _ in range(min(world.n + 1, 24)):
        payer = random.choice(branches)
        payment = partial(payer.pay, random.choice(payer.others), random.randint(1, 99))
        payer.after(random.uniform(0, 2 * AUDIT_AT_MS), payment)
    with world.filming(), world.counting("audit") as sent:
        world.run_for(AUDIT_AT_MS)
        total = world.wait(branches[0].process.spawn(branches[0].audit()))
        branches[0].mark(f"finds {total:,}")
    real = world.n * OPENING
    found.figures |= {MESSAGES: sum(sent[kind] for kind in kinds), ERROR: abs(total - real)}
    found.check(CONSERVED, total == real, f"the audit found {total:,} of {real:,}")
