"""All of a request's work is charged, and alike on every node."""

from random import Random
from unittest.mock import patch

import orjson
import pytest

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.operations import Command, Range, Txn, ValueType
from kvstore.state.budget import Budget
from kvstore.state.commits import Commit
from kvstore.state.keys import Keys
from kvstore.storage.database import LmdbSnapshot
from kvstore.storage.tables import Layer, Table
from kvstore_cluster import levels
from tests.state.rig import EVERYTHING, LmdbDisk, MemoryDisk, Rig

KEYS = 600
ROWS_MAX = 5000
WRITE = ops.Put(b"written", b"", ValueType.TEXT)


def key(number):
    return b"q/%04d" % number


def fill(numbers=range(KEYS), value=b"1"):
    return Txn([], [ops.Put(key(number), value, ValueType.JSON) for number in numbers])


def stripes(width):
    """Delete all but one key in every `width`."""
    ranges = (Range(key(start + 1), key(start + width)) for start in range(0, KEYS, width))
    return ops.Batch(list(map(ops.DeleteRange, ranges)))


def when(condition):
    return Txn([condition], [], [])


QUEUE = Range.of_prefix(b"q/")
LATER_CHANGES = [ops.Batch([ops.Add(b"a", 1)] * KEYS), ops.Delete(b"a")]  # Too many to go by.
# What is done first, and a request whose repeats each skip at least 500 rows and return few.
SKIPPERS = {
    "its own deletes": ([], [ops.DeleteRange(QUEUE)], ops.List(QUEUE, 1)),
    "them backwards": ([], [ops.DeleteRange(QUEUE)], ops.List(QUEUE, 1, reverse=True)),
    "them in a count": ([], [ops.DeleteRange(QUEUE)], ops.List(QUEUE, 1, count_only=True)),
    "them in a delete": ([], [], ops.DeleteRange(QUEUE)),
    "them in a scan": ([], [ops.DeleteRange(QUEUE)], ops.Scan(QUEUE, 1)),
    "later keys": ([], [], ops.List(QUEUE, 1, revision=0)),
    "later deletes": (
        [ops.DeleteRange(QUEUE), *LATER_CHANGES],
        [],
        ops.List(QUEUE, 1, revision=2),
    ),
    "later versions": ([ops.Batch([ops.Add(key(0), 1)] * KEYS)], [], ops.Get(key(0), revision=1)),
    "unchanged keys": (LATER_CHANGES, [], when(ops.RangeCondition(QUEUE, unchanged_since=1))),
    "counted keys": ([], [], when(ops.RangeCondition(QUEUE, count_at_most=KEYS))),
    "compared keys": ([], [], when(ops.Compare(QUEUE, ops.Field.VERSION, ops.Relation.EQUAL, 1))),
    "parsed JSON": (
        [fill([0], b"[%s1]" % (b"1," * 5000))],
        [],
        when(ops.KeyCondition(key(0), equals=(b"[]", ValueType.JSON))),
    ),
}


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "WORK_ROWS_MAX", ROWS_MAX)


def loaded(*before, **options):
    rig = Rig(**options)
    for action in fill(), *before:
        assert rig.apply(Command(action)).status == 200
    return rig


@pytest.mark.parametrize("skipped", SKIPPERS)
def test_a_request_is_refused_for_what_it_skips(skipped, small_limit):
    before, first, repeated = SKIPPERS[skipped]
    rig = loaded(*before)
    revision = rig.machine.revision
    reply = rig.apply(Command(Txn([], [WRITE, *first, *[repeated] * 20])))
    assert (reply.status, rig.machine.revision) == (413, revision)
    assert b"keys and versions" in reply.body
    assert rig.apply(Command(Txn([], [WRITE, *first, repeated]))).status == 200


def test_an_entry_of_the_first_level_is_applied_under_its_own_rules(small_limit):
    request = Txn([], [ops.DeleteRange(QUEUE), *[ops.List(QUEUE, 1)] * 20])
    assert loaded(level=levels.FIRST).apply(Command(request)).status == 200


