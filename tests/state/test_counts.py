"""A count, a scan and a validation cost what they return, however large or old the range is."""

from random import Random

import pytest
from msgspec.structs import replace

from kvstore.api import operations as ops
from kvstore.api.operations import Command, Range, Txn, ValueType
from kvstore.state import range_counts, reader
from kvstore.state.budget import Budget
from kvstore.state.commits import Commit
from kvstore.state.machine import Trim
from kvstore.state.reader import Reader
from kvstore.state.steps import finish
from kvstore.state.view import View
from kvstore_cluster import levels
from kvstore_cluster.records import Membership
from tests.state.rig import EVERYTHING, LmdbDisk, Rig
from tests.state.test_budget import QUEUE, Meter

KEYS = 120


def key(number):
    return b"q/%06d" % number


def put(number, size=1):
    return ops.Put(key(number), b"v" * size, ValueType.TEXT)


@pytest.fixture
def small_segments(monkeypatch):
    for module in range_counts, reader:
        monkeypatch.setattr(module, "SEGMENT_KEYS", 4)
    monkeypatch.setattr("kvstore.storage.tables._SORT_MAX", 16)
    monkeypatch.setattr("kvstore.state.view._CHUNK_MAX", 8)
    monkeypatch.setattr("kvstore.state.evaluation._FEW", 4)


def some_range(random):
    return random.choice([EVERYTHING, Range(*sorted(map(key, random.choices(range(KEYS), k=2))))])


def some_writes(random):
    writes = []
    for _ in range(random.randint(1, 3)):
        numbers = random.sample(range(KEYS), random.choice([1, 2, 40]))
        writes += random.choice(
            [
                [put(number, random.randrange(5)) for number in numbers],
                [put(number, random.randrange(5)) for number in numbers],
                [ops.Delete(key(number)) for number in numbers],
                [ops.DeleteRange(Range(key(numbers[0]), key(numbers[0] + 30)))],
            ]
        )
    return writes


def written(values, writes):
    values = dict(values)
    for write in writes:
        if isinstance(write, ops.Put):
            values[write.key] = write.value
        elif isinstance(write, ops.Delete):
            values.pop(write.key, None)
        else:
            values = {
                it: value for it, value in values.items() if it not in within(values, write.range)
            }
    return values


def within(values, keys):
    return sorted(each for each in values if keys.start <= each < keys.end)


def listed(view, keys, reverse):
    found = []
    yield from view.each(keys, lambda each, _: found.append(each) or True, reverse)
    return found[::-1] if reverse else found


@pytest.mark.parametrize("seed", range(12))
def test_counts_and_scans_are_right_at_any_revision_while_keys_change(seed, small_segments):
    random, rig = Random(seed), Rig(level=levels.FIRST)
    at_revision, paused = {0: {}}, []

    def go_on():
        if paused:
            steps, expected = paused.pop(random.randrange(len(paused)))
            try:
                for _ in range(random.choice([1, 1, 20])):
                    next(steps)
                paused.append((steps, expected))
            except StopIteration as stop:
                assert stop.value == expected
        if rig.machine.keys.counts and random.random() < 0.1:
            rig.machine.keys.counts.split_large(1)

    for number in range(60):
        if number == 10:
            rig.machine.position = replace(
                rig.machine.position, membership=Membership(0, {}, level=levels.NEWEST)
            )
        writes, before = some_writes(random), at_revision[rig.machine.revision]
        rig.apply(Command(Txn([], writes)), go_on)
        now = at_revision[rig.machine.revision] = written(before, writes)
        for _ in range(3):
            revision = max(0, rig.machine.revision - random.choice([0, 0, 1, 2, 20]))
            keys, view = some_range(random), Reader(rig.machine, revision, Budget())
            expected = within(at_revision[revision], keys)
            paused.append((view.count(keys), len(expected)))
            paused.append((listed(view, keys, random.random() < 0.5), expected))
        if counts := rig.machine.keys.counts:
            inside = within(now, keys := some_range(random))
            size = sum(len(each) + len(now[each]) for each in inside)
            assert finish(counts.measure(keys, with_bytes=True)) == (len(inside), size)
        flush = random.choice([rig.freeze, rig.flush, rig.restart, list, list, list])
        while paused and (flush == rig.restart or len(paused) > 12):
            go_on()
        flush()


