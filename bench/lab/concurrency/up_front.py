"""Take every lock at the start, all or none, and hold them to the end.

Promises: serializability with no deadlock and no abort, since whoever waits holds nothing.
Assumes: the keys are known beforehand. Locks are held for longer than they are needed.
From: conservative two-phase locking; Bernstein, Hadzilacos and Goodman, 1987. This runs
`kvstore/transactions/locks.py`, as a begin with `lock` does.
"""

from bench.lab.algorithm import Algorithm
from bench.lab.concurrency import trial
from bench.lab.concurrency.client import Attempt
from bench.lab.world import World
from kvstore.transactions.calls import Mode


async def transact(attempt: Attempt) -> None:
    await attempt.begin_and_consult(Mode.TWO_PHASE, lock_all=True)
    await attempt.read()
    await attempt.write()
    await attempt.think_and_commit()


def run(world: World) -> None:
    trial.trial(world, transact)


ALGORITHM = Algorithm(
    "All locks up front",
    run,
    [trial.ALL_END, trial.NO_ABORTS, trial.NO_DEADLOCKS],
    trial.FAULTS,
    shipped=True,
    drawn_fault="hot",
)
