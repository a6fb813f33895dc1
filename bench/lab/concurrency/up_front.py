"""Take every lock at the start, all or none, and hold them to the end.

Promises: serializability with no deadlock and no abort, since whoever waits holds nothing.
Assumes: the keys are known beforehand. Locks are held for longer than they are needed.
From: conservative two-phase locking; Bernstein, Hadzilacos and Goodman, 1987. This runs
`kvstore/transactions/locks.py`, as a begin with `lock` does.
"""

from bench.lab.concurrency.client import Strategy
from bench.lab.concurrency.trial import NO_ABORTS, NO_DEADLOCKS, algorithm, trial
from bench.lab.world import World
from kvstore.transactions.calls import Mode


def run(world: World) -> None:
    trial(world, Strategy(Mode.TWO_PHASE, lock_all=True))


ALGORITHM = algorithm("All locks up front", run, NO_ABORTS, NO_DEADLOCKS)
