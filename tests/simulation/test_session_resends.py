"""A session write that is sent several times is one write, in whatever order its copies arrive."""

from itertools import permutations

import pytest

from kvstore.sessions.state import SessionState, Write, encode, encode_writes, id_of, time_of
from kvstore.sessions.write_ids import WriteIdWindow
from kvstore.sessions.writers import Written
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.messages import Stamped
from kvstore_cluster.timers import Timers
from kvstore_cluster.waiting import Failure
from tests.simulation import old_copies, run
from tests.simulation.known_seeds import seeds_for
from tests.simulation.operator import add_member
from tests.simulation.referee import Violation
from tests.simulation.snapshot import MemorySnapshot
from tests.simulation.story import cluster, old_cluster, put, said, upgrade
from tests.simulation.test_sessions import CART, MERGED, NO_BACKLOG, everywhere, read, settle, write
from tests.simulation.volume import EVERYTHING
from tests.simulation.workloads.checkpoints import take
from tests.simulation.workloads.sessions import Sessions

WINDOW_MS = 2000
BRIEF = StorageSettings(write_id_ms=WINDOW_MS, flush_ms=50)
SPREADS = pytest.mark.parametrize("timers", [Timers(), NO_BACKLOG], ids=["relayed", "merged"])


def with_id(node, key, value=None, **fields):
    """As a client makes it: with the context and the time of a read."""
    sessions = node.node.sessions
    context = sessions.get(CART + key)[1] if key else sessions.applied
    made = Write(CART + key, value, context=context, **fields)
    made.id = id_of(made, sessions.now_ms, "nonce")
    return made


def send(node, made):
    return node.sim.wait(node.write_session(made))


def take_copy(node, made):
    assert isinstance(send(node, made), Written)


def tombstones(node):
    return list(node.node.session_apply_loop.state.tables.open("graves").items(EVERYTHING))


def outrun_the_backlog(*nodes):
    for node in nodes:
        for value in b"1", b"2":
            write(node, b"filler", value)


@SPREADS
@pytest.mark.parametrize("cut_off_ms", [0, 5 * WINDOW_MS], ids=["briefly", "past the window"])
def test_a_copy_on_a_node_that_was_cut_off_does_not_undo_a_delete(timers, cut_off_ms):
    sim, a, b, c = cluster(timers=timers, storage=BRIEF)
    login = with_id(b, b"user", b"ann")
    with sim.network.isolate(a.id):
        take_copy(b, login)
        write(b, b"user")
        take_copy(a, login)
        outrun_the_backlog(a, b)
        sim.run_for(cut_off_ms)
        for node in b, c:
            node.cut_power()
            node.start()
    settle(sim)
    assert everywhere(sim, b"user") == []
    assert said(a, MERGED) == (timers is NO_BACKLOG)
    sim.run_until(lambda: not any(map(tombstones, sim)), "the ids to be forgotten")
    assert [send(node, login) for node in sim] == [Failure.UNAVAILABLE] * 3


@SPREADS
def test_copies_make_one_version_that_a_later_write_outranks(timers):
    sim, a, b, _ = cluster(timers=timers, storage=BRIEF)
    first = with_id(b, b"k", b"first")
    with sim.network.isolate(a.id):
        take_copy(b, first)
        write(b, b"k", b"later", context={})
        sim.run_for(50)
        take_copy(a, first)
        outrun_the_backlog(a, b)
    settle(sim)
    for node in sim:
        assert [v.value for v in node.node.sessions.get(CART + b"k")[0]] == [b"later", b"first"]


@pytest.mark.parametrize("key", [b"k", b""], ids=["key", "session"])
def test_a_late_copy_of_a_delete_spares_later_writes(key):
    sim, a, b, _ = cluster()
    write(b, b"k", b"old")
    take_copy(b, delete := with_id(b, key))
    write(b, b"k", b"new")
    settle(sim)
    take_copy(a, delete)
    settle(sim)
    assert everywhere(sim, b"k") == [b"new"]


def test_a_late_copy_neither_prolongs_a_ttl_nor_comes_back_after_it():
    sim, a, b, _ = cluster()
    take_copy(b, brief := with_id(b, b"k", b"v", ttl_ms=1000))
    sim.run_for(800)
    take_copy(a, brief)
    sim.run_for(400)
    take_copy(a, brief)
    settle(sim)
    assert everywhere(sim, b"k") == []


def test_every_order_of_delivery_gives_the_same_state():
    put = Write(CART + b"k", b"v", context={})
    put.id = id_of(put, 1, "nonce")
    copies = [Stamped(n, {n: 1}, encode_writes(10 - n, [put], None)) for n in (1, 2, 3)]
    delete = Write(put.place, context={1: 1})
    deleted = Stamped(1, {1: 2}, encode_writes(20, [delete], None))

    def outcome(messages):
        state = SessionState(MemorySnapshot())
        for message in messages:
            list(state.apply(message))
        return state.versions(put.place)

    (version,) = outcome(copies)
    assert version.hlc == 7
    assert all(outcome(order) == [version] for order in permutations(copies))
    for order in permutations([*copies, deleted]):
        if order.index(copies[0]) < order.index(deleted):
            assert outcome(order) == []


def test_a_restarted_node_keeps_its_promise_though_its_clock_went_back():
    sim, a, _, _ = cluster(storage=StorageSettings(write_id_ms=WINDOW_MS, flush_ms=1e9))
    take_copy(a, login := with_id(a, b"user", b"ann"))
    write(a, b"user")
    sim.run_until(lambda: not any(map(tombstones, sim)), "the ids to be forgotten")
    for node in sim:
        node.kill()
    a.clock.wall_offset_ms -= 3_600_000
    a.start()
    sim.run_for(sim.timers.timeout_ms + sim.timers.tick_ms)  # It stops waiting for its peers.
    assert read(a, b"user") == []
    assert send(a, login) is Failure.UNAVAILABLE
    assert a.node.sessions.now_ms - time_of(login.id) >= WINDOW_MS
    take_copy(a, with_id(a, b"user", b"bob"))  # It has no majority, and no cluster clock.
    assert read(a, b"user") == [b"bob"]


