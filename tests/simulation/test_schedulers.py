"""With no faults the lock table does the work: validation never has to save a locking mode."""

import pytest

from kvstore.transactions.locks import LockTable
from kvstore_cluster.timers import Timers
from tests.simulation.client import Client
from tests.simulation.referee import Violation, require
from tests.simulation.scripting import LOCKING, MODES
from tests.simulation.story import cluster
from tests.simulation.workloads.interactive import Interactive


def run_calmly(seed):
    sim, *_, primary = cluster(seed=seed, timers=Timers(timeout_ms=2000))
    workload = Interactive(sim.random)

    async def work(client):
        for _ in range(25):
            await workload.step(client)

    for task in [sim.spawn(work(Client(sim, f"client{n}"))) for n in range(8)]:
        sim.wait(task)
    sim.wait(sim.spawn(workload.check(Client(sim, "checker"))))
    for mode, why in workload.aborts:
        require(mode not in LOCKING or "after it was read" not in why, "scheduling", why)
        require("time" not in why and "idle" not in why, "no lost wake-up", why)
    admission = primary.member.leading.sequencer._admission
    assert (admission.is_checking, admission.held_bytes) == (False, 0)
    return workload


@pytest.mark.parametrize("seed", range(10))
def test_validation_never_rejects_a_2pl_or_timestamp_commit(seed):
    workload = run_calmly(seed)
    assert all(workload.commits[mode] > 10 for mode in MODES)
    assert len(workload.aborts) > 10


def forget_sequenced_writes(plant):
    plant(LockTable, "sequenced", lambda *_: None)
    plant(LockTable, "applied", lambda *_: None)


def let_commits_pass_earlier_readers(plant):
    plant(LockTable, "let_pass", LockTable.release)


def skip_validation(plant):
    plant("kvstore.state.commits.validate", lambda *_: iter(()))


def never_look_for_deadlocks(plant):
    plant("kvstore.transactions.deadlocks.find_cycle", lambda *_: {})


BUGS = {
    forget_sequenced_writes: "scheduling",
    let_commits_pass_earlier_readers: "scheduling",
    skip_validation: "serializability",
    never_look_for_deadlocks: "no lost wake-up",
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(Violation, match=f"^{BUGS[bug]}:"):
        for seed in range(20):
            run_calmly(seed)