@pytest.mark.parametrize("seed", range(6))
def test_a_count_and_a_validation_see_what_a_scan_of_everything_would(seed, small_segments):
    random, rig = Random(seed), Rig()
    values, changed_at = {}, {}
    for _ in range(60):
        writes, keys = some_writes(random), some_range(random)
        count = ops.List(keys, 1, count_only=True)
        outcome = rig.apply(Command(Txn([], [*writes, count])))
        values, before = written(values, writes), values
        assert outcome.result.results[-1].count == len(within(values, keys))
        stored = rig.machine.keys
        heads = {each: stored.head(each, 0) for each in values | before}
        changed_at |= {each: head.revision for each, head in heads.items()}
        since, keys = max(0, outcome.revision - random.choice([0, 1, 1, 9])), some_range(random)
        first = next((it for it in within(changed_at, keys) if changed_at[it] > since), None)
        view = View(rig.machine, Budget())
        found, _ = finish(view.changed(keys, since))
        assert (found and view.load(found).key) == first
        random.choice([rig.freeze, rig.flush, list])()


def filled(count, directory):
    rig = Rig(LmdbDisk(directory))
    rig.apply(Command(Txn([], [put(number) for number in range(count)])))
    rig.flush()
    return rig


def test_a_count_reads_only_the_ends_of_its_range_even_after_a_restart(tmp_path, monkeypatch):
    rig = filled(20_000, tmp_path)
    rig.machine.keys.counts.split_large(1000)
    rig.restart()
    meter, keys = Meter(monkeypatch), Range(key(100), key(19_900))
    before = rig.apply(Command(put(0))).revision
    rig.apply(Command(Txn([], [ops.Delete(key(5000)), ops.Delete(key(9000))])))
    for revision, expected in (None, 19_798), (before, 19_800):
        count = ops.List(keys, 1, count_only=True, revision=revision)
        assert rig.apply(Command(Txn([], [count]))).result.results[0].count == expected
    assert rig.apply(Command(Txn([], [ops.Scan(keys, 10)]))).result.results[0].count == 19_798
    assert meter.touched < 2000


def test_segments_go_with_their_keys(tmp_path):
    rig = filled(5000, tmp_path)
    rig.machine.keys.counts.split_large(1000)
    assert rig.rows("meta") > 15
    rig.apply(Command(ops.DeleteRange(QUEUE)))
    rig.apply(Trim(1 << 62, 0))
    assert rig.rows("meta") <= 3


def test_old_tombstones_cost_a_scan_and_a_validation_nothing(tmp_path, monkeypatch):
    rig = filled(5002, tmp_path)
    rig.apply(Command(ops.DeleteRange(Range(key(0), key(5000)))))
    rig.flush()
    since, meter = rig.machine.revision, Meter(monkeypatch)
    rig.apply(Command(ops.Delete(key(5000))))
    first = rig.apply(Command(Txn([], [ops.List(QUEUE, 1, revision=since)]))).result.results[0]
    assert [record.key for record in first.records] == [key(5000)]
    for name, end, code in ("quiet", 5000, None), ("changed", 5001, "conflict"):
        rig.apply(Commit(name, [(Range(key(0), key(end)), since)], [put(9999)], Txn([], [])))
        result = rig.machine.outcomes.find(b"\0" + name.encode()).result
        assert getattr(result, "code", None) == code
    assert meter.touched < 300


def test_the_first_scan_after_a_large_delete_pauses_while_it_sorts(tmp_path, monkeypatch):
    monkeypatch.setattr("kvstore.storage.tables._SORT_MAX", 100)
    monkeypatch.setattr("kvstore.state.view.MANY_DELETES", 9999)  # Packed rows need no sorting.
    rig = filled(5000, tmp_path)
    rig.apply(Command(ops.DeleteRange(QUEUE)))
    sorted_keys = rig.machine.tables.open("keys")._fresh
    sizes = [0]
    for _ in listed(View(rig.machine, Budget()), QUEUE, False):
        sizes.append(len(sorted_keys._sorted))
    assert sizes[-1] == 5000 and max(map(int.__sub__, sizes[1:], sizes)) <= 100


@pytest.mark.parametrize("deleted", range(1, 8))
@pytest.mark.parametrize("live", range(5, 9))
def test_a_count_ends_though_its_scans_read_ahead_past_deleted_rows(deleted, live, monkeypatch):
    monkeypatch.setattr(range_counts, "SEGMENT_KEYS", 2)
    rig = Rig()
    rig.apply(Command(Txn([], [put(number) for number in range(deleted + 1 + live)])))
    numbers = [number for number in range(deleted + 1) if number != deleted // 2]
    rig.apply(Command(Txn([], [ops.Delete(key(number)) for number in numbers])))
    measuring = rig.machine.keys.counts.measure(Range(key(deleted + 1), QUEUE.end))
    with pytest.raises(StopIteration) as stop:
        for _ in range(100):
            next(measuring)
    assert stop.value.value.keys == live
