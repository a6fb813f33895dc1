"""A quota's count is exact, and it refuses just the commands that would grow past it."""

from random import Random

import pytest

from kvstore.api import operations as ops
from kvstore.api.operations import END, Batch, Command, Range, SetQuota, Txn, ValueType
from kvstore.backup.new_cluster import rewind, start_new_cluster
from kvstore.state import range_counts, view
from kvstore.state.commits import Commit, outcome_key
from kvstore.state.jobs import decode_job
from kvstore.state.steps import finish
from tests.state.rig import Rig, read

PREFIXES = b"", b"a", b"a/", b"a/b/", b"b/", b"\xff"


def put(key, size, expiry=None):
    return ops.Put(key, b"1" * size, ValueType.TEXT, expiry)


def enqueue(queue, size):
    return ops.Enqueue(queue, b"1" * size, ValueType.TEXT, 5)


def status(rig, action, key=b""):
    return rig.apply(Command(action, key)).status


def used(rig):
    return {quota.prefix: quota.used for quota in rig.machine.quotas.all}


def really_used(rig):
    machine = rig.machine
    sizes = [(it[0], len(it[0]) + len(it[1])) for it in finish(read(machine, machine.revision))]
    jobs = map(decode_job, machine.jobs.table.values(Range(b"", END)))
    sizes += [(job.queue, len(job.queue) + job.size) for job in jobs]
    return {it: sum(size for name, size in sizes if name.startswith(it)) for it in used(rig)}


def random_operation(random):
    prefix, size = random.choice(PREFIXES), random.randrange(40)
    key = prefix + b"%d" % random.randrange(12)
    return random.choice([
        put(key, size), put(key, size), put(key, size, ops.Expiry(60_000)), ops.Delete(key),
        ops.Add(key, 999), ops.Append(prefix, b"v", ValueType.TEXT), enqueue(key, size // 8),
        ops.DeleteRange(Range.of_prefix(prefix if size < 8 else key)),
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
def test_the_count_is_exact_and_never_grows_past_the_limit(seed, monkeypatch):
    monkeypatch.setattr(range_counts, "SEGMENT_KEYS", 4)
    monkeypatch.setattr(view, "MANY_DELETES", 4)
    random, rig, statuses = Random(seed), Rig(), set()
    for turn in range(400):
        if turn % 10 == 1:
            status(rig, SetQuota(random.choice(PREFIXES), random.choice([None, 200, 900, 3000])))
        if turn % 50 == 49:
            rig.restart()
        some = [random_operation(random) for _ in range(random.choice([1, 3, 5]))]
        before = used(rig)
        statuses.add(status(rig, random.choice([some[0], Txn([], some), Batch(some)])))
        assert used(rig) == really_used(rig)
        assert all(it.used <= max(it.bytes_max, before[it.prefix]) for it in rig.machine.quotas.all)
    assert {200, 507} <= statuses
    finish(rewind(rig.machine, rig.machine.revision - 100))
    finish(start_new_cluster(rig.machine, 1, 1, 0))
    assert used(rig) == really_used(rig) != {}


@pytest.fixture
def full():
    rig = Rig()
    for action in put(b"t/a", 47), enqueue(b"t/q", 47), SetQuota(b"t/", 100):
        assert status(rig, action) == 200
    return rig


def test_every_way_to_grow_is_refused_whole(full):
    revision, outside = full.machine.revision, put(b"u", 1)
    many = [put(b"t/%d" % n, 1) for n in range(100)]
    for growth in (
        *(put(b"t/a", 48), put(b"t/b", 0, ops.Expiry(1000)), ops.Add(b"t/n", 1)),
        *(ops.Append(b"t/", b"", ValueType.TEXT), enqueue(b"t/q", 0), Txn([], many)),
    ):
        for action in growth, Txn([], [outside, growth]):
            reply = full.apply(Command(action))
            assert (
                reply.status == 507 and "'t/' past its quota of 100 bytes" in reply.result.message
            )
    full.apply(Commit("name", [], [outside, put(b"t/b", 1)], Txn([], [])))
    assert full.machine.outcomes.find(outcome_key("name")).result.code == "quota_exceeded"
    assert full.machine.revision == revision


def test_what_adds_nothing_passes_even_over_the_limit(full):
    status(full, SetQuota(b"t/", 10))
    [job] = full.apply(Command(ops.Take(b"t/q", 1000))).result.jobs
    receipt = b"t/q", job.job, job.receipt
    for action in (
        *(put(b"t/a", 47), Txn([], [put(b"t/b", 40), ops.Delete(b"t/a")])),
        *(ops.Extend(*receipt, 1000), Txn([], [ops.Ack(*receipt), put(b"t/result", 40)])),
        *(ops.Grant(1000, 9), ops.Acquire(b"t/lock", 9, marked=True), ops.Renew(9), ops.Revoke(9)),
        ops.DeleteRange(Range.of_prefix(b"t/")),
    ):
        assert status(full, action) == 200
    assert used(full) == {b"t/": 0}


def test_a_repeat_of_a_large_batch_gets_the_same_refusals(full):
    batch = Batch([put(b"t/%d" % n if n % 2 else b"u/%d" % n, 1) for n in range(400)])
    first = full.apply(Command(batch, b"once"))
    assert first.body.count(b"quota_exceeded") == 200
    status(full, SetQuota(b"t/", None))
    assert full.apply(Command(batch, b"once")).body == first.body
