"""Checkpoints across lost copies, relays and absent members; and a bug that random runs catch."""

import pytest

from kvstore.sessions.state import Write, place_of
from kvstore_cluster.membership.reconfiguration import Remove
from kvstore_cluster.snapshot import Snapshots
from kvstore_cluster.waiting import Failure
from tests.simulation import run
from tests.simulation.referee import Violation
from tests.simulation.story import cluster, put
from tests.simulation.workloads.checkpoints import Checkpoints, take

PLACE = place_of(b"cart", b"k")


def values(opened):
    assert not isinstance(opened, Failure)
    return [version.value for version in opened.sessions.versions(PLACE)]


def between(sender, receiver, *kinds):
    return lambda packet: packet[:2] == (sender.id, receiver.id) and packet.kind in kinds


def test_a_checkpoint_has_a_write_whose_copy_was_lost_in_a_reconnect():
    sim, a, b, _ = cluster()
    with sim.network.drop(between(b, a, "Gossip")):
        written = sim.wait(b.write_session(Write(PLACE, b"v")))
        sim.network.reconnect(a.id, b.id)
    for node in sim:  # So that the checkpoint's own relay is the only one.
        node.member.causal.on_tick = node.member.causal.advance = lambda: None
    assert written.copies == 2 and a.member.causal.hold_back.vector == {}
    assert values(sim.wait(take(a))) == [b"v"]


def test_a_checkpoint_names_a_member_that_is_down_and_has_the_rest():
    sim, a, b, c = cluster()
    b.kill()
    put(c, b"k", b"v")
    sim.wait(c.write_session(Write(PLACE, b"v")))
    opened = sim.wait(take(a))
    assert values(opened) == [b"v"] and opened.keys.keys.head(b"k", 0)
    assert opened.manifest.left_out == [b.id]


def test_a_message_is_in_its_channel_though_a_later_relay_overtook_it():
    sim, a, b, c = cluster()
    with sim.network.hold(between(b, a, "Gossip", "Marker", "Report")):
        with sim.network.hold(between(b, c, "Gossip", "Marker")):
            b.write_session(Write(PLACE, b"v"))
            sim.run_for(10)
            taking = take(a)
            sim.run_until(lambda: sim.network.sent["Marker"] == 6)
        sim.run_until(lambda: a.member.causal.vector)
    assert values(sim.wait(taking)) == [b"v"]


def test_a_write_from_after_the_cut_cannot_enter_it_through_a_member_that_is_left_out():
    sim, a, b, c, _, e = cluster(5)
    with sim.network.cut([(a.id, b.id), (b.id, a.id)]):
        sim.run_for(1000)
        with sim.network.hold(lambda p: p.receiver == c.id and p.kind == "Marker"):
            held = sim.network.hold(
                lambda p: p.receiver == c.id and p.sender != b.id and p.kind == "Gossip"
            )
            taking = take(a)
            sim.run_until(lambda: sim.network.sent["Marker"] == 9)
            e.write_session(Write(PLACE, b"v"))
            sim.run_until(lambda: c.member.causal.vector)
        held.lift()
        assert sim.wait(taking).manifest.left_out == [b.id]


def test_a_removed_members_message_is_not_held_for_causes_that_left_with_it():
    sim, a, b, c = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Gossip"):
        sim.wait(b.write_session(Write(PLACE, b"lost"), timeout_ms=10))
    with sim.network.drop(between(b, c, "Gossip")):
        b.write_session(Write(PLACE, b"held"))
        sim.run_until(lambda: len(a.member.causal.hold_back))
        b.kill()
    sim.wait(c.change_members(Remove(b.id)))
    sim.run_until(lambda: not len(a.member.causal.hold_back), within_ms=1000)


def test_not_recording_channels_is_caught(monkeypatch):
    monkeypatch.setattr(Snapshots, "_record_channel", lambda *_: None)
    monkeypatch.setattr(run, "_choose_workloads", lambda random: [Checkpoints(random)])
    with pytest.raises(Violation, match=r"^consistent cut:"):
        for seed in range(50):
            run.run_seed(seed)
