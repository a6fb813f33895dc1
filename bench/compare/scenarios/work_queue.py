"""The work queue of docs/recipes.md, which must not slow down as jobs pass through it."""

from contextlib import ExitStack
from functools import partial

from bench.compare.drivers.closed_loop import repeat
from bench.compare.drivers.workloads import fill
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, await_quiet, cpu_us
from bench.compare.setups import Settings, numbered
from bench.compare.systems.base import System, urls
from kvstore import Client, Transaction


def time_kept(*, passed: int, workers: int) -> Measure:
    """The time for a job after many have passed, as a percentage of that in a new queue."""

    def measure(system: System, settings: Settings) -> Sample:
        prefix, count = f"queue/{workers}/{settings.round}/", settings.scaled(passed)
        new = _job_ms(system, f"new-{prefix}", workers, settings.seconds)
        fill(system, numbered(f"{prefix}{0:016}-", count))  # They sort before the appended keys.
        system.delete_all(prefix, count).send(urls(system)[0])
        await_quiet(system)
        old = _job_ms(system, prefix, workers, settings.seconds)
        remark = f"{old.figure:.2f} ms a job, {new.figure:.2f} in a new queue"
        return Sample(100 * old.figure / new.figure, old.cpu_us_per_operation, remark)

    return measure


def _job_ms(system: System, prefix: str, workers: int, seconds: float) -> Sample:
    def take(tx: Transaction) -> bool:
        for entry in tx.list(prefix, limit=1, for_update=True):
            tx.delete(entry.key)
            return True
        return False

    def pass_job(db: Client) -> None:
        db.append(prefix, "job")
        if not db.transact(take):
            raise BenchError("a queue with a job in it seemed empty")

    with ExitStack() as stack:
        clients = [stack.enter_context(Client(urls(system))) for _ in range(workers)]
        for db in clients:
            pass_job(db)  # It connects before the clock starts.
        cpu_us_before = cpu_us(system)
        totals = repeat([partial(pass_job, db) for db in clients], seconds)
        cost_us = cpu_us(system) - cpu_us_before
    return Sample(1000 * totals.seconds / totals.steps, cost_us / totals.steps)
