"""Read a snapshot and take no locks. At the commit, abort if anything that was read has changed.

Promises: serializability with no waiting. A client that dies holds up nobody.
Assumes: conflicts are rare, since a loser learns of it only when all its work is done.
From: Kung and Robinson, "On Optimistic Methods for Concurrency Control", 1981. This runs
`validate` in `kvstore/state/commits.py`, as the mode `optimistic` does.
"""

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.concurrency import trial
from bench.lab.concurrency.client import Attempt
from bench.lab.world import World
from kvstore.transactions.calls import Mode


async def transact(attempt: Attempt) -> None:
    await attempt.begin_and_consult(Mode.OPTIMISTIC)
    await attempt.read()
    await attempt.write()
    await attempt.think_and_commit()


def run(world: World) -> None:
    trial.trial(world, transact)


ALGORITHM = Algorithm(
    "Optimistic",
    run,
    [trial.ALL_END, trial.NO_DEADLOCKS, Formula(trial.WAITING, "0", lambda found: 0)],
    trial.FAULTS,
    shipped=True,
    drawn_fault="hot",
)
