"""Take every lock at the start, and let each go as soon as it has served.

The store releases only what was not written, so nobody reads a write that may yet be undone. The
next holder of a released key can work at once, but commits after the reader has ended.

Promises: serializability with no abort, and less waiting than if the locks were held.
Assumes: the keys are known beforehand.
From: conservative two-phase locking; Bernstein, Hadzilacos and Goodman, 1987. This runs
`kvstore/transactions/locks.py`, as `lock` and `release` do.
"""

from bench.lab.algorithm import Algorithm
from bench.lab.concurrency import trial
from bench.lab.concurrency.client import Attempt
from bench.lab.world import World
from kvstore.transactions.calls import Mode


async def transact(attempt: Attempt) -> None:
    await attempt.begin_and_consult(Mode.TWO_PHASE, lock_all=True, release=True)
    await attempt.read()
    await attempt.write()
    await attempt.think_and_commit()


def run(world: World) -> None:
    trial.trial(world, transact)


ALGORITHM = Algorithm(
    "Up front, released early",
    run,
    [trial.ALL_END, trial.NO_ABORTS, trial.NO_DEADLOCKS],
    trial.FAULTS,
    shipped=True,
    drawn_fault="hot",
)
