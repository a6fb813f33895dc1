"""Bootstrap, failover and hand-over."""

import pytest

from kvstore_cluster.timers import Timers
from kvstore_cluster.waiting import Failure
from tests.effort import amount
from tests.simulation.simulation import Simulation
from tests.simulation.story import add, cluster, get, put, said, send_add


def test_a_candidate_whose_requests_were_all_lost_soon_follows_a_primary_again():
    sim, one, two, three = cluster()
    three.kill()
    sim.run_until(lambda: two.member.log.hard_state.promised == two.id and two.epoch == 2)
    with sim.network.isolate(two.id):
        three.start()
        assert add(one, b"count") == 1
        sim.run_for(2000)
        assert two.member.bully.primary is None

    sim.run_until(lambda: two.member.following, within_ms=sim.timers.timeout_ms)
    assert add(two, b"count") == 2


def test_writes_from_a_node_that_lags_through_two_elections_are_applied_once():
    sim, one, two, three, four, five = cluster(5)

    def is_news(packet):  # Node 1 hears of each primary, and gets none of their entries.
        return packet.receiver == one.id and b"news" in packet.data

    with sim.network.drop(is_news):
        put(five, b"news", b"first epoch")
        sim.run_for(100)
        five.kill()
        put(four, b"news", b"second epoch")
        sim.run_for(100)
        before = send_add(one, b"count")
        sim.run_for(100)
        four.kill()
        sim.run_until(lambda: not one.member.following)
        during = send_add(one, b"count")
        sim.run_until(lambda: sim.primary is three)
        five.start()
        sim.run_for(1000)
        assert get(two, b"count") == b"2"
        assert not (before.done or during.done)

    assert sim.wait(before).status == sim.wait(during).status == 200
    assert [get(node, b"count") for node in sim.start().settle()] == [b"2"] * 5


@pytest.mark.parametrize("victim", [1, 2, 3])
def test_a_crash_at_any_step_of_bootstrap_leaves_exactly_one_cluster(victim):
    stride = amount(quick=3, thorough=1)  # With 3, the victims take turns at the steps.
    steps, founded = victim % stride, False
    while not founded:
        sim = Simulation().start()
        sim.scheduler.run_events(steps := steps + stride)
        founded = bool(sim.referee.entries)
        sim.servers[victim].cut_power()
        sim.start()
        assert [add(node, b"count") for node in sim] == [1, 2, 3]
        assert len({node.service.cluster for node in sim}) == 1
        assert all(node.member.context.voting for node in sim)


def test_the_primary_stays_when_a_replica_is_cut_off_for_many_timeouts():
    sim, one, two, three = cluster()
    with sim.network.isolate(two.id):
        for count in range(1, 21):
            assert add(one, b"count") == count
            sim.run_for(sim.timers.timeout_ms)
    assert add(two, b"count") == 21
    sim.run_for(2 * sim.timers.steady_ms)
    assert sim.referee.primaries == {1: three}


def test_no_request_fails_while_the_role_is_handed_over_and_back():
    sim, one, two, three = cluster(timers=Timers(steady_ms=500))
    replies = []

    async def keep_adding(node):
        while len(sim.referee.primaries) < 3:
            # So little time that waiting out a silent primary would fail the request.
            replies.append(await send_add(node, b"count", timeout_ms=sim.timers.timeout_ms / 2))

    clients = [sim.spawn(keep_adding(node)) for node in (one, two)]
    sim.run_for(100)
    three.shut_down()
    sim.run_until(lambda: not three.up)
    assert sim.primary is two
    three.start()
    for client in clients:
        sim.wait(client)

    assert sim.primary is three
    assert said(two, "handing the primary's role to node 3")
    assert not [reply for reply in replies if isinstance(reply, Failure)]
    assert get(three, b"count") == b"%d" % len(replies)


def test_a_primary_that_is_back_with_an_empty_disk_before_anyone_missed_it_is_replaced():
    sim, one, two, three = cluster()
    add(one, b"count")
    three.wipe()
    three.start()
    assert add(two, b"count") == 2
    assert get(three, b"count") == b"2"
    assert said(three, "will not vote until it has caught up")
    assert sim.settle().referee.membership.disks[3] == three.member.log.hard_state.disk
