"""What watchers that are behind, or idle, cost, counted in the records that are read."""

from random import Random

import pytest

from kvstore.api.operations import Batch, Command, Delete, Put, Range, Txn, ValueType
from kvstore.state.keys import Keys
from kvstore.state.spans import contains
from kvstore.watches import history_index
from kvstore.watches.hub import PROGRESS_MS, Hub
from kvstore.watches.messages import Subject
from kvstore.watches.watched_spans import WatchedSpans
from kvstore.watches.watcher import REFUSED, TAKEN, TAKEN_NOW_FULL, Watcher
from tests.simulation.watching import small_pieces
from tests.state.rig import Rig


class Follower:
    def __init__(self, hub, span, after, answer=lambda message: TAKEN):
        self.after, self.span, self.answer = after, span, answer
        self.seen, self.reports = [], []
        self.watcher = Watcher(Subject(span, None), self, after)
        hub.add(self.watcher, 0)

    def send(self, message):
        if (delivery := self.answer(message)) is not REFUSED:
            self.seen += [(event.record.revision, event.record.key) for event in message.events]
            self.reports += [] if message.events else [message]
        return delivery

    def prepare(self, events):
        pass

    def due(self, changes):
        return [(at, key) for at, key in changes if at > self.after and contains(self.span, key)]


@pytest.fixture
def reads(monkeypatch):
    serials = []

    def counting(read):
        return lambda keys, serial: serials.append(serial) or read(keys, serial)

    monkeypatch.setattr(Keys, "record", counting(Keys.record))
    monkeypatch.setattr(Keys, "peek", counting(Keys.peek))
    return serials


def write(rig, keys):
    """Each key at a revision of its own. Returns the changes."""
    first = rig.machine.revision + 1
    rig.apply(Command(Batch([Put(key, b"v", ValueType.TEXT) for key in keys])))
    return list(enumerate(keys, first))


def run(hub, now_ms=0):
    while hub.advance(now_ms, keeping_up=True):
        pass


def quiet_span(number):
    return Range.of_prefix(b"%04d/" % number) if number % 2 else b"%04d/quiet" % number


def history_of(rig, count, watchers):
    """Each quiet span changes once, and lies among the busy keys."""
    keys = [b"%04d-busy" % (n % watchers) for n in range(count - watchers)]
    keys += [b"%04d/quiet" % n for n in range(watchers)]
    Random(0).shuffle(keys)
    return write(rig, keys)


@pytest.mark.parametrize("one_by_one", [False, True], ids=["at once", "one by one"])
@pytest.mark.parametrize("apart", [0, 20], ids=["same revision", "many revisions"])
def test_watchers_of_quiet_spans_share_one_reading_of_the_history(reads, apart, one_by_one):
    changes = history_of(rig := Rig(), 5000, watchers=200)
    hub, followers = Hub(lambda: rig.machine), []
    for number in range(200):
        followers.append(Follower(hub, quiet_span(number), after=number * apart))
        if one_by_one:
            changes += write(rig, [b"busy"])
            run(hub)
    run(hub)
    assert len(reads) < 5200 + 200 * 40
    assert all(each.seen == each.due(changes) for each in followers)


def test_watchers_spread_over_more_history_than_the_index_holds_meet(reads, monkeypatch):
    monkeypatch.setattr(history_index, "_BLOCK_RECORDS", 100)
    monkeypatch.setattr(history_index, "_BYTES_MAX", 0)
    changes = history_of(rig := Rig(), 10_000, watchers=50)
    hub = Hub(lambda: rig.machine)
    followers = [Follower(hub, quiet_span(n), after=200 * n) for n in range(50)]
    run(hub)
    assert len(reads) < 3 * 10_000  # Each by itself, they would read 250,000.
    assert all(each.seen == each.due(changes) for each in followers)


def test_a_watcher_that_starts_far_back_does_not_delay_the_others(reads, monkeypatch):
    monkeypatch.setattr(history_index, "_BLOCK_RECORDS", 100)
    history_of(rig := Rig(), 20_000, watchers=10)
    hub = Hub(lambda: rig.machine)
    far = Follower(hub, quiet_span(1), after=0)
    hub.advance(0, keeping_up=True)
    near = Follower(hub, quiet_span(3), after=19_500)
    while near.watcher.revision < 20_000:
        hub.advance(0, keeping_up=True)
    assert far.watcher.revision < 5000


def test_changes_that_nobody_watches_are_not_read_and_reports_are_shared(reads):
    rig = Rig()
    hub = Hub(lambda: rig.machine)
    followers = [Follower(hub, quiet_span(n), after=0) for n in range(100)]
    run(hub)
    write(rig, [b"%04d-busy" % n for n in range(100)])
    run(hub, PROGRESS_MS)
    assert len(reads) <= 1
    assert {id(each.reports[-1]) for each in followers} == {id(followers[0].reports[-1])}
    assert followers[0].reports[-1].revision == 100


def test_the_quick_test_for_a_watched_key_agrees_with_the_spans():
    random, watched, spans = Random(0), WatchedSpans(), {}
    keys = [b"", *(bytes([n]) for n in range(20))]
    for item in range(500):
        if len(spans) > random.randrange(8):
            gone = random.choice(list(spans))
            watched.remove(spans.pop(gone), gone)
        else:
            spans[item] = random.choice([random.choice(keys), Range(*random.choices(keys, k=2))])
            watched.add(spans[item], item)
        for key in keys:
            due = [item for item, span in spans.items() if contains(span, key)]
            assert sorted(watched.at(key)) == due and watched.has_any([key]) == bool(due)


@pytest.mark.parametrize("seed", range(40))
def test_slow_and_held_back_watchers_from_any_revision_get_each_change_once(seed):
    random, rig, followers = Random(seed), Rig(), []
    hub, keys = Hub(lambda: rig.machine), [b"%02d" % n for n in range(30)]

    def answer(message):
        may_refuse = message.events and message.is_first_part
        return random.choice([TAKEN, TAKEN, TAKEN_NOW_FULL, REFUSED if may_refuse else TAKEN])

    def advance():
        for each in followers:
            if each.watcher.paused and random.random() < 0.5:
                hub.resume(each.watcher)
        return hub.advance(0, keeping_up=True)

    with small_pieces(random):
        for _ in range(60):
            chosen = random.sample(keys, random.choice([1, 1, 3, 20]))
            writes = [random.choice([Put(k, b"v", ValueType.TEXT), Delete(k)]) for k in chosen]
            rig.apply(Command(Txn([], writes)))
            if random.random() < 0.4:
                start = random.randrange(25)
                span = random.choice([keys[start], Range(keys[start], keys[start + 3])])
                after = random.randint(0, rig.machine.revision)
                followers.append(Follower(hub, span, after, answer))
            for _ in range(random.randrange(3)):
                advance()
        while advance() or any(each.watcher.paused for each in followers):
            pass
    stored = rig.machine.keys
    records = map(stored.record, range(1, stored.counters.serial + 1))
    changes = [(record.revision, record.key) for record in records]
    assert all(each.seen == each.due(changes) for each in followers)


def test_a_change_that_is_missing_from_the_latest_keys_is_still_sent():
    write(rig := Rig(), [b"busy"] * 5)
    hub = Hub(lambda: rig.machine)
    follower = Follower(hub, b"door", after=5)
    run(hub)
    write(rig, [b"door"])
    rig.machine.keys.latest_keys.pop()  # As if it had been stored in bulk.
    write(rig, [b"busy"])
    run(hub)
    assert follower.seen == [(6, b"door")]
