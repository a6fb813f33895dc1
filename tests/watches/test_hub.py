"""What the hub costs, counted in sends and bytes."""

import tracemalloc

import pytest

from kvstore.api import limits
from kvstore.api.errors import Overloaded
from kvstore.api.limits import MIB
from kvstore.api.operations import Command, Put, ValueType
from kvstore.frontends.rest.watch_lines import Format
from kvstore.watches.hub import Hub
from kvstore.watches.messages import Subject
from kvstore.watches.watcher import REFUSED, TAKEN, TAKEN_NOW_FULL, Watcher
from tests.state.rig import Rig


class Sink:
    def __init__(self):
        self.sent = []

    def send(self, message):
        self.sent.append(message.encoded or Format.LINES.encode(message))
        return TAKEN


def start(rig, count, **options):
    hub, sinks = Hub(lambda: rig.machine), [Sink() for _ in range(count)]
    for sink in sinks:
        hub.add(Watcher(Subject(b"door", Format.LINES), sink, **options), 0)
    return hub, sinks


def put(rig, value=b"open"):
    rig.apply(Command(Put(b"door", value, ValueType.TEXT)))


def test_many_watchers_that_start_under_steady_writes_come_to_share_their_messages():
    hub, sinks = start(rig := Rig(), 300, revision=0)
    for _ in range(100):
        put(rig)
        hub.advance(0, keeping_up=True)
    while hub.advance(0, keeping_up=True):
        pass
    assert len({id(sink.sent[-1]) for sink in sinks}) == 1


def test_a_slice_of_catching_up_is_bounded_in_bytes():
    put(rig := Rig(), b"v" * MIB)
    for options in {"revision": 0}, {"revision": 1, "owed_initial": True}:
        hub, sinks = start(rig, 30, **options)
        sizes, more = [], True
        while more:
            more = hub.advance(0, keeping_up=True)
            sizes.append(sum(len(data) for sink in sinks for data in sink.sent) - sum(sizes))
        assert sum(sizes) > 30 * MIB and max(sizes) < 13 * MIB


def test_a_watcher_past_the_limit_is_refused_until_one_leaves(monkeypatch):
    monkeypatch.setattr(limits, "WATCHERS_MAX", 3)
    hub, _ = start(Rig(), 3, revision=0)
    extra = Watcher(Subject(b"door", Format.LINES), Sink(), 0)
    with pytest.raises(Overloaded):
        hub.add(extra, 0)
    hub.remove(next(iter(hub.watchers)))
    hub.add(extra, 0)
    assert extra in hub.watchers


def test_a_watcher_of_a_long_key_counts_for_several(monkeypatch):
    monkeypatch.setattr(limits, "WATCHERS_MAX", 9)
    hub, _ = start(Rig(), 0, revision=0)
    first, second = (Watcher(Subject(b"k" * 4096, Format.LINES), Sink(), 0) for _ in range(2))
    hub.add(first, 0)
    with pytest.raises(Overloaded):
        hub.add(second, 0)
    hub.remove(first)
    hub.add(second, 0)


def test_watchers_that_stall_in_the_initial_entries_keep_none_of_them():
    put(rig := Rig(), b"v" * MIB)
    hub, sinks = start(rig, 20, revision=1, owed_initial=True)
    for sink in sinks:
        sink.send = lambda message: TAKEN_NOW_FULL
    tracemalloc.start()
    while hub.advance(0, keeping_up=True):
        pass
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert all(watcher.paused for watcher in hub.watchers) and kept < MIB


def test_a_watcher_that_refuses_is_held_back_alone_and_then_sent_what_it_refused():
    hub, (held, other) = start(rig := Rig(), 2, revision=0)
    hub.advance(0, keeping_up=True)
    held.send = lambda message: REFUSED
    for _ in range(3):
        put(rig)
        hub.advance(0, keeping_up=True)
    watcher = next(iter(hub.watchers))
    hub.resume(watcher)  # It refuses the replay, too.
    hub.advance(0, keeping_up=True)
    assert (len(held.sent), len(other.sent), watcher.paused) == (1, 4, True)

    del held.send
    hub.resume(watcher)
    hub.advance(0, keeping_up=True)
    assert b"".join(held.sent) == b"".join(other.sent)
    put(rig)
    hub.advance(0, keeping_up=True)
    assert held.sent[-1] is other.sent[-1]
