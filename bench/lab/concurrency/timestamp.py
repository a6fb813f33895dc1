"""A timestamp at the start fixes the order. Whoever reaches a key after a younger one aborts.

Promises: serializability. Conflicts end early, and only the younger waits for the older.
Assumes: aborts are cheap. A slow transaction loses to every quick one.
From: Bernstein and Goodman, "Concurrency Control in Distributed Database Systems", 1981. This runs
`kvstore/transactions/timestamp_cache.py`, as the mode `timestamp` does.
"""

from bench.lab.concurrency.client import Strategy
from bench.lab.concurrency.trial import NO_DEADLOCKS, algorithm, trial
from bench.lab.world import World
from kvstore.transactions.calls import Mode


def run(world: World) -> None:
    trial(world, Strategy(Mode.TIMESTAMP))


ALGORITHM = algorithm("Timestamp ordering", run, NO_DEADLOCKS)
