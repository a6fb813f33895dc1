"""One round: a fresh cluster, the workloads among the faults, and then every check."""

import asyncio
import shutil
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from random import Random

from kvstore.testing import ClusterError
from tests.faults import kinds, workloads
from tests.faults.history import History
from tests.faults.nemesis import Nemesis
from tests.faults.operator import PATIENCE_S
from tests.faults.report import RoundLog
from tests.faults.roles import check_roles
from tests.faults.stage import Failure, Stage


@dataclass(frozen=True)
class Plan:
    seed: int
    nodes: int
    seconds: float
    workloads: tuple[str, ...] = tuple(workloads.ALL)
    faults: tuple[str, ...] = tuple(kinds.ALL)
    plant: str | None = None
    limit_s: float = 2  # To serve again after a heal.


def run_round(plan, folder):
    """Returns its `RoundLog`. The folder is left only if the round failed."""
    folder.mkdir(parents=True)
    log, history = RoundLog(f"seed {plan.seed}, {plan.nodes} nodes", plan.limit_s), History()
    with closing(Stage(plan.nodes, folder, plan.plant)) as stage:
        loads = [
            workloads.ALL[name](history, stage.urls, Random(f"{plan.seed} {name}"))
            for name in plan.workloads
        ]
        finished = []  # Without its final reads, a workload cannot be judged.
        with _reporting(log):
            _play(plan, stage, history, loads, log)
            finished = loads
    for load in finished:
        with _reporting(log):
            log.violations += load.check()
    with _reporting(log):
        check_roles(stage.traces(), log)
    _check_logs(stage, log)
    log.operations.update((it.workload, it.outcome) for it in history if it.workload != "faults")
    if log.violations:
        history.write(folder / "history.jsonl")
        (folder / "timeline.txt").write_text(log.timeline())
    else:
        shutil.rmtree(folder)
    return log


@contextmanager
def _reporting(log):
    """Whatever goes wrong, the evidence is kept."""
    try:
        yield
    except (Failure, ClusterError) as failure:
        log.fail(str(failure))
    except Exception:
        log.fail(f"the run itself broke: {traceback.format_exc()}")


def _play(plan, stage, history, loads, log):
    with closing(Nemesis(stage, history, log, Random(plan.seed), plan.faults)) as nemesis:
        nemesis.operator.await_whole()
        with closing(_Clients(loads)) as clients:
            end = time.monotonic() + plan.seconds
            nemesis.run_bout()
            while time.monotonic() < end and not clients.have_ended():
                nemesis.run_bout()
            log.note("final reads")
            clients.finish()
        stage.check_alive()


class _Clients:
    """The workloads, in an event loop of their own, since the nemesis blocks."""

    def __init__(self, loads):
        self._ready = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._ended = self._thread.submit(asyncio.run, self._run(loads))
        self._ready.wait()

    def have_ended(self):
        return self._ended.done()

    def finish(self):
        if not self.have_ended():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._ended.result(2 * PATIENCE_S)

    def close(self):
        if not self.have_ended():
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.shutdown()

    async def _run(self, loads):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        self._stop = asyncio.Event()
        try:
            async with asyncio.timeout(PATIENCE_S):
                await asyncio.gather(*(load.setup() for load in loads))
        finally:
            self._ready.set()
        async with asyncio.TaskGroup() as group:  # If cancelled, it lets each close its clients.
            for load in loads:
                group.create_task(load.run(self._stop))
        await asyncio.gather(*(load.finish() for load in loads))


def _check_logs(stage, log):
    for node in stage.everyone:
        if "Traceback" in (stage.folder / f"node{node}.log").read_text():
            log.fail(f"node{node}.log has a traceback")
