"""Sessions through partitions, deaths and merges; and the bugs that random runs must catch."""

import pytest

from kvstore.api import limits
from kvstore.api.operations import Range
from kvstore.sessions.apply_loop import SessionApplyLoop
from kvstore.sessions.merge import Merge
from kvstore.sessions.state import Write, place_of
from kvstore.sessions.writers import Written
from kvstore.storage.settings import StorageSettings
from kvstore_cluster.causal.holdback import HoldBack
from kvstore_cluster.clocks.vector import covers
from kvstore_cluster.timers import Timers
from kvstore_cluster.waiting import Failure
from tests.simulation import run
from tests.simulation.known_seeds import seeds_for
from tests.simulation.referee import Violation
from tests.simulation.story import FORGETFUL, cluster, said
from tests.simulation.workloads.sessions import Sessions, unsettled

CART = place_of(b"cart")
NO_BACKLOG = Timers(backlog_bytes_max=0)  # Keeps one message, so missing two takes a merge.
MERGED = "merged the sessions"


def send(node, key, value=None, **fields):
    return node.write_session(Write(CART + key, value, **fields))


def write(node, key, value=None, **fields):
    written = node.sim.wait(send(node, key, value, **fields))
    assert isinstance(written, Written), written
    return written


def send_read(node, key, **options):
    return node.read_session(CART + key, **options)


def read(node, key, **options):
    return node.sim.wait(send_read(node, key, **options))


def settle(sim):
    sim.run_until(lambda: not unsettled(sim), "the sessions to settle")


def everywhere(sim, key):
    """The key's values, which must be the same on all nodes."""
    first, *others = [read(node, key) for node in sim]
    assert all(other == first for other in others)
    return first


def test_a_put_outlives_a_delete_on_the_other_side_of_a_partition():
    sim, a, b, _ = cluster()
    write(a, b"k", b"old")
    settle(sim)
    with sim.network.isolate(a.id):
        assert write(a, b"k", b"new").copies == 1
        assert write(b, b"k").copies == 2
    settle(sim)
    assert everywhere(sim, b"k") == [b"new"]
    for node in sim:
        node.cut_power()
    sim.start().run_for(5000)
    assert everywhere(sim, b"k") == [b"new"]
    assert write(b, b"k", b"newer").copies >= 2


def test_a_dead_senders_writes_are_relayed_ahead_of_those_that_follow_them():
    sim, a, b, c = cluster()
    with sim.network.cut([(a.id, c.id)]), sim.network.drop(lambda p: p.kind == "State"):
        write(a, b"question", b"?")
        a.kill()
        token = write(b, b"answer", b"!").clock
        assert read(c, b"question", token=token) == [b"?"]


def test_a_node_behind_a_token_fails_the_read_rather_than_show_older_data():
    sim, a, b, _ = cluster()
    write(a, b"k", b"old")
    settle(sim)
    with sim.network.isolate(b.id):
        token = write(a, b"k", b"new").clock
        assert read(b, b"k", token=token) is Failure.UNAVAILABLE
        assert read(b, b"k") == [b"old"]
        waiting = send_read(b, b"k", token=token)
    assert sim.wait(waiting) == [b"new"]


def test_both_sides_overflow_their_backlogs_and_merge():
    sim, a, b, _ = cluster(timers=NO_BACKLOG, storage=FORGETFUL)
    for key in b"kept", b"gone at a", b"gone at b", b"both":
        write(a, key, b"old")
    settle(sim)
    with sim.network.isolate(a.id):
        for node, name in (a, b"a"), (b, b"b"):
            write(node, b"gone at " + name)
            write(node, b"both", name)
            write(node, b"new at " + name, name)
    settle(sim)
    assert said(a, MERGED) and any(said(node, MERGED) for node in sim if node is not a)
    assert everywhere(sim, b"kept") == [b"old"]
    assert everywhere(sim, b"gone at a") == everywhere(sim, b"gone at b") == []
    assert everywhere(sim, b"both") == [b"a", b"b"]
    assert everywhere(sim, b"new at a") + everywhere(sim, b"new at b") == [b"a", b"b"]


def test_a_wiped_node_gets_its_old_writes_back_and_its_new_ones_count():
    sim, a, _, _ = cluster()
    write(a, b"before", b"1")
    settle(sim)
    a.wipe()
    a.start()
    sim.run_until(lambda: a.service.cluster)
    write(a, b"after", b"2")
    settle(sim)
    assert everywhere(sim, b"before") + everywhere(sim, b"after") == [b"1", b"2"]


def test_a_message_whose_cause_went_with_a_disk_is_not_held_for_ever():
    sim, a, b, _ = cluster()
    with sim.network.drop(lambda packet: packet.kind == "Gossip"):
        send(a, b"cause", b"1")
        sim.run_for(10)
    send(a, b"effect", b"2")
    sim.run_until(lambda: len(b.member.causal.hold_back))
    a.wipe()
    a.start()
    settle(sim)
    assert everywhere(sim, b"effect") == []


