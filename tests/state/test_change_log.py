"""Whichever way a page of changes is found, it is what reading the whole history would give."""

from random import Random

import pytest

from kvstore.api.operations import Batch, Command, Delete, Put, Range, ValueType
from kvstore.state import change_log
from kvstore.state.change_log import Query
from kvstore.state.steps import finish
from kvstore_cluster.clocks import hybrid
from tests.state.rig import Rig


def write(rig, operations):
    rig.wall_ms += 10
    rig.apply(Command(Batch(operations)), ours=False)


def put(key):
    return Put(key, b"v", ValueType.TEXT)


def all_pages(keys, query):
    found = []
    while True:
        page = finish(change_log.read(keys, query))
        assert len(page.changes) <= query.limit
        found += [record for record, _ in page.changes]
        if page.last_serial is None:
            return found, page.complete
        query = query._replace(before_serial=page.last_serial)


@pytest.mark.parametrize("seed", range(3))
def test_the_pages_hold_each_change_once(seed, monkeypatch):
    monkeypatch.setattr(change_log, "_SAMPLE_RECORDS", 4)
    random, rig = Random(seed), Rig()
    keys = rig.machine.keys
    for _ in range(60):
        folders = random.choices([b"a/", b"b/", b"c/"], [30, 4, 1], k=10)
        names = [folder + b"%d" % random.randrange(8) for folder in folders]
        write(rig, [random.choice([put, put, Delete])(name) for name in names])
    finish(keys.trim(hybrid.at(100), 1 << 30, 1000))
    floor = keys.counters.floor
    kept = [keys.record(at) for at in range(keys.counters.serial, keys.counters.floor_serial, -1)]
    for _ in range(60):
        prefix = random.choice([b"", b"a/", b"a/1", b"b/", b"c/", b"d/"])
        after, since_ms = random.choice([(0, 0), (random.randrange(300), 0), (0, 250), (0, 50)])
        until_ms = random.choice([300, 500, 1000])
        query = Query(Range.of_prefix(prefix), random.choice([3, 50]), after, None, since_ms)
        expected = [
            it
            for it in kept
            if it.key.startswith(prefix)
            and it.revision > after
            and since_ms <= hybrid.wall_ms(it.hlc) <= until_ms
        ]
        complete = after >= floor or since_ms >= 100
        assert all_pages(keys, query._replace(until_ms=until_ms)) == (expected, complete)


def test_a_quiet_prefix_is_found_without_reading_the_changes_to_others():
    rig = Rig()
    write(rig, [put(b"quiet/a"), put(b"quiet/b"), Delete(b"quiet/a")])
    write(rig, [put(b"busy/%d" % number) for number in range(20_000)])
    query = Query(Range.of_prefix(b"quiet/"), 10, since_ms=0)
    assert [it.revision for it in all_pages(rig.machine.keys, query)[0]] == [3, 2, 1]
    assert sum(change_log.read(rig.machine.keys, query)) < 1000


def test_a_page_ends_early_and_says_so_if_the_history_is_trimmed_under_it():
    rig = Rig()
    write(rig, [put(b"k/%d" % (number % 7)) for number in range(100)])
    keys = rig.machine.keys
    reading = change_log.read(keys, Query(Range.of_prefix(b"k/"), 1000))
    for _ in range(3):
        next(reading)
    finish(keys.trim(hybrid.at(1000), 1 << 30, 90))
    page = finish(reading)
    assert [record.revision for record, _ in page.changes] == list(range(100, 90, -1))
    assert not page.complete
