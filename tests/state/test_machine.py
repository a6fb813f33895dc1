from random import Random

import pytest

from kvstore.api import operations as ops
from kvstore.api.errors import HistoryTrimmed
from kvstore.api.operations import Command, ValueType
from kvstore.state import outcomes, results
from kvstore.state.budget import Budget
from kvstore.state.machine import Trim
from kvstore.state.steps import finish
from kvstore.state.view import View
from kvstore_cluster import levels
from tests.state.rig import EVERYTHING, Rig, read

NO_TRIM = Trim(0, 1 << 40)


def put(key, value=b"v"):
    return ops.Put(key, value, ValueType.TEXT)


@pytest.mark.parametrize(("stride", "pages"), [(1, 3), (40, 40)])
def test_a_trim_fills_the_overlay_by_the_pages_that_it_changes(stride, pages):
    rig = Rig()
    rig.apply(Command(ops.Txn([], [put(b"%04d" % n) for n in range(1600)])))
    rig.apply(Command(ops.Txn([], [put(b"%04d" % (n * stride)) for n in range(40)])))
    rig.flush()
    rig.apply(Trim(0, 0))
    assert rig.machine.fresh_bytes // 4096 == pages


def test_history_is_trimmed_to_its_size_and_the_present_is_kept():
    rig = Rig()
    rig.apply(Command(put(b"old")))
    for _ in range(100):
        rig.apply(Command(put(b"busy", b"x" * 1000)))
    rig.apply(Trim(0, 10_000))
    floor = rig.machine.keys.counters.floor
    assert rig.machine.revision - floor == 9
    assert rig.rows("history") == 9 + 2
    assert [row[0] for row in finish(read(rig.machine, floor))] == [b"busy", b"old"]
    with pytest.raises(HistoryTrimmed):
        finish(read(rig.machine, floor - 1))


def test_a_large_transaction_pauses_and_still_appears_all_at_once():
    rig, sizes = Rig(), []
    txn = ops.Txn([], [put(b"%d" % n) for n in range(600)])
    rig.apply(
        Command(txn), lambda: sizes.append(len(finish(read(rig.machine, rig.machine.revision))))
    )
    assert set(sizes) == {0, 600}


def test_a_count_sees_nothing_of_a_command_that_is_half_stored_or_came_during_it():
    rig, counts = Rig(), []

    def count(most=9999):
        return View(rig.machine, Budget()).count(EVERYTHING, most)

    txn = ops.Txn([], [put(b"%d" % n) for n in range(1200)])
    rig.apply(Command(txn), lambda: counts.append(finish(count())))
    assert set(counts) == {0, 1200}
    assert finish(count(most=700)) == 700
    next(paused := count())
    rig.apply(Command(ops.Txn([], [put(b"new"), ops.Delete(b"998"), ops.Delete(b"999")])))
    assert (finish(paused), finish(count())) == (1200, 1199)


def test_an_outcome_outlives_a_restart_and_is_freed_after_ten_minutes():
    rig, command = Rig(), Command(ops.Add(b"n", 1), b"once")
    first = rig.apply(command)
    rig.restart()
    rig.time_ms = 600_000
    rig.apply(NO_TRIM)
    assert (repeat := rig.apply(command)).replayed and repeat.body == first.body
    rig.time_ms += 1
    rig.apply(NO_TRIM)
    assert rig.rows("outcomes") == rig.rows("outcome_ages") == 0
    assert rig.machine.outcomes.counters.size == 0
    assert not rig.apply(command).replayed


def test_when_outcomes_are_full_new_keys_are_refused_and_old_ones_kept(monkeypatch):
    monkeypatch.setattr(outcomes, "BYTES_MAX", 1)
    rig = Rig()
    rig.apply(Command(put(b"a"), b"first"))
    assert rig.apply(Command(put(b"b"), b"second")).status == 429
    assert rig.apply(Command(put(b"a"), b"first")).replayed
    assert rig.machine.revision == 1


def test_a_node_that_owes_no_reply_reaches_the_same_outcome():
    origin, other = Rig(), Rig()
    reads = [ops.List(EVERYTHING, 10)] * 9
    for action in (put(b"big", b"x" * (4 << 20)), ops.Txn([], [put(b"a"), *reads]), put(b"b")):
        origin.apply(Command(action))
        assert other.apply(Command(action), ours=False) is None
    assert origin.machine.revision == other.machine.revision == 2
    assert origin.machine.digest == other.machine.digest


def test_the_digest_tells_different_histories_apart():
    digests = set()
    for action in (put(b"a", b"1"), put(b"a", b"2"), put(b"b", b"1"), ops.Add(b"a", 1)):
        rig = Rig()
        rig.apply(Command(action))
        digests.add(rig.machine.digest)
    assert len(digests) == 4


@pytest.mark.parametrize("level", [levels.FIRST, levels.NEWEST])
def test_the_shortcut_for_a_lone_write_stores_what_a_transaction_of_that_write_does(level):
    random, alone, in_a_txn = Random(level), Rig(level=level), Rig(level=level)
    quota = [ops.SetQuota(b"", 14)] if level > levels.FIRST else []
    for action in (ops.Grant(10**6, id=7), *quota):
        for rig in alone, in_a_txn:
            rig.apply(Command(action))
    expiries = [ops.Expiry(1000), ops.Expiry(keep=True), ops.Expiry(lease=7), ops.Expiry(lease=8)]
    refusals = set()
    for _ in range(800):
        key, other, value = (b"%d" % random.randrange(most) for most in (8, 8, 200))
        kind = random.choice([ValueType.BYTES, ValueType.TEXT])
        put = ops.Put(key, value, kind, random.choice([None, None, *expiries]))
        add = ops.Add(key, random.randrange(50), random.choice([0, 1000]))
        action = random.choice([put, put, add, ops.Delete(key)])
        conditions = random.choice([[], [ops.KeyCondition(other, exists=random.random() < 0.6)]])
        expected = in_a_txn.apply(Command(ops.Txn(conditions, [action])))
        outcome = alone.apply(Command(action, conditions=tuple(conditions)))
        assert outcome.revision == expected.revision
        if isinstance(outcome.result, results.Failed):
            assert outcome.result == expected.result
            refusals.add(outcome.result.code)
        else:
            assert [outcome.result] == expected.result.results
    assert len(refusals) == 3 + len(quota)
    changes = [rig.machine.freeze() for rig in (alone, in_a_txn)]
    assert changes[0] == changes[1]


def test_the_shortcut_for_a_lone_get_finds_what_a_reader_does(monkeypatch):
    monkeypatch.setattr("kvstore.state.view._CHUNK_MAX", 1)
    monkeypatch.setattr("kvstore.state.evaluation._FEW", 1)
    random, rig, keys = Random(0), Rig(), [b"%d" % number for number in range(6)]

    def compare():
        view = View(rig.machine, Budget())
        for key in keys:
            found = view.find(key)
            assert rig.machine.keys.newest(key) == (found and view.load(found))

    for _ in range(200):
        writes = [random.choice([put, ops.Delete])(key) for key in random.choices(keys, k=4)]
        rig.apply(Command(ops.Txn([], writes)), compare)
