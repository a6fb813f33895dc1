"""Read a snapshot and take no locks. At the commit, abort if anything that was read has changed.

Promises: serializability with no waiting. A client that dies holds up nobody.
Assumes: conflicts are rare, since a loser learns of it only when all its work is done.
From: Kung and Robinson, "On Optimistic Methods for Concurrency Control", 1981. This runs
`validate` in `kvstore/state/commits.py`, as the mode `optimistic` does.
"""

from bench.lab.concurrency.client import Strategy
from bench.lab.concurrency.trial import NO_DEADLOCKS, NO_WAITING, algorithm, trial
from bench.lab.world import World
from kvstore.transactions.calls import Mode


def run(world: World) -> None:
    trial(world, Strategy(Mode.OPTIMISTIC))


ALGORITHM = algorithm("Optimistic", run, NO_DEADLOCKS, NO_WAITING)
