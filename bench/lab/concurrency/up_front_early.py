"""Take every lock at the start, and let each go as soon as it has served.

The store releases only what was not written, so nobody reads a write that may yet be undone. The
next holder of a released key can work at once, but commits after the reader has ended.

Promises: serializability with no abort, and less waiting than if the locks were held.
Assumes: the keys are known beforehand.
From: conservative two-phase locking; Bernstein, Hadzilacos and Goodman, 1987. This runs
`kvstore/transactions/locks.py`, as `lock` and `release` do.
"""

from bench.lab.concurrency.client import Strategy
from bench.lab.concurrency.trial import NO_ABORTS, NO_DEADLOCKS, algorithm, trial
from bench.lab.world import World
from kvstore.transactions.calls import Mode


def run(world: World) -> None:
    trial(world, Strategy(Mode.TWO_PHASE, lock_all=True, release_after="begin"))


ALGORITHM = algorithm("Up front, released early", run, NO_ABORTS, NO_DEADLOCKS)
