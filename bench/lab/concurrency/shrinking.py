"""Lock each key when it is first touched. Once the last lock is taken, begin to let go.

Only the key that was just read can go early, and a writer of it still commits after the reader. So
there is less waiting than with strict locking, and about as many deadlocks.

Promises: serializability, with no abort but for a deadlock.
Assumes: a transaction knows when it has taken its last lock.
From: Eswaran, Gray, Lorie and Traiger, 1976. This runs `kvstore/transactions/locks.py`, as the mode
`2pl` with `release` does.
"""

from bench.lab.algorithm import Algorithm
from bench.lab.concurrency import trial
from bench.lab.concurrency.client import Attempt
from bench.lab.world import World
from kvstore.transactions.calls import Mode


async def transact(attempt: Attempt) -> None:
    await attempt.begin_and_consult(Mode.TWO_PHASE)
    await attempt.read()
    await attempt.write(release=True)
    await attempt.think_and_commit()


def run(world: World) -> None:
    trial.trial(world, transact)


ALGORITHM = Algorithm(
    "2PL with shrinking",
    run,
    [trial.ALL_END, trial.ONLY_DEADLOCKS],
    trial.FAULTS,
    shipped=True,
    drawn_fault="hot",
)
