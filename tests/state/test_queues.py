"""Queues in the state machine: their rules, and their place in the history."""

from random import Random

import orjson
import pytest

from kvstore.api.operations import (
    Ack,
    Batch,
    Command,
    Delete,
    Enqueue,
    Extend,
    GiveBack,
    List,
    Put,
    Retry,
    Take,
    Txn,
    ValueType,
)
from kvstore.backup.new_cluster import rewind, start_new_cluster
from kvstore.state.lease_commands import Expire
from kvstore.state.machine import Machine, Trim
from kvstore.state.steps import finish
from tests.state.rig import EVERYTHING, LmdbDisk, Rig

Q, DEAD = b"q", b"q/dead"
TABLES = "jobs", "job_lines", "job_timers", "queues", "history"


def enqueue(value, delay_ms=0, attempts_max=10):
    return Enqueue(Q, value, ValueType.TEXT, attempts_max, delay_ms)


def run(rig, *operations):
    return rig.apply(Command(Txn([], list(operations))))


def take(rig, queue=Q, limit=1, key=b"", visibility_ms=100):
    return rig.apply(Command(Take(queue, visibility_ms, limit), key)).result.jobs


def drain(rig, queue=Q):
    """The value and attempt of each job that is ready."""
    return [(rig.machine.keys.record(it.job).value, it.attempt) for it in take(rig, queue, 100)]


def depth(rig, queue=Q):
    found = rig.machine.jobs.queue(queue)
    return found.ready, found.delayed, found.taken


def wait(rig, ms):
    rig.time_ms += ms
    rig.apply(Expire(0))


def test_jobs_come_in_the_order_that_they_fell_due_and_never_early():
    run(rig := Rig(), enqueue(b"late", 50), enqueue(b"soon", 20), enqueue(b"now"))
    wait(rig, 20)
    assert depth(rig) == (1, 2, 0)
    rig.time_ms += 1
    run(rig, enqueue(b"after soon"))
    rig.time_ms += 30
    assert [value for value, _ in drain(rig)] == [b"now", b"soon", b"after soon", b"late"]


def test_no_job_overtakes_those_that_one_entry_had_no_time_to_line_up(monkeypatch):
    monkeypatch.setattr("kvstore.state.queues._TIMERS_MAX", 2)
    run(rig := Rig(), enqueue(b"retried"), *(enqueue(b"%d" % n, 50) for n in range(5)))
    [job] = take(rig, visibility_ms=1000)
    rig.time_ms += 60
    elsewhere = Enqueue(b"other", b"", ValueType.TEXT, 1)
    run(rig, enqueue(b"new"), Retry(Q, job.job, job.receipt), elsewhere)
    assert rig.machine.jobs.queue(b"other").ready == 1  # A queue with no timers does not wait.
    for _ in range(3):
        wait(rig, 0)
    values = [value for value, _ in drain(rig)]
    assert values[:5] == [b"0", b"1", b"2", b"3", b"4"] and len(values) == 7


def test_a_receipt_holds_until_the_job_is_taken_again():
    run(rig := Rig(), enqueue(b"a"), enqueue(b"b"))
    a, b = take(rig, limit=2)
    wait(rig, 100)
    assert depth(rig) == (0, 0, 2)
    wait(rig, 1)
    assert run(rig, Ack(Q, a.job, a.receipt)).status == 200
    [again] = take(rig, limit=2)
    assert (again.job, again.attempt) == (b.job, 2)
    stale = Q, b.job, b.receipt
    for refused in Ack(*stale), Retry(*stale), Extend(*stale, 5), Ack(b"x", b.job, again.receipt):
        assert run(rig, refused).status == 412


def test_a_transaction_that_fails_changes_no_job_and_no_key():
    run(rig := Rig(), enqueue(b"a"))
    [a], before = take(rig), (rig.machine.revision, rig.machine.digest)
    ack = Ack(Q, a.job, a.receipt)
    assert run(rig, Put(b"k", b"v", ValueType.TEXT), enqueue(b"b"), ack, ack).status == 412
    assert (rig.machine.revision, rig.machine.digest) == before and depth(rig) == (0, 0, 1)
    assert run(rig, ack).revision == before[0] + 1


def test_extend_and_retry_set_when_a_job_comes_back():
    run(rig := Rig(), enqueue(b"a"))
    [a] = take(rig)
    run(rig, Extend(Q, a.job, a.receipt, 500))
    wait(rig, 500)
    assert not take(rig)
    run(rig, Retry(Q, a.job, a.receipt, 70))
    wait(rig, 70)
    assert depth(rig) == (0, 1, 0) and run(rig, Ack(Q, a.job, a.receipt)).status == 412
    wait(rig, 1)
    assert drain(rig) == [(b"a", 2)]


