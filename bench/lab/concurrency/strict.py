"""Lock each key when it is first touched, and hold every lock to the end.

Two readers of a key that both go on to write it wait for each other. The store finds each such
cycle as it forms, and aborts its youngest member.

Promises: serializability, with no abort but for a deadlock.
Assumes: nothing about the keys. A client that dies holds its locks until it times out.
From: Eswaran, Gray, Lorie and Traiger, 1976. This runs `kvstore/transactions/locks.py` and
`deadlocks.py`, as the mode `2pl` does.
"""

from bench.lab.algorithm import Algorithm
from bench.lab.concurrency import trial
from bench.lab.concurrency.client import Attempt
from bench.lab.world import World
from kvstore.transactions.calls import Mode


async def transact(attempt: Attempt) -> None:
    await attempt.begin_and_consult(Mode.TWO_PHASE)
    await attempt.read()
    await attempt.write()
    await attempt.think_and_commit()


def run(world: World) -> None:
    trial.trial(world, transact)


ALGORITHM = Algorithm(
    "Strict 2PL",
    run,
    [trial.ALL_END, trial.ONLY_DEADLOCKS],
    trial.FAULTS,
    shipped=True,
    drawn_fault="hot",
)
