"""Members come and go; and the bugs that a change of membership invites."""

import pytest

from kvstore.sessions.state import Write, place_of
from kvstore_cluster.context import Context
from kvstore_cluster.membership.reconfiguration import Reconfiguration, Remove
from kvstore_cluster.waiting import Failure
from tests.simulation.operator import add_member, remove_member
from tests.simulation.referee import Violation
from tests.simulation.story import add, cluster, get, put, said, send_put

CART = place_of(b"cart") + b"item"


def join(sim, **options):
    return sim.wait(sim.spawn(add_member(sim, **options)))


def remove(server):
    server.sim.wait(server.sim.spawn(remove_member(server.sim, server)))


def write_cart(node):
    return node.sim.wait(node.write_session(Write(CART, b"apple"))).clock


def read_cart(node, token, **options):
    return node.sim.wait(node.read_session(CART, token=token, **options))


def test_a_newcomer_votes_only_once_it_has_the_sessions():
    sim, one = cluster(1)
    write_cart(one)
    with sim.network.drop(lambda packet: packet.kind in ("Gossip", "Gap")):
        joining = sim.spawn(add_member(sim))
        sim.run_until(lambda: len(one.member.log.membership.addresses) == 2)
        sim.run_for(3000)
        assert list(one.member.log.membership.disks) == [one.id]
    sim.wait(joining)
    sim.run_until(lambda: len(one.member.log.membership.disks) == 2)


def test_a_member_is_not_removed_while_it_alone_has_a_session_write():
    sim, one, two, _ = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Gossip"):
        one.write_session(Write(CART, b"apple"))
        sim.run_for(200)
        removing = sim.spawn(remove_member(sim, one))
        sim.run_for(2000)
        assert one.id in two.member.log.membership.addresses
    sim.wait(removing)
    assert read_cart(two, {}) == [b"apple"]


def test_a_promise_from_a_disk_since_wiped_loses_no_write():
    sim, c, b, a = cluster()
    late = sim.network.hold(lambda packet: packet.kind == "Promise")
    # B must not hear of the new disk first, or it would ignore what the old one said.
    unaware = sim.network.drop(
        lambda p: (p.kind, p.sender, p.receiver) == ("Heartbeat", c.id, b.id)
    )
    with unaware, sim.network.cut([(a.id, b.id), (b.id, a.id)]):
        with sim.network.cut([(c.id, a.id)]):
            b.report(b.member.bully.take_over)
            sim.run_until(lambda: late.kept)
            b.process.pause()  # So that it is still a candidate when the promise comes.
            c.wipe()
        c.start()
        written = sim.wait(send_put(a, b"door", b"open"))
        assert said(c, "joined cluster")
        # A cannot commit with the new disk, because only B could help to remove the old one.
        assert written is Failure.UNKNOWN
        late.lift()
        b.process.resume()
        sim.run_until(lambda: b.leading)
    put(c, b"window", b"open")
    assert [get(node, b"window") for node in sim.settle()] == [b"open"] * 3


def test_a_write_that_waits_for_a_new_disk_survives_the_old_disks_late_promise():
    sim, c, b, a = cluster()
    late = sim.network.hold(lambda packet: packet.kind == "Promise")
    with sim.network.isolate(a.id):
        b.report(b.member.bully.take_over)
        sim.run_until(lambda: late.kept)
        b.process.pause()
        c.wipe()
    c.start()
    written = send_put(a, b"door", b"open", timeout_ms=20_000)
    sim.run_for(1000)
    assert not written.done  # The new disk gets no vote without B, and so without B's epoch.
    b.process.resume()
    late.lift()
    assert sim.wait(written).status == 200
    assert [get(node, b"door") for node in sim.settle()] == [b"open"] * 3


def test_a_token_blocks_nothing_once_the_only_disk_with_its_write_has_been_replaced():
    sim, one, two, _ = cluster()
    with sim.network.isolate(one.id):
        sim.run_for(2 * sim.timers.timeout_ms)
        token = write_cart(one)
        assert read_cart(two, token) is Failure.UNAVAILABLE
        one.wipe()
    sim.start().settle()
    assert [read_cart(node, token) for node in sim] == [[]] * 3
    assert [read_cart(node, token, timeout_ms=1) for node in sim] == [[]] * 3
    assert read_cart(two, write_cart(one)) == [b"apple"]


def test_a_newcomer_does_not_take_a_disk_it_has_yet_to_meet_for_one_that_has_left():
    sim, one, _, _ = cluster()
    token = write_cart(one)
    assert read_cart(sim.new_server(), token) is Failure.UNAVAILABLE