def test_a_job_becomes_a_dead_letter_after_its_last_attempt_and_stays_one():
    run(rig := Rig(), enqueue(b"retried", attempts_max=1), enqueue(b"dropped", attempts_max=1))
    wait(rig, 2000)  # Past the first epoch's grace.
    retried, dropped = take(rig, limit=2)
    run(rig, Retry(Q, retried.job, retried.receipt, 9999))
    wait(rig, 101)
    assert depth(rig) == (0, 0, 0) and rig.machine.jobs.counters.dead == 2
    assert run(rig, Ack(Q, dropped.job, dropped.receipt)).status == 412
    for attempt in 1, 2:
        assert drain(rig, DEAD) == [(b"retried", attempt), (b"dropped", attempt)]
        wait(rig, 101)


def test_a_take_that_is_given_back_keeps_its_place_and_its_attempts():
    run(rig := Rig(), enqueue(b"a"), enqueue(b"b"), enqueue(b"c"))
    rig.apply(Command(GiveBack(Q, [(it.job, it.receipt) for it in take(rig, limit=2)])))
    assert drain(rig) == [(b"a", 1), (b"b", 1), (b"c", 1)]


def test_only_a_take_that_got_jobs_is_stored_for_a_repeat():
    rig = Rig()
    assert take(rig, limit=100, key=b"once") == []
    run(rig, *[enqueue(b"x" * 5000)] * 101)
    first = take(rig, limit=100, key=b"once")
    assert len(first) == 100 and take(rig, limit=100, key=b"once") == first
    assert depth(rig) == (1, 0, 100)


def test_a_large_batch_of_operations_on_jobs_is_answered_alike_when_it_is_repeated():
    run(rig := Rig(), enqueue(b"a"))
    [a] = take(rig)
    ack = Ack(Q, a.job, a.receipt)
    command = Command(Batch([ack, *[enqueue(b"x")] * 1500, ack]), b"once")
    first, second = rig.apply(command), rig.apply(command)
    assert second.replayed and second.body == first.body and depth(rig) == (1500, 0, 0)
    assert orjson.loads(first.body)["results"][-1]["error"]["code"] == "condition_failed"


def test_reads_of_the_past_pass_over_the_records_of_jobs(tmp_path):
    rig, keys = Rig(disk := LmdbDisk(tmp_path)), [b"%02d" % n for n in range(40)]
    run(rig, *(Put(key, b"v", ValueType.TEXT) for key in keys))
    then = run(rig, *map(Delete, keys[:30])).revision
    run(rig, enqueue(b"a"), Delete(keys[30]))
    rig.flush()
    counted, listed = run(
        rig,
        List(EVERYTHING, 100, count_only=True, revision=then),
        List(EVERYTHING, 100, revision=then),
    ).result.results
    assert counted.count == len(listed.records) == 10
    disk.close()


def test_trimming_keeps_a_waiting_job_and_leaves_nothing_of_a_finished_one():
    run(rig := Rig(), enqueue(b"a"))
    rig.apply(Trim(1 << 62, 0))
    assert rig.machine.keys.counters.floor == 1 and drain(rig) == [(b"a", 1)]
    wait(rig, 2001)
    [a] = take(rig)
    run(rig, Ack(Q, a.job, a.receipt))
    rig.apply(Trim(1 << 62, 0))
    assert [rig.rows(table) for table in TABLES] == [0] * len(TABLES)
    assert rig.machine.keys.counters.history_bytes == 0


def test_the_digest_covers_a_job():
    digests = set()
    for operation in enqueue(b"a"), enqueue(b"b"), enqueue(b"a", 5), enqueue(b"a", 0, 3):
        wait(rig := Rig(), 1)  # The first entry starts the digest.
        run(rig, operation)
        digests.add(rig.machine.digest)
    assert len(digests) == 4


def contents(machine):
    jobs = [machine.jobs.get(int.from_bytes(at)) for at, _ in machine.jobs.table.items(EVERYTHING)]
    return [(it.queue, machine.keys.record(it.id).value, it.attempts) for it in jobs]


@pytest.mark.parametrize("seed", range(5))
def test_a_restore_gives_the_jobs_of_any_revision_and_ends_their_receipts(seed):
    random, rig, seen, taken = Random(seed), Rig(), {}, []
    for step in range(120):
        if (choice := random.random()) < 0.3:
            run(rig, enqueue(b"%d" % step, random.choice([0, 0, 90]), attempts_max=2))
        elif choice < 0.6:
            taken += take(rig, limit=2)
        elif choice < 0.85 and taken:
            it = random.choice(taken[-4:])
            run(rig, random.choice([Ack, Retry])(Q, it.job, it.receipt))
        else:
            wait(rig, 60)
        seen[rig.machine.revision] = contents(rig.machine)
        if step == 40:
            rig.apply(Trim(1 << 62, 0))
    rig.restart()
    for revision in random.sample(range(rig.machine.keys.counters.floor, max(seen)), 8):
        restored = Rig()
        restored.machine = machine = Machine(rig._snapshot)
        finish(rewind(machine, revision))
        finish(start_new_cluster(machine, 1, 1, 0))
        assert contents(machine) == seen[revision]
        restored.time_ms = rig.time_ms + 100
        assert all(run(restored, Ack(Q, it.job, it.receipt)).status == 412 for it in taken)
        got = [(queue, it, n - 1) for queue in (Q, DEAD) for it, n in drain(restored, queue)]
        assert sorted(got) == sorted(seen[revision])
