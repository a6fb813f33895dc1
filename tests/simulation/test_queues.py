"""Queues on a cluster: waiting, failovers and upgrades, and bugs that the workload must catch."""

import pytest

from kvstore.api.operations import Ack, Command, Enqueue, Extend, Take, Txn, ValueType
from kvstore.state import queues
from kvstore_cluster.waiting import Failure
from tests.simulation import run
from tests.simulation.referee import Violation
from tests.simulation.story import FORGETFUL, cluster, old_cluster, said, upgrade
from tests.simulation.workloads.queues import Queues

Q = b"q"
TAKE = Take(Q, 30_000)


def send_enqueue(node, count=1, delay_ms=0):
    return node.write(Command(Txn([], [Enqueue(Q, b"job", ValueType.TEXT, 5, delay_ms)] * count)))


def commands(sim):
    return sum(len(it.payloads) for entry in sim.referee.entries.values() for it in entry.batches)


def test_waiting_costs_no_command_and_a_job_wakes_one_take_on_each_node():
    sim, *nodes = cluster()
    before = commands(sim)
    takes = [node.take(TAKE, wait_ms=60_000) for node in nodes * 70]
    sim.run_for(3000)
    assert commands(sim) == before
    sim.wait(send_enqueue(nodes[0]))
    sim.run_for(100)
    assert sum(it.done for it in takes) == 1 and commands(sim) <= before + 1 + len(nodes)
    sim.wait(send_enqueue(nodes[0], count=209, delay_ms=200))
    sim.run_for(500)
    assert all(it.done for it in takes)
    assert len({sim.wait(it).jobs[0][0].job for it in takes}) == 210


def test_a_take_waits_through_a_failover_but_not_on_a_node_that_is_cut_off():
    sim, one, two, three = cluster()
    waiting = one.take(TAKE, wait_ms=60_000)
    sim.run_for(100)
    three.kill()
    sim.run_for(6000)
    sim.wait(send_enqueue(two))
    assert sim.wait(waiting).jobs
    waiting = one.take(TAKE, wait_ms=60_000)
    sim.run_for(100)
    two.kill()
    sim.run_for(9000)
    assert waiting.done and sim.wait(waiting) is Failure.UNAVAILABLE


def test_a_worker_keeps_its_job_while_there_is_no_primary_to_extend_it():
    sim, one, two, three = cluster()
    sim.wait(send_enqueue(one))
    [(job, _)] = sim.wait(one.take(Take(Q, 100))).jobs
    three.kill()
    assert not sim.wait(two.take(TAKE, wait_ms=1500)).jobs
    [(again, _)] = sim.wait(two.take(TAKE, wait_ms=9000)).jobs
    assert again.attempt == 2
    assert sim.wait(one.write(Command(Ack(Q, job.job, job.receipt)))).status == 412


def test_a_job_is_put_back_if_the_client_goes_while_it_is_being_taken():
    sim, one, *_ = cluster()
    sim.wait(send_enqueue(one))
    gone = one.take(TAKE, is_cancelled=lambda: one.node.state.jobs.counters.taken)
    assert sim.wait(gone) is Failure.UNAVAILABLE
    assert sim.wait(one.take(TAKE)).jobs[0][0].attempt == 1


def test_queues_wait_for_the_upgrade_and_then_travel_with_the_state():
    sim, one, two, three = old_cluster(storage=FORGETFUL)
    upgrade(one, three)
    assert sim.wait(send_enqueue(one)) is sim.wait(one.take(TAKE)) is Failure.UNAVAILABLE
    upgrade(two)
    for _ in range(20):
        assert sim.wait(send_enqueue(three)).status == 200
        sim.run_for(20)
    one.wipe()
    sim.start().settle()
    assert said(one, "copied the state")
    assert len(sim.wait(one.take(Take(Q, 1000, 100))).jobs) == 20


def acknowledge_without_removing_the_job(plant):
    store = queues.Queues.store

    def keep(self, operation):
        if isinstance(operation, Ack) and self._jobs.get(operation.job).attempts == 1:
            operation = Extend(operation.queue, operation.job, operation.receipt, 1)
        store(self, operation)

    plant(queues.Queues, "store", keep)


def drop_a_job_after_its_last_attempt(plant):
    def drop(self, job, queue):
        self._lift(job, queue, is_end=True)
        self._jobs.delete(job.id)

    plant(queues.Queues, "_move_to_dead_letters", drop)


BUGS = {
    acknowledge_without_removing_the_job: "one ack",
    drop_a_job_after_its_last_attempt: "no lost job",
}


@pytest.fixture
def only_queues(monkeypatch):
    monkeypatch.setattr(run, "_choose_workloads", lambda random: [Queues(random)])


@pytest.mark.parametrize("seed", range(4))
def test_no_job_is_lost_or_acknowledged_twice(seed, only_queues):
    run.run_seed(seed)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, only_queues, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(Violation, match=f"^{BUGS[bug]}:"):
        for seed in range(20):
            run.run_seed(seed)
