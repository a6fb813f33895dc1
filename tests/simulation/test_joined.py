"""Batches with `KV-Joined`, on a full disk and across an upgrade."""

import orjson
import pytest

from kvstore.api.operations import Add, Batch, Command, Delete, Joined
from kvstore.auth.caller import ANYONE
from kvstore.service.joined import as_joined
from tests.simulation import run
from tests.simulation.referee import Violation
from tests.simulation.story import cluster, get, old_cluster, put, upgrade
from tests.simulation.workloads.joined import JoinedCalls


def send(node, *operations):
    """The batch as the node passed it on, and its results."""
    batch = as_joined(node.service, ANYONE, Batch(list(operations)), b"once")
    reply = node.sim.wait(node.write(Command(batch, b"once"), 20_000))
    return batch, orjson.loads(reply.body)["results"]


def fill_disks(sim):
    for node in sim:
        node.has_room = False
    sim.run_for(3000)


def test_a_full_disk_refuses_only_the_calls_that_add_data():
    sim, node, *_ = cluster()
    put(node, b"old", b"v")
    fill_disks(sim)
    _, (added, deleted) = send(node, Add(b"n", 1), Delete(b"old"))
    assert (added["error"]["code"], deleted["deleted"]) == ("disk_full", 1)


def test_the_status_says_when_a_full_disk_refuses_writes():
    sim, node, *_ = cluster()
    node.has_room = False
    sim.run_for(3000)
    status = node.service.members.status()
    assert ([it.disk_full for it in status.members], status.writes_refused) == ([1, 0, 0], None)
    fill_disks(sim)
    assert "nodes [1, 2, 3] are nearly full" in node.service.members.status().writes_refused


def test_a_repeat_gets_the_first_results_though_the_disks_have_filled():
    sim, node, *_ = cluster()
    _, first = send(node, Add(b"n", 1), Delete(b"old"))
    fill_disks(sim)
    assert send(node, Add(b"n", 1), Delete(b"old"))[1] == first


def test_a_batch_stays_plain_until_the_upgrade_and_is_applied_once_across_it():
    sim, *nodes = old_cluster()
    before, first = send(nodes[0], Add(b"n", 1), Add(b"n", 1))
    upgrade(*nodes)
    sim.run_for(3000)
    after, again = send(nodes[0], Add(b"n", 1), Add(b"n", 1))
    assert (type(before), type(after), again) == (Batch, Joined, first)
    assert get(nodes[0], b"n") == b"2"


def test_random_runs_catch_a_batch_that_is_run_anew_after_a_call_was_left_out(monkeypatch):
    def recall(self, key, fingerprint, token=0):
        first = self.find(key)
        return first if first and "conflict" not in repr(first) else None

    monkeypatch.setattr(run, "_choose_workloads", lambda random: [JoinedCalls(random)])
    monkeypatch.setattr("kvstore.state.outcomes.Outcomes.recall", recall)
    with pytest.raises(Violation, match=r"^exactly once:"):
        for seed in range(100):
            run.run_seed(seed)