def test_a_new_disk_takes_no_id_until_it_has_had_the_clusters_time():
    sim, a, _, c = cluster(storage=BRIEF)
    take_copy(a, login := with_id(a, b"user", b"ann"))
    write(a, b"user")
    sim.run_until(lambda: not any(map(tombstones, sim)), "the ids to be forgotten")
    c.wipe()
    c.clock.wall_offset_ms -= a.node.sessions.now_ms - time_of(login.id) + WINDOW_MS / 2
    with sim.network.drop(lambda packet: packet.receiver == c.id and packet.kind != "Heartbeat"):
        c.start()
        sim.run_until(lambda: c.node.sessions.takes_ids and c.member.causal.slot)
        send(c, login)
    settle(sim)
    assert everywhere(sim, b"user") == []
    take_copy(c, with_id(c, b"user", b"bob"))


def test_an_old_copy_with_a_slow_clock_takes_no_id_that_its_peers_have_forgotten():
    sim, a, _, c = cluster(storage=BRIEF)
    c.clock.wall_offset_ms -= 1000  # So that the copy has a stored lag.
    sim.run_for(300)
    copy = old_copies.take_copy(c)
    take_copy(a, login := with_id(a, b"user", b"ann"))
    write(a, b"user")
    put(a, b"door", b"open")
    sim.run_until(lambda: not any(map(tombstones, sim)), "the ids to be forgotten")
    old_copies.put_back(c, copy)
    c.clock.wall_offset_ms -= a.node.sessions.now_ms - time_of(login.id)
    with sim.network.isolate(c.id):  # Its peers have yet to connect.
        c.start()
        sim.run_for(100)
        late = c.write_session(login)
        sim.run_for(100)
    with sim.network.drop(lambda packet: packet.receiver == c.id and packet.kind != "Heartbeat"):
        assert sim.wait(late) is Failure.UNAVAILABLE
        sim.run_for(1000)
        assert send(c, login) is Failure.UNAVAILABLE
    settle(sim)
    assert everywhere(sim, b"user") == []


def test_a_member_with_no_vote_takes_ids_after_a_restart_on_its_own():
    sim, *voters = cluster(storage=BRIEF)
    sim.wait(sim.spawn(add_member(sim, read_only=True)))
    sim.run_for(2000)
    (reader,) = (node for node in sim if node not in voters)
    for node in sim:
        node.cut_power()
    reader.start()
    sim.run_for(sim.timers.timeout_ms + sim.timers.tick_ms)
    assert read(reader, b"user") == []
    take_copy(reader, with_id(reader, b"user", b"ann"))


def test_ids_are_forgotten_once_a_lost_disk_is_replaced():
    sim, a, b, c = cluster(storage=BRIEF)
    c.wipe()
    take_copy(a, with_id(a, b"user", b"ann"))
    write(a, b"user")
    sim.run_for(3 * WINDOW_MS)
    assert tombstones(a) and tombstones(b)
    c.start()
    sim.run_until(lambda: not any(map(tombstones, sim)), "the ids to be forgotten")


def test_a_checkpoint_has_one_version_of_a_write_and_none_of_a_deleted_one():
    sim, a, b, _ = cluster()
    kept, deleted = with_id(b, b"kept", b"v"), with_id(b, b"deleted", b"v")
    for made in kept, deleted:
        take_copy(b, made)
    write(b, b"deleted")
    with sim.network.drop(lambda packet: packet.kind == "Gossip"):
        for made in kept, deleted:
            a.write_session(made)
        sim.run_for(20)
    sessions = sim.wait(take(b)).sessions
    assert sessions.saved.vector == a.node.sessions.applied
    assert (len(sessions.versions(kept.place)), sessions.versions(deleted.place)) == (1, [])


def test_nothing_new_is_stored_or_sent_at_the_first_level():
    sim, a, b, c = old_cluster(storage=BRIEF)
    write(a, b"k", b"v")
    sim.run_for(2 * WINDOW_MS)
    (version,) = a.node.session_apply_loop.state.versions(CART + b"k")
    old_fields = version.hlc, version.sender, 1, b"v", version.type, 0
    assert a.sessions.snapshot.getter("sessions")(CART + b"k") == encode([old_fields])
    assert encode_writes(1, [Write(b"p")], None) == encode(
        (1, [(b"p", None, version.type, None, 0)])
    )
    assert b"promises" not in a.sessions.snapshot.getter("meta")(b"saved")
    upgrade(a, b)
    assert not a.node.sessions.takes_ids
    upgrade(c)
    sim.run_until(lambda: a.node.sessions.takes_ids)


def ignore_write_ids(plant):
    plant("tests.simulation.workloads.sessions.id_of", lambda *_: b"")


def keep_no_tombstones(plant):
    plant(SessionState, "_add_tombstone", lambda self, place, version: None)


def forget_ids_by_the_clock_alone(plant):
    plant(WriteIdWindow, "forgettable_ms", lambda self, state: self.now_ms - self._window_ms)


BUGS = [ignore_write_ids, keep_no_tombstones, forget_ids_by_the_clock_alone]


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(run, "_choose_workloads", lambda random: [Sessions(random)])
    bug(monkeypatch.setattr)
    with pytest.raises(Violation, match=r"^(session guarantees|exactly once|sessions settle):"):
        for seed in seeds_for(bug, 200):
            run.run_seed(seed)
