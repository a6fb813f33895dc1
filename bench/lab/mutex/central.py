"""Ask one coordinator, which keeps a queue and grants the section to its head.

Promises: exclusion, in order of arrival, for three messages however many nodes there are.
Assumes: the coordinator never dies and never forgets. A node cannot tell a long queue from a dead
coordinator, since both are silence.
From: folklore. The queue is `kvstore/state/locks.py`, here on one node. The store runs it on every
replica, behind its total order, so that it neither dies nor forgets; each step costs an update.
"""

from bench.lab.algorithm import Algorithm, Fault, Formula
from bench.lab.mutex.trial import ALONE, AT_ONCE, BEFORE, EXCLUSION, PROGRESS, Contender, trial
from bench.lab.no_rows import NoRows
from bench.lab.world import Peer, World
from kvstore.api.operations import Acquire
from kvstore.state.leases import Counters, Leases
from kvstore.state.locks import Claim, Locks
from kvstore.storage.tables import Tables

COORDINATOR = 0
LOCK = b"section"


class Coordinator(Peer):
    """The lock table's time stands at 0, so no lease ends and no waiter gives up."""

    def __init__(self, world: World) -> None:
        super().__init__(world, COORDINATOR, "coordinator")
        self.fences = Counters()
        self.forget()

    def forget(self) -> None:
        tables = Tables(NoRows())
        self.locks = Locks(tables, Leases(tables, self.fences, {}), {})

    def on_request(self, sender: int) -> None:
        acquire = Acquire(LOCK, lease=0, ttl_ms=1, wait_ms=1, holder=str(sender))
        self.grant_if_held(self.locks.acquire(acquire, time_ms=0))

    def on_release(self, sender: int, fence: int) -> None:
        if self.locks.drop(LOCK, fence):
            list(self.locks.pass_on(LOCK, time_ms=0))
            self.grant_if_held(next(self.locks.claims(LOCK), None))

    def grant_if_held(self, claim: Claim | None) -> None:
        if claim and self.locks.is_held(LOCK, claim.fence):
            self.send(int(claim.holder), "grant", claim.fence)


class Client(Contender):
    fence = 0

    def request(self) -> None:
        self.send(COORDINATOR, "request")

    def on_grant(self, sender: int, fence: int) -> None:
        self.fence = fence
        self.enter()

    def release(self) -> None:
        self.send(COORDINATOR, "release", self.fence)


def run(world: World) -> None:
    coordinator = Coordinator(world)
    clients = [Client(world, node) for node in world.ids]
    trial(world, clients, victim=coordinator, forget=coordinator.forget)


ALGORITHM = Algorithm(
    "Central coordinator",
    run,
    [
        Formula(ALONE, "3", lambda found: 3),
        Formula(AT_ONCE, "3", lambda found: 3),
        Formula(BEFORE, "2", lambda found: 2),
    ],
    {
        "crash": Fault("The coordinator dies.", [PROGRESS]),
        "reset": Fault("The coordinator keeps forgetting its queue.", [EXCLUSION, PROGRESS]),
    },
    shipped=True,
)
