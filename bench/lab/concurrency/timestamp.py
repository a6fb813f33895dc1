"""A timestamp at the start fixes the order. Whoever reaches a key after a younger one aborts.

Promises: serializability. Conflicts end early, and only the younger waits for the older.
Assumes: aborts are cheap. A slow transaction loses to every quick one.
From: Bernstein and Goodman, "Concurrency Control in Distributed Database Systems", 1981. This runs
`kvstore/transactions/stamps.py`, as the mode `timestamp` does.
"""

from bench.lab.algorithm import Algorithm
from bench.lab.concurrency import trial
from bench.lab.concurrency.client import Attempt
from bench.lab.world import World
from kvstore.transactions.calls import Mode


async def transact(attempt: Attempt) -> None:
    await attempt.begin_and_consult(Mode.TIMESTAMP)
    await attempt.read()
    await attempt.write()
    await attempt.think_and_commit()


def run(world: World) -> None:
    trial.trial(world, transact)


ALGORITHM = Algorithm(
    "Timestamp ordering",
    run,
    [trial.ALL_END, trial.NO_DEADLOCKS],
    trial.FAULTS,
    shipped=True,
    drawn_fault="hot",
)
