"""What a restore makes of a state: rewinding it, and numbering what comes next."""

from random import Random

import pytest

from kvstore.api.errors import HistoryTrimmed
from kvstore.api.operations import Command, Put, ValueType
from kvstore.backup.new_cluster import rewind, start_new_cluster
from kvstore.state import history
from kvstore.state.keys import Record, decode_head, deletion
from kvstore.state.machine import Trim
from kvstore.state.outcomes import RETENTION_MS
from kvstore.state.steps import finish
from tests.state.rig import EVERYTHING, Rig, read

NOW_MS = 1_800_000_000_000
INDEXES = "expiries", "lease_keys"


def put(rig, key, idempotency_key=b""):
    return rig.apply(Command(Put(key, b"v", ValueType.TEXT), idempotency_key))


def rows(machine):
    heads = machine.keys.scan(EVERYTHING, machine.revision, False, 100)[0]
    live = {key: decode_head(head) for key, head in heads.items() if decode_head(head).version}
    return live, [list(machine.tables.open(name).items(EVERYTHING)) for name in INDEXES]


def change_something(keys, random):
    key, revision = b"%d" % random.randrange(4), keys.counters.revision + 1
    old = keys.head(key, revision)
    if old and random.random() < 0.4:
        record = deletion(key, old.serial, revision, hlc=revision)
    else:
        record = Record(key, b"%d" % revision, ValueType.TEXT, revision, revision, 1, revision, 0)
        if old:
            record.created, record.version, record.previous = (
                old.created,
                old.version + 1,
                old.serial,
            )
        record.expires_ms, record.lease = random.choice([(0, 0), (revision, 0), (0, 7)])
    keys.store(record, old)
    keys.counters.revision = revision


@pytest.mark.parametrize("seed", range(10))
def test_a_rewind_gives_the_keys_and_indexes_of_that_revision(seed):
    random, machine, seen = Random(seed), Rig().machine, {}
    for revision in range(1, 41):
        change_something(machine.keys, random)
        seen[revision] = finish(read(machine, revision)), rows(machine)
        finish(machine.keys.trim(random.randrange(min(revision, 25)), 1 << 30, 100))
    floor = machine.keys.counters.floor
    with pytest.raises(HistoryTrimmed):
        finish(rewind(machine, floor - 1))
    for revision in range(40, floor - 1, -1):
        finish(rewind(machine, revision))
        assert (finish(read(machine, revision)), rows(machine)) == seen[revision]


def test_the_history_that_a_restore_hides_is_trimmed_in_the_end():
    rig = Rig()
    for _ in range(20):
        put(rig, b"k")
    finish(start_new_cluster(rig.machine, 1, 1, NOW_MS))
    rig.apply(Trim(0, 1 << 30))
    assert rig.rows("history") == 1 and rig.machine.keys.counters.history_bytes == 0


def test_no_time_names_a_revision_from_before_a_restore():
    rig = Rig()
    put(rig, b"k")
    finish(start_new_cluster(rig.machine, 1, 1, NOW_MS))
    assert history.revision_at(rig.machine.keys, NOW_MS + 1) == rig.machine.revision
    with pytest.raises(HistoryTrimmed):
        history.revision_at(rig.machine.keys, NOW_MS - 1)


def test_a_slow_clock_reuses_no_revision_that_a_rewind_undid_or_that_came_after_the_backup():
    rig = Rig()
    finish(start_new_cluster(rig.machine, 1, 1, NOW_MS))
    first, rig.wall_ms = rig.machine.revision, NOW_MS + 60_000
    last = [put(rig, b"k").revision for _ in range(5)][-1]
    finish(rewind(rig.machine, first))
    finish(start_new_cluster(rig.machine, 1, 1, wall_ms=0))
    assert rig.machine.revision > last + 1_000_000


def test_a_write_that_was_rewound_and_sent_again_is_remembered_for_the_full_time():
    rig = Rig()
    put(rig, b"k", b"once")
    finish(rewind(rig.machine, 0))
    rig.time_ms = RETENTION_MS
    assert not put(rig, b"k", b"once").replayed
    rig.time_ms += 1000
    rig.apply(Trim(0, 1 << 30))
    assert put(rig, b"k", b"once").replayed
