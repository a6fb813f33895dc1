"""Lock each key when it is first touched, and hold every lock to the end.

Two readers of a key that both go on to write it wait for each other. The store finds each such
cycle as it forms, and aborts its youngest member.

Promises: serializability, with no abort but for a deadlock.
Assumes: nothing about the keys. A client that dies holds its locks until it times out.
From: Eswaran, Gray, Lorie and Traiger, 1976. This runs `kvstore/transactions/locks.py` and
`deadlocks.py`, as the mode `2pl` does.
"""

from bench.lab.concurrency.client import Strategy
from bench.lab.concurrency.trial import ONLY_DEADLOCKS, algorithm, trial
from bench.lab.world import World
from kvstore.transactions.calls import Mode


def run(world: World) -> None:
    trial(world, Strategy(Mode.TWO_PHASE))


ALGORITHM = algorithm("Strict 2PL", run, ONLY_DEADLOCKS)
