"""A data directory is put back from an older copy."""

from dataclasses import replace

import pytest

from kvstore.api.operations import ValueType
from kvstore.node import status
from kvstore.sessions.state import Write, place_of
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.forks import Forked
from kvstore_cluster.waiting import Failure
from tests.simulation.old_copies import put_back, take_copy
from tests.simulation.operator import add_member
from tests.simulation.story import (
    FORGETFUL,
    add,
    cluster,
    get,
    old_cluster,
    put,
    said,
    send_get,
    send_put,
    upgrade,
)
from tests.simulation.volume import OrderedVolume
from tests.simulation.workloads.sessions import unsettled

GONE_BACK = "remembers a later state of this data directory"


def count(node, times):
    for _ in range(times):
        add(node, b"count")


def restart(*nodes):
    for node in nodes:
        node.kill()
    nodes[0].sim.start().settle().run_for(200)


def kill(*nodes):
    for node in nodes:
        node.kill()


def start(*nodes):
    for node in nodes:
        node.start()


def wait_for_all_votes(sim):
    spare = len(sim.servers) // 2
    sim.run_until(lambda: all(node.member.detector.spare_voters() == spare for node in sim))


def write_session(node, key):
    write = Write(place_of(b"ann", key), key, ValueType.TEXT)
    assert not isinstance(node.sim.wait(node.write_session(write)), Failure)


def assert_no_service(*nodes):
    sim = nodes[0].sim
    for node in nodes:
        assert sim.wait(send_get(node, b"count", timeout_ms=1500)) is Failure.UNAVAILABLE
    assert sim.primary is None