def test_skipped_versions_are_charged_in_bytes(monkeypatch):
    monkeypatch.setattr(limits, "WORK_BYTES_MAX", 1_000_000)
    rig = loaded(*[fill([0], b"1" * 100_000)] * 4)
    old = ops.Get(key(0), revision=1)
    assert rig.apply(Command(Txn([], [WRITE, old, old]))).status == 200
    assert b"1,000,000 bytes" in rig.apply(Command(Txn([], [WRITE, old, old, old]))).body


def test_the_validation_of_a_commit_is_charged(small_limit):
    rig = loaded(*LATER_CHANGES)
    observed = [(Range(b"q/", key(KEYS + n)), 1) for n in range(20)]
    rig.apply(Commit("t", observed, [WRITE], Txn([], [])))
    assert rig.machine.outcomes.find(b"\0t").result.code == "too_large"


def random_request(random, revision):
    def span():
        return Range(*sorted(map(key, random.choices(range(KEYS + 1), k=2))))

    def operation():
        past = random.choice([None, None, random.randint(1, revision)])
        keys = random.choice([span(), QUEUE])
        return random.choice(
            [
                ops.List(keys, random.choice([1, 1, 3, 50]), random.random() < 0.5, revision=past),
                ops.List(keys, 1, count_only=True, revision=past),
                ops.Scan(keys, 1, revision=past),
                ops.Get(key(random.randrange(KEYS)), past),
                when(ops.RangeCondition(keys, count_at_most=random.choice([0, 99]))),
                when(ops.RangeCondition(keys, unchanged_since=past or revision)),
                when(ops.Compare(keys, ops.Field.VERSION, ops.Relation.EQUAL, 2)),
                ops.DeleteRange(span()),
                fill(random.sample(range(KEYS), 3)),
            ]
        )

    kind = random.random()
    if kind < 0.15:
        return fill(range(0, KEYS, random.choice([1, 1, 7, 40])))
    if kind < 0.25:
        return stripes(random.choice([2, 8, 16, 17]))
    if kind < 0.35:
        return ops.DeleteRange(random.choice([span(), QUEUE]))
    operations = [operation() for _ in range(random.randint(1, 3))] * random.choice([1, 30])
    return random.choice([ops.Batch(operations), Txn([], operations)])


@pytest.mark.parametrize("seed", range(4))
def test_nodes_that_flush_at_different_times_refuse_alike(seed, small_limit, tmp_path):
    random, statuses = Random(seed), set()
    rigs = never, always, sometimes = loaded(), loaded(disk=LmdbDisk(tmp_path)), loaded()
    for number in range(60):
        command = Command(random_request(random, never.machine.revision), b"%d" % number)
        replies = [rig.apply(command) for rig in rigs]
        assert replies[0] == replies[1] == replies[2]
        statuses.add(replies[0].status)
        always.flush()
        random.choice([sometimes.freeze, sometimes.flush, sometimes.restart, list, list])()
    assert statuses == {200, 413}


class Meter:
    """Counts the rows that are really touched, in every layer, and those that are charged."""

    def __init__(self, monkeypatch):
        self.touched = self.charged = 0
        self._count(monkeypatch, Layer, "scan", lambda found: len(found[0]))
        self._count(monkeypatch, MemoryDisk, "scan", len)
        self._count(monkeypatch, LmdbSnapshot, "scan", len)
        self._count(monkeypatch, Table, "scan_layers", lambda _: 4)
        self._count(monkeypatch, Keys, "record", lambda _: 1)
        self._count(monkeypatch, Keys, "peek", lambda _: 1)
        self._count(monkeypatch, Keys, "head", lambda _: 1)
        charge = Budget.charge

        def count_charge(budget, rows, size=0):
            self.charged += rows
            charge(budget, rows, size)

        monkeypatch.setattr(Budget, "charge", count_charge)

    def _count(self, monkeypatch, kind, name, rows_in):
        method = getattr(kind, name)

        def counting(*arguments):
            self.touched += rows_in(result := method(*arguments))
            return result

        monkeypatch.setattr(kind, name, counting)


