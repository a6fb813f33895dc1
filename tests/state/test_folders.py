"""A list of one level agrees with a scan of every key, and costs much less."""

from random import Random

import pytest
from msgspec.structs import replace

from kvstore.api.operations import Batch, Command, Delete, DeleteRange, List, Put, Range, ValueType
from kvstore.state import range_counts
from kvstore.state.folders import Level, list_level
from kvstore.state.steps import finish
from kvstore_cluster import levels
from tests.state.rig import Rig, read


def put(key, size):
    return Put(key, b"v" * size, ValueType.TEXT)


def random_write(random):
    parts = [random.choice([b"a", b"b", b"\xff", b""]) for _ in range(random.randint(0, 3))]
    key = b"/".join([*parts, b"%d" % random.randrange(12)])
    if random.random() < 0.004:
        return DeleteRange(Range.of_prefix(key[:3]))
    return Delete(key) if random.random() < 0.2 else put(key, random.randrange(50))


def expected(rig, level, revision):
    found = {}
    for key, value, *_ in finish(read(rig.machine, revision)):
        if key.startswith(level.prefix):
            head, delimiter, _ = key[len(level.prefix) :].partition(level.delimiter)
            count, size = found.get(name := level.prefix + head + delimiter, (0, 0))
            found[name] = count + 1, size + len(key) + len(value)
    return found


@pytest.mark.parametrize("feature_level", [levels.FIRST, levels.NEWEST])
@pytest.mark.parametrize("seed", range(4))
def test_the_pages_show_one_revision_while_keys_change(seed, feature_level, monkeypatch):
    monkeypatch.setattr(range_counts, "SEGMENT_KEYS", 8)
    random, rig = Random(seed), Rig(level=feature_level)
    for reverse in [False, True] * 4:
        rig.apply(Command(Batch([random_write(random) for _ in range(400)])))
        prefix, delimiter = random.choice([b"", b"a/", b"\xff"]), random.choice([b"/", b"/\xff"])
        level = Level(prefix, delimiter, random.choice([0, 0, 40, 700, 1500]))
        if rig.machine.keys.counts:
            rig.machine.keys.counts.split_large(random.choice([0, 100]))
        revision = rig.machine.revision - random.choice([0, 0, 10, 300])
        wanted, found, totals = expected(rig, level, revision), [], []
        listing = List(Range.of_prefix(level.prefix), random.choice([2, 50]), reverse)
        while listing.range:
            steps = list_level(rig.machine, level, replace(listing, revision=revision))
            try:
                while True:
                    next(steps)
                    if random.random() < 0.03:
                        rig.apply(Command(random_write(random)))
            except StopIteration as stop:
                page = stop.value
            shown = [(it.prefix, (it.count, it.size)) for it in page.folders]
            shown += [(it.key, (1, n)) for it, n in zip(page.keys.records, page.sizes, strict=True)]
            assert len(shown) == listing.limit or not page.rest
            found += sorted(shown, reverse=reverse)
            totals += [(page.total.count, page.total.size)] if page.total else []
            listing.range = page.rest
        large = [it for it in wanted.items() if it[1][1] >= level.bytes_min]
        assert found == sorted(large, reverse=reverse)
        assert totals == [tuple(map(sum, zip((0, 0), *wanted.values(), strict=True)))]


def test_a_page_costs_no_more_for_larger_folders():
    def work(keys_each):
        rig = Rig()
        puts = [put(b"%d/%05d" % (n, m), 1) for n in range(3) for m in range(keys_each)]
        rig.apply(Command(Batch(puts[:1])))
        rig.apply(Command(Batch(puts)))
        rig.machine.keys.counts.split_large(1000)
        return sum(list_level(rig.machine, Level(b"", b"/"), List(Range.of_prefix(b""), 10)))

    assert work(5000) == work(500) < 500


def test_large_keys_and_folders_are_found_without_reading_the_small_ones():
    rig = Rig()
    rig.apply(Command(put(b"4000", 30_000)))
    small = [put(b"%04d/%d" % (n, m), 1) for n in range(5000) for m in range(4)]
    rig.apply(Command(Batch(small + [put(b"2000/%04d" % n, 1) for n in range(2500)])))
    rig.machine.keys.counts.split_large(1000)
    listing = List(Range.of_prefix(b""), 10, revision=rig.machine.revision)
    assert sum(list_level(rig.machine, Level(b"", b"/", 20_000), listing)) < 2500
    rig.apply(Command(Batch([Delete(b"2000/%04d" % n) for n in range(2000)] + [Delete(b"4000")])))
    page = finish(list_level(rig.machine, Level(b"", b"/", 20_000), listing))
    assert ([it.prefix for it in page.folders], page.sizes) == ([b"2000/"], [30_004])