# Some node that is up has seen the disk get further.


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("of", ["replica", "primary"])
@pytest.mark.parametrize("seen", ["a start", "an epoch", "a write"])
def test_a_disk_that_has_gone_back_has_no_vote_until_it_is_repaired(size, of, seen):
    sim, *nodes = cluster(size)
    copied = nodes.pop(0 if of == "replica" else -1)
    behind, ahead = nodes[: size // 2], nodes[size // 2 :]
    copy = take_copy(copied)
    if seen == "a start":
        restart(copied)
    elif seen == "an epoch":
        ahead[0].report(ahead[0].member.bully.take_over)
    else:
        put(copied, b"door", b"open")
    sim.run_for(300)
    for node in behind:
        node.cut_power()
    count(copied, 20)
    kill(*ahead)
    put_back(copied, copy)

    start(copied, *behind)
    assert_no_service(copied, *behind)
    assert said(copied, GONE_BACK)
    sim.start().settle()
    assert [get(node, b"count") for node in sim] == [b"20"] * size


def lose_twenty_writes(sim, one, two, three, copy):
    """The steps up to where only node 2's memory of node 1 stands in the way."""
    restart(one)
    two.kill()
    count(three, 20)
    three.kill()
    put_back(one, copy)


def test_starting_the_copy_many_times_or_putting_it_back_again_hides_nothing():
    sim, one, two, three = cluster()
    lose_twenty_writes(sim, one, two, three, copy := take_copy(one))
    for _ in range(2):
        for _ in range(40):
            one.start()
            sim.run_for(60)
            one.kill()
        start(one, two)
        assert_no_service(one, two)
        two.cut_power()
        put_back(one, copy)
    assert get(sim.start().settle().servers[1], b"count") == b"20"


def test_a_copy_from_before_the_upgrade_is_found_out():
    sim, one, two, three = old_cluster()
    copy = take_copy(one)
    upgrade(one, two, three)
    sim.run_until(lambda: one.member.context.level == 2)
    lose_twenty_writes(sim, one, two, three, copy)
    start(one, two)
    assert_no_service(one, two)
    assert get(sim.start().settle().servers[1], b"count") == b"20"


@pytest.mark.parametrize("waiting", [False, True], ids=["started together", "two were waiting"])
def test_a_copy_joins_no_election_before_a_running_peer_has_had_time_to_connect(waiting):
    sim, one, two, three, four, five = cluster(5)
    copy = take_copy(one)
    kill(two, three)
    count(five, 20)
    sim.run_for(300)
    five.kill()
    put_back(one, copy)
    with sim.network.isolate(four.id):
        start(two, three)
        sim.run_for(1000 if waiting else 0)
        one.start()
        sim.run_for(6 * sim.timers.heartbeat_ms)
    assert get(two, b"count") == b"20"


@pytest.mark.parametrize("size", [3, 5])
def test_nodes_that_all_start_together_elect_without_waiting_for_a_timeout(size):
    sim, *nodes = cluster(size)
    kill(*nodes)
    sim.start().run_until(lambda: sim.primary, within_ms=sim.timers.timeout_ms / 2)


@pytest.mark.parametrize("peer_dies", [False, True], ids=["its peer stays", "its peer dies"])
@pytest.mark.parametrize("seed", range(6))
def test_a_copy_whose_log_ends_in_entries_that_never_committed_has_no_vote(seed, peer_dies):
    sim, one, two, three = cluster(seed=seed)
    sim.run_for(300)
    with sim.network.isolate(three.id):
        send_put(three, b"door", b"open")
        sim.run_for(50)
        copy = take_copy(three)
        three.kill()
        sim.run_until(lambda: sim.primary)
        one.kill()
    three.start()
    count(two, 20)
    sim.run_for(300)
    put_back(three, copy)
    three.start()
    sim.run_for(2000)
    if peer_dies:
        kill(two, three)
        start(one, three)
        assert_no_service(one, three)
    sim.start()
    assert get(one, b"count") == b"20"
    wait_for_all_votes(sim)


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("meanwhile", ["serving", "restarted", "one is down", "session writes"])
@pytest.mark.parametrize("seed", range(3))
def test_copies_that_have_taken_writes_give_up_their_votes_one_at_a_time(size, meanwhile, seed):
    sim, *nodes = cluster(size, seed=seed)
    copied, others = nodes[: size // 2 + 1], nodes[size // 2 + 1 :]
    sim.run_for(300)
    copies = [take_copy(node) for node in copied]
    for node in copied:
        if meanwhile == "session writes":
            write_session(node, b"before %d" % node.id)
            sim.run_for(100)
        else:
            restart(node)
    kill(*nodes)
    for node, copy in zip(copied, copies, strict=True):
        put_back(node, copy)
    start(*copied)
    count(copied[0], 5)
    if meanwhile == "restarted":
        kill(*copied)
        start(*copied)
    elif meanwhile == "one is down":
        copied[-1].kill()
    start(*others)
    sim.run_for(1500 if meanwhile == "one is down" else 200)
    sim.start()
    for node in copied:
        write_session(node, b"after %d" % node.id)

    def are_repaired():
        disks = sim.referee.membership.disks.values()
        return not any(copy.disk in disks for copy in copies)

    sim.run_until(are_repaired)
    wait_for_all_votes(sim)
    assert [get(node, b"count") for node in sim] == [b"5"] * size
    sim.run_until(lambda: not unsettled(sim))
    for node in copied:
        assert others[0].node.sessions.get(place_of(b"ann", b"after %d" % node.id))[0]


@pytest.mark.parametrize("seed", range(6))
def test_a_peer_that_is_killed_one_heartbeat_after_a_write_exposes_an_earlier_copy(seed):
    sim, one, two, three = cluster(seed=seed)
    sim.run_for(300)
    copy = take_copy(one)
    put(one, b"door", b"open")
    sim.run_for(sim.timers.heartbeat_ms + 10)
    two.kill()
    count(three, 20)
    three.kill()
    put_back(one, copy)
    start(one, two)
    assert_no_service(one, two)


@pytest.mark.parametrize("pause_ms", [0, 1, 20, 60, 90, 130, 200, 450])
def test_one_put_at_a_time_costs_each_log_one_sync(monkeypatch, pause_ms):
    sim, *nodes = cluster()
    put(nodes[0], b"door", b"open")
    sim.run_for(1000)
    syncs, sync = [], OrderedVolume.sync
    monkeypatch.setattr(OrderedVolume, "sync", lambda *args: syncs.append(args[0]) or sync(*args))
    for _ in range(20):
        put(nodes[0], b"door", b"open")
        sim.run_for(pause_ms)
    sim.run_for(1000)
    assert all(0 < syncs.count(node.ordered) <= 20 for node in nodes)


@pytest.mark.parametrize("victim", [1, 2], ids=["the copy", "its peer"])
def test_a_power_cut_at_any_step_of_finding_out_gives_no_vote_back(victim):
    for steps in range(0, 60, 2):
        sim, one, two, three = cluster(seed=steps)
        lose_twenty_writes(sim, one, two, three, take_copy(one))
        start(one, two)
        sim.scheduler.run_events(steps)
        sim.servers[victim].cut_power()
        sim.servers[victim].start()
        sim.run_for(600)
        assert said(one, GONE_BACK) and sim.primary is None


@pytest.mark.parametrize(
    "storage", [StorageSettings(), replace(FORGETFUL, flush_rows=1)], ids=["log", "state"]
)
def test_no_crash_looks_like_going_back(storage):
    sim, one, two, three = cluster(storage=storage)
    for steps in range(0, 200, 4):  # More starts than a disk keeps.
        one.cut_power()
        count(two, 3)
        one.start()
        send_put(three, b"door", b"open")
        sim.scheduler.run_events(steps)
    sim.settle()
    assert not any(said(node, "given up its vote") or said(node, "ignoring") for node in sim)


def test_copies_of_all_the_nodes_from_one_moment_can_be_put_back_together(monkeypatch):
    sim, *nodes = cluster()
    count(nodes[0], 5)
    copies = [take_copy(node) for node in nodes]
    restart(*nodes)
    count(nodes[0], 5)
    monkeypatch.setattr(sim.referee, "observe", lambda server: None)
    for node, copy in zip(nodes, copies, strict=True):
        put_back(node, copy)
    assert get(sim.start().servers[1], b"count") == b"5"
    assert not any(said(node, "given up its vote") for node in sim)


@pytest.mark.parametrize("later", [1, 3, 5])
def test_an_old_copy_that_is_alone_reuses_no_number_of_a_session_write(later):
    sim, one, _, _ = cluster()
    copy, keys = take_copy(one), [b"%d" % number for number in range(3 + later)]
    for key in keys[:3]:
        write_session(one, key)
    put_back(one, copy)
    with sim.network.isolate(one.id):
        one.start()
        for key in keys[3:]:
            write_session(one, key)
    sim.run_until(lambda: not unsettled(sim))
    for node in sim:
        assert all(node.node.sessions.get(place_of(b"ann", key))[0] for key in keys)


# No node that is up can know, so the cluster goes on without the writes.


@pytest.fixture
def forking(monkeypatch):
    """Make a cluster whose referee does not stop the run at the first lost write."""

    def make(size=3, **options):
        sim, *nodes = cluster(size, **options)
        monkeypatch.setattr(sim.referee, "observe", lambda server: None)
        return sim, *nodes

    return make


def is_alone_in_a_fork(node):
    return all(map(node.member.rollback_guard.is_forked, node.peers))


def rejoin(sim, *losers):
    """Do as the real server does for each node that stops. Returns what each says was lost."""
    nodes, reports = {loser: loser.node for loser in losers}, []
    while nodes:
        with pytest.raises(Forked) as forked:
            sim.run_for(10_000)
        [loser] = [server for server in sim if not server.up]
        log = (node := nodes.pop(loser)).member.log
        reports.append(forked.value.lost(node.apply_loop.machine.revision))
        loser.initial_peers = loser.initial_peers.back_to(
            log.hard_state.cluster, log.membership.addresses
        )
        loser.ordered = OrderedVolume(loser)
        loser.start()
    wait_for_all_votes(sim)
    return reports


@pytest.mark.parametrize("storage", [StorageSettings(), FORGETFUL], ids=["log", "state"])
@pytest.mark.parametrize("later_writes", [0, 20, 40])
@pytest.mark.parametrize(
    "lost_epochs", [0, 1, 4], ids=["lower epoch", "same epoch", "higher epoch"]
)
def test_a_node_with_commits_that_the_cluster_lacks_says_which_and_rejoins(
    forking, storage, later_writes, lost_epochs
):
    sim, one, two, three = forking(storage=storage)
    count(one, 3)
    sim.run_for(300)
    shared, copy = one.service.revision, take_copy(one)
    two.kill()
    for _ in range(lost_epochs):
        three.report(three.member.bully.take_over)
        sim.run_for(100)
    count(three, 20)
    sim.run_for(150)
    three.cut_power()
    put_back(one, copy)
    start(one, two)
    assert get(one, b"count") == b"3"
    for _ in range(later_writes):
        add(one, b"other")
    epoch = two.epoch

    three.start()
    stale = send_get(three, b"count", timeout_ms=600)
    assert sim.wait(stale) is Failure.UNAVAILABLE
    for node in sim:
        assert status.describe(node.member, node.node.apply_loop.machine, {}).can_lose == 0
    assert two.epoch == epoch  # It disturbs nobody.
    assert rejoin(sim, three) == [f"revisions {shared + 1} to {shared + 20}"]
    assert [get(node, b"count") for node in sim] == [b"3"] * 3
    assert get(three, b"other") == (b"%d" % later_writes if later_writes else None)


def test_a_node_that_crashed_before_it_stored_its_last_commit_still_rejoins(forking):
    sim, one, two, three = forking()
    sim.run_for(300)
    copy = take_copy(one)
    two.kill()
    count(three, 20)
    three.cut_power()
    put_back(one, copy)
    start(one, two)
    add(one, b"other")
    three.start()
    assert rejoin(sim, three) == ["revisions 1 to 19 and perhaps later ones"]


@pytest.mark.parametrize("lost_epochs", [0, 1, 4])
def test_a_primary_that_was_frozen_meanwhile_rejoins_and_serves_nothing_stale(forking, lost_epochs):
    sim, one, two, three = forking()
    sim.run_for(300)
    copy = take_copy(one)
    with sim.network.isolate(two.id):
        for _ in range(lost_epochs):
            three.report(three.member.bully.take_over)
            sim.run_for(100)
        count(three, 20)
        three.process.pause()
        put_back(one, copy)
    with sim.network.isolate(three.id):
        one.start()
        add(one, b"count")
    stale = send_get(three, b"count", timeout_ms=600)
    three.process.resume()
    assert sim.wait(stale) is Failure.UNAVAILABLE
    assert rejoin(sim, three) == ["revisions 1 to 20"]
    assert [get(node, b"count") for node in sim] == [b"1"] * 3


def test_two_of_five_nodes_set_their_files_aside_and_rejoin(forking):
    sim, one, two, three, four, five = forking(5)
    sim.run_for(300)
    copy = take_copy(one)
    kill(two, three)
    count(five, 20)
    sim.run_for(150)
    kill(four, five)
    put_back(one, copy)
    start(one, two, three)
    add(one, b"count")
    start(four, five)
    assert rejoin(sim, four, five) == ["revisions 1 to 20"] * 2
    assert [get(node, b"count") for node in sim] == [b"1"] * 5


def test_no_node_sets_its_files_aside_while_neither_history_has_a_majority(forking):
    sim, one, two, three = forking()
    sim.run_for(300)
    copy = take_copy(one)
    two.kill()
    count(three, 20)
    three.kill()
    put_back(one, copy)
    start(one, two)
    add(one, b"count")
    two.kill()
    three.start()
    assert_no_service(one, three)
    two.start()
    rejoin(sim, three)


@pytest.mark.parametrize("crash", [False, True], ids=["no crash", "a crash"])
@pytest.mark.parametrize("seed", range(20))
def test_a_node_that_returns_just_as_a_new_history_begins_leaves_nobody_stuck(forking, seed, crash):
    sim, one, two, three = forking(seed=seed)
    sim.run_for(300)
    copy = take_copy(one)
    two.kill()
    count(three, 5)
    sim.run_for(150)
    three.kill()
    put_back(one, copy)
    with sim.network.isolate(three.id):
        sim.start().run_until(lambda: two.member.log.tip.epoch > 1 if seed % 2 else two.epoch > 1)
        sim.run_for(sim.random.uniform(0, 5))
    three.kill()
    three.start()
    if crash:
        sim.run_for(sim.random.uniform(0, 5))
        sim.random.choice([one, two]).cut_power()
        sim.start()
    sim.run_for(500)

    losers = [node for node in sim if is_alone_in_a_fork(node)]
    reports = rejoin(sim, *losers)
    expected = None if "revisions 1 to 5" in reports else b"5"
    assert [get(node, b"count") for node in sim] == [expected] * 3


@pytest.mark.parametrize("outage", [False, True], ids=["serving", "without a primary"])
def test_a_copy_from_when_the_node_was_alone_rejoins_the_grown_cluster(forking, outage):
    sim, one = forking(1)
    count(one, 3)
    copy = take_copy(one)
    for _ in range(2):
        sim.wait(sim.spawn(add_member(sim)))
    sim.run_until(lambda: one.member.detector.spare_voters() == 1)
    count(one, 3)
    put_back(one, copy)
    with sim.network.isolate(one.id):
        one.start()
        add(one, b"other")
    if outage:
        sim.servers[3].kill()
        sim.run_for(3000)  # Node 2 sees only the copy, which leads a majority of one.
        sim.servers[3].start()
    sim.run_until(lambda: not one.leading, within_ms=1.5 * sim.timers.timeout_ms)
    assert rejoin(sim, one) == ["revision 4"]
    assert [get(node, b"count") for node in sim] == [b"6"] * 3


def test_a_node_rejoins_though_the_lost_history_had_added_a_member(forking):
    sim, one, two, three = forking()
    sim.run_for(300)
    copy = take_copy(one)
    two.kill()
    four = sim.wait(sim.spawn(add_member(sim, read_only=True)))
    count(three, 5)
    sim.run_for(150)
    kill(three, four)
    del sim.servers[four.id]
    put_back(one, copy)
    start(one, two)
    add(one, b"count")
    three.start()
    assert rejoin(sim, three) == ["revisions 1 to 5"]


def test_a_cluster_that_lacks_a_primary_does_not_follow_a_copy_from_before_it_grew(forking):
    sim, one = forking(1)
    copy = take_copy(one)
    two, three = (sim.wait(sim.spawn(add_member(sim))) for _ in range(2))
    wait_for_all_votes(sim)
    count(one, 20)
    sim.run_for(300)
    kill(two, three)
    put_back(one, copy)
    one.start()
    add(one, b"other")
    two.start()
    sim.run_for(3000)
    three.start()
    rejoin(sim, one)
    assert [get(node, b"count") for node in sim] == [b"20"] * 3


@pytest.mark.parametrize("seed", range(8))
def test_a_lost_write_that_is_not_known_to_have_committed_is_kept_and_reported(forking, seed):
    sim, one, two, three = forking(seed=seed)
    sim.run_for(300)
    copy = take_copy(one)
    two.kill()
    one.kill()
    one.start()
    sim.run_for(1000)
    add(three, b"count")
    three.cut_power()
    put_back(one, copy)
    start(one, two)
    add(one, b"other")
    three.start()
    assert three.member.log.commit < three.member.log.tip.index
    assert rejoin(sim, three) == ["writes after revision 0 that may have been acknowledged"]


def test_entries_that_never_committed_are_dropped_at_once_if_no_disk_was_rolled_back():
    sim, one, _, three = cluster()
    with sim.network.isolate(three.id):
        send_put(three, b"door", b"open")
        sim.run_for(50)
        three.kill()
    add(one, b"count")
    three.start()
    sim.run_until(lambda: three.service.revision == 1, within_ms=sim.timers.timeout_ms / 2)
    sim.run_for(2000)
    assert get(three, b"door") is None