@pytest.mark.parametrize("seed", range(4))
def test_no_request_does_much_more_work_than_it_is_charged(seed, monkeypatch):
    """Beyond that, it may pass each deleted row of the overlay once, and it pays for its writes."""
    random, rig, meter = Random(seed), loaded(), Meter(monkeypatch)
    for _ in range(60):
        meter.touched = meter.charged = 0
        serial = rig.machine.keys.counters.serial
        rig.apply(Command(request := random_request(random, rig.machine.revision)))
        writes = rig.machine.keys.counters.serial - serial
        assert meter.touched <= 10 * meter.charged + writes + 6 * KEYS, request
        random.choice([rig.freeze, rig.flush, list, list, list])()


@pytest.mark.parametrize("reverse", [False, True])
def test_deleted_rows_of_the_overlay_are_passed_only_once(reverse, monkeypatch):
    rig = loaded()
    rig.flush()
    lists = [ops.List(QUEUE, 1, reverse)] * 200
    meter = Meter(monkeypatch)
    reply = rig.apply(Command(ops.Batch([ops.DeleteRange(QUEUE), *lists])))
    assert orjson.loads(reply.body)["results"][-1]["entries"] == []
    assert meter.touched <= 10 * KEYS


@pytest.mark.parametrize("width", [2, 4, 8, 15, 16, 17, 100])
@pytest.mark.parametrize("cut_up", [False, True])
def test_deleted_rows_between_live_ones_are_not_passed_again_and_again(width, cut_up, monkeypatch):
    rig = loaded()
    rig.flush()
    rig.apply(Command(stripes(width)))
    if cut_up:  # Short scans leave many small ranges in the cache.
        starts = range(1, KEYS, 2 * width)
        rig.apply(Command(ops.Batch([ops.List(Range(key(n), QUEUE.end), 1) for n in starts])))
    meter = Meter(monkeypatch)
    rig.apply(Command(ops.Batch([ops.List(QUEUE, 1, count_only=True)] * 100)))
    assert meter.touched <= 4 * meter.charged + 4 * KEYS


@pytest.mark.parametrize("seed", range(20))
def test_the_scan_cache_never_changes_what_a_scan_finds(seed):
    random, rig, live = Random(seed), Rig(), set()
    table = rig.machine.tables.open("keys")
    with patch("kvstore.storage.scan_cache._DELETED_MAX", random.choice([20, 512])):
        for _ in range(60):
            start, end = sorted(random.choices(range(200), k=2))
            chosen = set(map(key, range(start, end, random.choice([1, 1, 2, 9, 30]))))
            writing = random.random() < 0.4
            for each in chosen:
                table.put(each, b"x") if writing else table.delete(each)
            live = live | chosen if writing else live - chosen
            random.choice([rig.freeze, rig.flush, *[list] * 8])()
            for _ in range(4):
                bounds = Range(*sorted(map(key, random.choices(range(201), k=2))))
                rest = keys = random.choice([EVERYTHING, bounds])
                reverse, found = random.random() < 0.5, []
                while rest:
                    rows, rest = table.scan(rest, reverse, random.choice([1, 5, 100]))
                    found += rows
                wanted = sorted((k for k in live if keys.start <= k < keys.end), reverse=reverse)
                assert found == wanted


@pytest.mark.parametrize(("level", "differs"), [(levels.FIRST, False), (levels.NEWEST, True)])
def test_the_digest_covers_leases_and_locks_once_the_level_has_risen(level, differs):
    for one, other in (
        (ops.Grant(1000), ops.Grant(2000)),
        (ops.Acquire(b"l", 0, 1000), ops.Acquire(b"l", 0, 1000, shared=True)),
    ):
        digests = {loaded(action, level=level).machine.digest for action in (one, other)}
        assert len(digests) == 1 + differs
