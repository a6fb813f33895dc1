"""Lock each key when it is first touched. Once the last lock is taken, begin to let go.

Only the key that was just read can go early, and a writer of it still commits after the reader. So
there is less waiting than with strict locking, and about as many deadlocks.

Promises: serializability, with no abort but for a deadlock.
Assumes: a transaction knows when it has taken its last lock.
From: Eswaran, Gray, Lorie and Traiger, 1976. This runs `kvstore/transactions/locks.py`, as the mode
`2pl` with `release` does.
"""

from bench.lab.concurrency.client import Strategy
from bench.lab.concurrency.trial import ONLY_DEADLOCKS, algorithm, trial
from bench.lab.world import World
from kvstore.transactions.calls import Mode


def run(world: World) -> None:
    trial(world, Strategy(Mode.TWO_PHASE, release_after="write"))


ALGORITHM = algorithm("2PL with shrinking", run, ONLY_DEADLOCKS)
