"""A watch gets every change in order, or ends with an error. `WatchClient` checks each line."""

import pytest

from kvstore.api.errors import HistoryTrimmed
from kvstore.api.operations import END, Batch, Command, Delete, Put, Range, Txn, ValueType
from kvstore.frontends.rest.watch_lines import Format
from kvstore.state.steps import SLICE
from kvstore.storage.settings import StorageSettings
from kvstore.watches.hub import CUT_OFF_MS, PROGRESS_MS
from kvstore.watches.messages import Subject
from tests.simulation.story import FORGETFUL, cluster, put, said
from tests.simulation.watching import WatchClient

EVERYTHING = Subject(Range(b"", END), Format.LINES)


def watch(node, after=None, subject=EVERYTHING, **options):
    watch_client = WatchClient(node.sim.referee, subject)
    watch_client.revision = after
    stream, opening = watch_client.connect(node, **options)
    assert node.sim.wait(opening) is None
    return watch_client, stream


def read_all(watch_client, stream):
    stream.server.sim.run_for(5)
    while stream.unread:
        watch_client.read(stream)
        stream.server.sim.run_for(5)
    return watch_client.revision


def puts(count, size=1):
    return [Put(b"%05d" % n, b"v" * size, ValueType.TEXT) for n in range(count)]


def write(node, action):
    assert node.sim.wait(node.write(Command(action))).status == 200


def test_a_watch_that_should_begin_with_a_trimmed_delete_is_refused():
    sim, one, *_ = cluster(storage=StorageSettings(history_ms=0))
    put(one, b"door", b"shut")
    write(one, Delete(b"door"))
    assert read_all(*watch(one, after=1)) == 2
    sim.run_until(lambda: one.node.apply_loop.machine.keys.counters.floor == 2)

    late = WatchClient(sim.referee, EVERYTHING)
    late.revision = 1
    assert isinstance(sim.wait(late.connect(one)[1]), HistoryTrimmed)
    at_the_floor = watch(one, after=2, subject=EVERYTHING._replace(previous=True))
    put(one, b"door", b"new")
    assert read_all(*at_the_floor) == 3


def test_slow_watches_hold_nothing_up_and_end_with_an_error_at_the_gap():
    sim, one, two, _ = cluster(storage=StorageSettings(history_bytes_max=20_000))
    slow = [watch(one, room=1000) for _ in range(200)]
    quick = watch(one)
    for turn in range(1, 21):
        write(two, Batch(puts(10, size=300)))
        assert read_all(*quick) == 10 * turn
    sim.run_for(1000)
    for watch_client, stream in slow:
        assert len(stream.unread) < 10_000  # Of ten times that.
        assert read_all(watch_client, stream) == 10
        assert stream.over and stream.error == "history_trimmed"
    assert len(one.node.hub.watchers) == 1


def test_a_progress_line_never_comes_ahead_of_the_events_that_it_covers():
    sim, one, two, _ = cluster()
    watch_client, stream = watch(one, room=1)
    read_all(watch_client, stream)
    write(two, Batch(puts(30, size=20_000)))
    sim.run_for(PROGRESS_MS + 100)
    while not any(not line["events"] for line in stream.lines[1:]):
        assert stream.unread
        watch_client.read(stream)
        sim.run_for(5)
    stream.close()

    notice = next(line["revision"] for line in stream.lines[1:] if not line["events"])
    assert 0 < notice < 30
    assert read_all(*watch(two, after=notice)) == 30


def test_an_idle_watch_is_told_how_far_the_store_has_come():
    sim, one, two, _ = cluster()
    watch_client, stream = watch(one, subject=Subject(b"quiet", Format.LINES))
    put(two, b"door", b"open")
    sim.run_for(2 * PROGRESS_MS + 100)
    watch_client.read(stream)
    assert stream.lines == [{"revision": revision, "events": []} for revision in (0, 1, 1)]


@pytest.mark.parametrize("room", [1, 1 << 20], ids=["slow", "quick"])
def test_a_watch_carries_on_through_a_state_transfer(room):
    sim, one, two, _ = cluster(storage=FORGETFUL)
    watching = watch(one, room=room)
    put(two, b"door", b"0")
    with sim.network.isolate(one.id):
        for count in range(20):
            put(two, b"door", b"%d" % count)
            sim.run_for(50)
    sim.settle()
    assert said(one, "copied the state")
    put(one, b"door", b"last")
    assert read_all(*watching) == 22


@pytest.mark.parametrize("victim", [1, 3], ids=["replica", "primary"])
def test_a_node_that_is_cut_off_ends_its_streams(victim):
    sim, _, two, _ = cluster()
    watch_client, stream = watch(sim.servers[victim])
    _, elsewhere = watch(two)
    with sim.network.isolate(victim):
        sim.run_for(CUT_OFF_MS - 100)
        assert not stream.over
        put(two, b"door", b"open")
        sim.run_for(1500)
        watch_client.read(stream)
        assert stream.over and stream.error == "unavailable" and not elsewhere.over
        assert read_all(*watch(two, after=watch_client.revision)) == 1


def test_a_very_large_revision_reaches_slow_and_quick_watchers_whole():
    sim, one, two, _ = cluster()
    watches = [watch(one), watch(one, room=1)]
    for watching in watches:
        read_all(*watching)
    writing = two.write(Command(Txn([], puts(8 * SLICE, size=200))))
    keys = one.node.apply_loop.machine.keys
    sim.run_until(lambda: keys.counters.serial)
    watches.append(watch(one, causal=True))
    assert keys.counters.revision == 0  # It began while the revision was half stored.
    sim.wait(writing)
    put(two, b"door", b"open")
    sim.settle()
    for watch_client, stream in watches:
        assert read_all(watch_client, stream) == 2
        assert [len(line["events"]) for line in stream.lines] == [0, 8 * SLICE, 1]


def test_a_watcher_that_falls_behind_is_not_sent_the_initial_entries_again():
    _, one, *_ = cluster()
    put(one, b"door", b"shut")
    watch_client, stream = watch(one, initial=True, room=1)
    read_all(watch_client, stream)
    put(one, b"door", b"open")
    assert read_all(watch_client, stream) == 2
    assert ["initial" in line for line in stream.lines] == [True, False, False]


def test_a_node_that_hears_the_primary_but_cannot_keep_up_ends_its_streams():
    sim, one, two, three = cluster(storage=FORGETFUL)
    (mute, unheard), (stuck, unapplied) = watch(one), watch(two)
    with sim.network.cut([(one.id, two.id), (one.id, three.id)]):
        sim.run_for(2 * CUT_OFF_MS)
    two.state_writer.pause()
    put(three, b"door", b"open")
    sim.run_for(3 * CUT_OFF_MS)
    mute.read(unheard)
    stuck.read(unapplied)
    assert unheard.error == unapplied.error == "unavailable"
