"""The shortcuts for deleting a range, compared with the general path; and what they cost."""

import tracemalloc
from random import Random

import pytest
from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.operations import Command, Range, ValueType
from kvstore.state import evaluation, range_counts, view
from kvstore.state.keys import Keys
from kvstore.state.steps import SLICE, finish
from kvstore.storage import tables
from kvstore_cluster import levels
from kvstore_cluster.records import Membership, Position
from tests.state.rig import EVERYTHING, LmdbDisk, Rig, read


def put(key, value=b"v", expiry=None):
    return ops.Put(key, value, ValueType.TEXT, expiry)


def fill(rig, count, value=b"v", expiry=None):
    rig.apply(Command(ops.Txn([], [put(b"%06d" % n, value, expiry) for n in range(count)])))


def story(seed, level):
    """Everything that can be seen of random requests, also in the middle of them."""
    random, rig, seen = Random(seed), Rig(level=level), []
    rig.apply(Command(ops.Grant(9000, id=7)))

    def key():
        return b"%02d" % random.randrange(60)

    def keys():
        return Range(*sorted([key(), key()]))

    def look():
        assert finish(read(rig.machine, revision)) == before

    for _ in range(25):
        expiries = [None, None, ops.Expiry(500), ops.Expiry(lease=7)]
        puts = [put(key(), key(), random.choice(expiries)) for _ in range(random.choice([2, 70]))]
        deletes = [ops.DeleteRange(keys()) for _ in range(3)]
        count = ops.List(keys(), 1, count_only=True)
        backwards = ops.List(keys(), 7, reverse=True)
        for action in (
            ops.Txn([], puts),
            random.choice([deletes[0], ops.Batch(deletes), ops.Txn([], [*deletes, puts[0]])]),
            ops.Batch([count, backwards, ops.Get(key())]),
        ):
            before = finish(read(rig.machine, revision := rig.machine.revision))
            seen += [rig.apply(Command(action), look)[:3], repr(rig.machine.keys.counters)]
        random.choice([rig.freeze, rig.flush, *[list] * 10])()
    rig.restart()
    for name in ("keys", "graves", "history", "expiries", "lease_keys"):
        seen.append(list(rig.machine.tables.open(name).items(EVERYTHING)))
    if counts := rig.machine.keys.counts:
        seen.append(finish(counts.measure(EVERYTHING, with_bytes=True)))
    return seen


@pytest.mark.parametrize("level", [levels.FIRST, levels.NEWEST])
@pytest.mark.parametrize("seed", range(2))
def test_the_shortcuts_do_what_the_general_path_does(seed, level, monkeypatch):
    monkeypatch.setattr(limits, "DELETED_KEYS_MAX", 30)
    monkeypatch.setattr(limits, "DELETED_KEYS_BYTES_MAX", 40 if seed else 999)
    monkeypatch.setattr(limits, "WORK_ROWS_MAX", 45)
    monkeypatch.setattr(range_counts, "SEGMENT_KEYS", 4)
    monkeypatch.setattr(evaluation, "_FEW", 2)
    monkeypatch.setattr(view, "_CHUNK_MAX", 4)
    monkeypatch.setattr(tables, "_PACKS_MAX", 3)
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "_delete_alone", lambda *it: evaluation.with_pauses(*it, ()))
        general = story(seed, level)
    monkeypatch.setattr(view, "MANY_DELETES", 5)
    monkeypatch.setattr(view, "_REPLACED_MAX", 8)
    assert story(seed, level) == general


def test_a_large_lease_ends_as_a_small_one_with_its_keys_in_order_would(monkeypatch):
    def end(names):
        rig = Rig()
        rig.apply(Command(ops.Grant(9000, id=7)))
        rig.apply(Command(ops.Txn([], [put(name, expiry=ops.Expiry(lease=7)) for name in names])))
        rig.apply(Command(ops.Revoke(7)))
        stored = rig.machine.keys
        records = [stored.record(serial) for serial in range(len(names) + 1, 2 * len(names) + 1)]
        assert all(stored.record(it.previous).key == it.key for it in records)
        left = finish(stored.counts.measure(EVERYTHING)), rig.rows("keys"), rig.rows("lease_keys")
        return [replace(it, previous=0) for it in records], left, stored.counters.revision

    names = [b"%04d" % n for n in range(1200)]
    one_by_one = end(names)
    monkeypatch.setattr("kvstore.state.keys._SORTED_FROM", 1000)
    monkeypatch.setattr("kvstore.state.steps._RUN_KEYS", 64)
    assert end(Random(0).sample(names, len(names))) == one_by_one


def test_a_large_delete_keeps_little_memory_until_its_flush(tmp_path):
    rig = Rig(disk := LmdbDisk(tmp_path))
    fill(rig, 5000)
    rig.flush()
    tracemalloc.start()
    try:
        assert rig.apply(Command(ops.DeleteRange(EVERYTHING))).result.count == 5000
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < 150 * 5000 and rig.machine.tables.fresh_rows >= 3 * 5000
    assert rig.rows("keys") == 0
    disk.close()


def test_a_lease_whose_keys_were_just_deleted_ends_with_pauses():
    rig, pauses = Rig(), []
    rig.apply(Command(ops.Grant(9000, id=7)))
    fill(rig, 10_000, expiry=ops.Expiry(lease=7))
    rig.apply(Command(ops.DeleteRange(EVERYTHING)))
    rig.apply(Command(ops.Revoke(7)), lambda: pauses.append(1))
    assert len(pauses) > 10_000 / SLICE


@pytest.mark.parametrize("deletes", [False, True])
def test_large_values_of_format_1_are_not_all_read_in_one_step(deletes, monkeypatch):
    rig, loads = Rig(level=levels.FIRST), [0]
    fill(rig, 20, bytes(1 << 20))
    rig.machine.position = Position(1, 1, membership=Membership(0, {}, level=levels.NEWEST))
    rig.restart()
    record = Keys.record

    def counted(self, serial):
        loads[-1] += 1
        return record(self, serial)

    monkeypatch.setattr(Keys, "record", counted)
    if deletes:
        rig.apply(Command(ops.DeleteRange(EVERYTHING)), lambda: loads.append(0))
    else:
        rig.machine.keys.counts.split_large(1)
    assert max(loads) == 1
