"""Give replicas updates to multicast, and compare what each delivers."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from bench.lab.algorithm import Fault, Formula
from bench.lab.findings import TRANSIT_MS, Conditions
from bench.lab.world import Peer, World

DELIVERY, CAUSAL, TOTAL = "delivery", "causal order", "total order"
CRASH = Fault("Node N, which is our primary, dies.")
LOSS = Fault("One message in ten is lost.", conditions=Conditions(loss=0.1))

AGREE = Formula("gap between balances", "0", lambda found: 0)
DISAGREE = (
    Formula("balance at node 1", "(1,000 + 100) · 1.01", lambda found: 1111),
    Formula("balance at node 2", "1,000 · 1.01 + 100", lambda found: 1110),
)

_UPDATES = 8
_QUIET_MS = 12
_PATIENCE_MS = 300_000  # The store waits twice as long after each loss of one command.


class Replica(Peer):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.delivered: list[str] = []

    def multicast(self, update: str) -> None:
        raise NotImplementedError

    def deliver(self, update: str) -> None:
        self.delivered.append(update)
        self.mark(update)


def trial(world: World, replicas: Sequence[Replica]) -> None:
    _two_at_once(world, replicas)
    _one_alone(world, replicas)
    _many(world, replicas)


def _two_at_once(world: World, replicas: Sequence[Replica]) -> None:
    with world.filming():
        replicas[0].multicast("+100")
        replicas[1].multicast("+1%")
        world.run_for(_QUIET_MS)
    balances = [_balance(replica.delivered) for replica in replicas]
    world.found.figures |= {
        "balance at node 1": balances[0],
        "balance at node 2": balances[1],
        "gap between balances": max(balances) - min(balances),
    }


def _balance(updates: list[str]) -> int:
    balance = 1000
    for update in updates:
        balance += 100 if update == "+100" else balance // 100
    return balance


def _one_alone(world: World, replicas: Sequence[Replica]) -> None:
    began_ms = world.now_ms
    with world.counting("alone") as sent:
        replicas[0].multicast("alone")
        world.run_until(lambda: all("alone" in each.delivered for each in replicas), _QUIET_MS)
        world.found.figures["ms until all have it"] = world.now_ms - began_ms
        world.run_for(_QUIET_MS / 2)
    world.found.figures["messages per update"] = sent.total()


def _many(world: World, replicas: Sequence[Replica]) -> None:
    causes: dict[str, list[str]] = {update: [] for update in ("+100", "+1%", "alone")}

    def say(replica: Replica, update: str) -> None:
        causes[update] = list(replica.delivered)
        replica.multicast(update)

    # Over a slow link, an update can arrive after another node's answer to it.
    world.network.transit_ms = lambda *link: TRANSIT_MS * (4 if link == (1, 3) else 1)
    world.spoil_network()
    if world.fault == "crash":
        replicas[-1].crash(silently=False)
    live = [replica for replica in replicas if replica.alive]
    for number in range(_UPDATES):
        sender = live[number % min(len(live), 3)]
        sender.after(world.random.uniform(0, 4), partial(say, sender, f"update {number}"))
    world.run_for(_QUIET_MS)
    world.run_until(lambda: all(len(each.delivered) >= len(causes) for each in live), _PATIENCE_MS)
    for replica in live:
        _check(replica, live[0], causes)


def _check(replica: Replica, first: Replica, causes: dict[str, list[str]]) -> None:
    check, node, mine = replica.world.found.check, f"node {replica.id}", replica.delivered
    check(DELIVERY, sorted(mine) == sorted(causes), f"{node} has {len(mine)} of {len(causes)}")
    for place, update in enumerate(mine):
        missing = [cause for cause in causes[update] if cause not in mine[:place]]
        check(CAUSAL, not missing, f"{node} took {update} without {', '.join(missing)}")
    for one, other in pairwise(update for update in first.delivered if update in mine):
        evidence = f"node {first.id} took {one} before {other}, and {node} after"
        check(TOTAL, mine.index(one) < mine.index(other), evidence)