def test_a_token_from_a_disk_that_is_too_new_to_be_known_is_waited_for():
    sim, one, two, _ = cluster()
    with sim.network.isolate(two.id):
        one.wipe()
        one.start()
        sim.run_until(lambda: one.service.cluster)
        token = write_cart(one)
    assert read_cart(two, token) == [b"apple"]


def test_a_replica_that_was_removed_while_away_disturbs_nobody_and_stops():
    sim, one, two, three = cluster()
    with sim.network.isolate(two.id):
        sim.run_for(10 * sim.timers.timeout_ms)
        remove(two)
        two.report(two.member.bully._stand)  # The worst it could have done meanwhile.
        sim.run_for(100)
        assert two.epoch > three.epoch
    for count in range(1, 21):
        assert add(one, b"count") == count
        sim.run_for(sim.timers.heartbeat_ms)
    assert not two.up and said(two, "has been removed")
    assert sim.referee.primaries == {1: three} and three.leading


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("node", [1, 3], ids=["replica", "primary"])
def test_a_node_that_is_asked_to_remove_itself_answers_before_it_stops(node, seed):
    sim, *_ = cluster(seed=seed)
    (server := sim.servers[node]).dismissed = True
    outcome = sim.wait(server.change_members(Remove(node)))
    assert outcome.membership.disks.keys() == {1, 2, 3} - {node}
    sim.run_until(lambda: not server.up)


def test_four_nodes_survive_their_primary_in_the_middle_of_a_removal():
    sim, one, two, three, four = cluster(4)
    one.dismissed = True
    with sim.network.cut([(four.id, two.id), (four.id, three.id)]):
        four.change_members(Remove(one.id))
        sim.run_until(lambda: one.id not in four.member.log.membership.disks)
        sim.run_for(20)
        four.kill()
    # Had node 1 been sent its own removal, it would neither stand nor back a shorter log.
    assert add(two, b"count") == 1


def test_the_last_node_left_restarts_with_its_old_flags():
    _, one, two, three = cluster()
    remove(three)
    remove(two)
    one.kill()
    one.start()
    assert add(one, b"count") == 1


def two_removals_reach_only_one_replica():
    sim, one, two, _, four, five = cluster(5)
    one.dismissed = two.dismissed = True
    with sim.network.isolate(four.id, five.id):
        for node in one, two:
            five.change_members(Remove(node.id))
        send_put(five, b"door", b"open")
        sim.run_for(2000)
    assert add(four, b"count") == 1


def a_new_disk_meets_a_node_that_missed_a_write():
    sim, one, two, three = cluster()
    with sim.network.isolate(two.id):
        put(three, b"door", b"open")
        one.wipe()
        with sim.network.drop(lambda packet: packet.kind == "Append"):
            one.start()
            sim.run_until(lambda: said(one, "joined cluster"))
            sim.run_for(100)
            three.kill()
    sim.run_for(2000)
    three.start()
    assert get(two, b"door") == b"open"


def start_a_change_before_the_last_has_committed(plant):
    plant(Reconfiguration, "_may_change", lambda self: self._replication.established)


def let_a_new_disk_vote_at_once(plant):
    plant(Context, "votes", lambda self, node, disk: node in self.log.membership.disks)


@pytest.mark.parametrize(
    ("story", "bug", "promise"),
    [
        (
            two_removals_reach_only_one_replica,
            start_a_change_before_the_last_has_committed,
            "safe commit",
        ),
        (
            a_new_disk_meets_a_node_that_missed_a_write,
            let_a_new_disk_vote_at_once,
            "complete primary",
        ),
    ],
)
def test_a_story_ends_well_and_catches_its_planted_bug(story, bug, promise, monkeypatch):
    story()
    bug(monkeypatch.setattr)
    with pytest.raises(Violation, match=f"^{promise}:"):
        story()


def test_a_newcomer_takes_no_session_write_until_its_addition_has_committed():
    """The addition may yet be undone, and no backup would know of the node."""
    sim, a, _, _ = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Ack"):
        joining = sim.spawn(add_member(sim))
        sim.run_until(lambda: 4 in sim.primary.member.log.membership.addresses)
        newcomer = sim.servers[4]
        with sim.network.drop(lambda packet: packet.kind == "Append"):
            written = sim.wait(newcomer.write_session(Write(CART, b"apple"), 500))
        assert written is Failure.UNAVAILABLE
    sim.wait(joining)
    sim.settle()
    assert read_cart(a, write_cart(newcomer)) == [b"apple"]