@pytest.mark.parametrize("timers", [Timers(), NO_BACKLOG], ids=["relayed", "merged"])
def test_a_version_ends_at_its_ttl_however_late_a_node_gets_it(timers):
    sim, a, _, c = cluster(timers=timers, storage=FORGETFUL)
    with sim.network.isolate(c.id):
        write(a, b"brief", b"1", ttl_ms=5000)
        write(a, b"renewed", b"1", ttl_ms=5000)
        write(a, b"renewed", b"2")
        sim.run_for(2000)
    sim.run_for(2800)
    assert everywhere(sim, b"brief") == [b"1"]
    sim.run_for(400)
    assert everywhere(sim, b"brief") == [] and everywhere(sim, b"renewed") == [b"2"]
    for node in sim:
        assert not node.node.session_apply_loop.state.versions(CART + b"brief")


def test_a_ttl_given_to_a_lone_node_whose_clock_lags_does_not_end_early():
    sim, a, b, c = cluster()
    a.clock.wall_offset_ms -= 3_600_000
    sim.run_for(1000)
    for node in sim:
        node.kill()
    a.start()
    write(a, b"draft", b"1", ttl_ms=20_000)
    b.start()
    c.start()
    sim.run_for(19_000)
    assert everywhere(sim, b"draft") == [b"1"]
    sim.run_for(2000)
    assert everywhere(sim, b"draft") == []


@pytest.fixture
def slow_apply(monkeypatch):
    monkeypatch.setattr("kvstore.sessions.apply_loop.SLICE", 1)


def test_a_restarted_node_shows_nothing_older_while_it_replays_its_log(slow_apply):
    _, a = cluster(1, storage=StorageSettings(flush_ms=1e9))
    for n in range(20):
        write(a, b"k", b"%d" % n)
    a.kill()
    a.start()
    assert read(a, b"k") == [b"19"]


def merge_under_writes():
    """Returns at the moment when a node installs a merge that lacks its latest writes."""
    sim, a, b, _ = cluster(timers=NO_BACKLOG)
    with sim.network.isolate(a.id):
        for value in b"1", b"2":
            write(b, b"theirs", value)
        sim.run_for(2 * sim.storage.flush_ms)
        a.state_writer.pause()
    sim.run_until(lambda: a.sessions.fetching)
    sim.run_for(2 * sim.timers.heartbeat_ms)
    for n in range(20):
        latest = write(a, b"ours", b"%d" % n).clock
    page = a.node.sessions.page(Range.of_prefix(CART), 10)
    next(page)
    a.state_writer.resume()
    sim.run_until(lambda: said(a, MERGED))
    assert not covers(a.node.sessions.applied, latest)
    return a, latest, page


def test_a_node_shows_nothing_older_while_it_replays_its_log_onto_a_merge(slow_apply):
    a, _, _ = merge_under_writes()
    assert read(a, b"ours") == [b"19"]


def test_the_token_of_a_page_that_a_merge_interrupts_covers_the_page():
    a, latest, page = merge_under_writes()
    with pytest.raises(StopIteration) as stop:
        next(page)
    assert [winner.version.value for winner in stop.value.value[0]] == [b"19"]
    assert covers(a.node.sessions.shown, latest)


def test_a_read_in_the_middle_of_a_message_gets_no_context_for_the_rest_of_it(slow_apply):
    sim, a = cluster(1)
    other = place_of(b"other")
    sim.wait(a.write_session(Write(other + b"k", b"v")))
    a.log_thread.pause()  # So that the next three wait together.
    send(a, b"first", b"")
    for each in Write(CART + b"k", b"1"), Write(other), Write(CART + b"k", b"2", context={}):
        sim.run_for(1)
        a.write_session(each)
    sim.run_for(1)
    a.log_thread.resume()
    sim.run_until(lambda: a.node.sessions.get(CART + b"k")[0])
    versions, context = a.node.sessions.get(CART + b"k")
    assert [version.value for version in versions] == [b"1"]
    write(a, b"k", b"3", context=context)
    assert read(a, b"k") == [b"2", b"3"]


def test_writes_that_arrive_together_cannot_pile_up_past_the_limit():
    sim, a = cluster(1)
    most = limits.SESSION_VERSIONS_MAX
    for sent in [send(a, b"k", b"%d" % n, context={}) for n in range(2 * most)]:
        sim.wait(sent)
    assert len(read(a, b"k")) == most
    write(a, b"k", b"merged", context=a.node.sessions.get(CART + b"k")[1])
    assert read(a, b"k") == [b"merged"]


def deliver_on_arrival(plant):
    plant(HoldBack, "_is_deliverable", lambda self, message: True)


def ignore_tokens(plant):
    plant(SessionApplyLoop, "has", lambda self, vector: True)


def merge_by_union(plant):
    plant(Merge, "_join", _with_no_vectors(Merge._join))


def _with_no_vectors(join):
    def union(self, pairs):
        vector, self._theirs.vector = self._theirs.vector, {}
        changes = join(self, pairs)
        self._theirs.vector = vector
        return changes

    return union


BUGS = {
    deliver_on_arrival: "causal order",
    ignore_tokens: "session guarantees",
    merge_by_union: "session guarantees|sessions settle",
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(run, "_choose_workloads", lambda random: [Sessions(random)])
    bug(monkeypatch.setattr)
    with pytest.raises(Violation, match=f"^({BUGS[bug]}):"):
        for seed in seeds_for(bug, 200):
            run.run_seed(seed)
