"""Plant a bug, and see the lab notice. These are the checks that no listed fault makes fail."""

import pytest

from bench.lab.algorithm import Verdict
from bench.lab.catalog import ALGORITHMS
from bench.lab.concurrency.client import Attempt
from bench.lab.election.wireless import Radio
from bench.lab.global_state import predicates
from bench.lab.global_state.lamport_cut import Clocked
from bench.lab.mutex.ricart_agrawala import Deferring
from kvstore.state import commits
from kvstore.state.locks import Locks
from kvstore.transactions import transaction
from kvstore.transactions.locks import LockTable
from kvstore_cluster.causal.holdback import HoldBack
from kvstore_cluster.clocks import estimates
from kvstore_cluster.clocks.discipline import Discipline
from kvstore_cluster.election import Bully
from kvstore_cluster.snapshot import Snapshots
from kvstore_cluster.total_order.sequencer import Sequencer


def surprises(name, fault=None):
    algorithm = ALGORITHMS[name]
    for seed in range(10):
        if found := algorithm.surprises(algorithm.run(5, seed, fault), fault):
            return " ".join(found)
    return ""


def nothing(*_):
    return iter(())


def next_from_its_sender(self, message):
    return message.count == self.vector.get(message.sender, 0) + 1


def tick_unheeding(self, heard=0, tick=Clocked.tick):
    tick(self)


def take_twice(self, batch):
    self.enqueue(batch)
    self.enqueue(batch)


# The bugs in the product also show that it is the product's code that the lab runs.
@pytest.mark.parametrize(
    ("name", "fault", "bug", "complaint"),
    [
        ("ordering.causal", None, (HoldBack, "_is_deliverable", next_from_its_sender), "causal"),
        ("ordering.sequencer", None, (Sequencer, "on_forward", take_twice), "delivery"),
        ("mutex.central", None, (Locks, "pass_on", lambda *_, **__: ()), "progress"),
        ("election.majority_bully", "partition", (Bully, "resign", nothing), "one leader"),
        ("election.wireless", None, (Radio, "on_best", lambda it, *a: it.on_taken(a[0])), "best"),
        ("clocks.berkeley", "wild", (estimates, "OUTLIER_MS", 1e9), "stays with the sane"),
        ("clocks.cluster_clock", None, (Discipline, "_first_offset", lambda *_: 0), "its bound"),
        ("clocks.ntp", "silence", (estimates, "DRIFT", 0), "interval holds the truth"),
        ("global_state.lamport_cut", None, (Clocked, "tick", tick_unheeding), "progress"),
        ("global_state.chandy_lamport", None, (Snapshots, "_record_channel", nothing), "money"),
        ("global_state.termination", None, (Snapshots, "_record_channel", nothing), "early"),
        ("global_state.predicates", "overlap", (predicates, "possibly", lambda *_: None), "facts"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, name, fault, bug, complaint):
    monkeypatch.setattr(*bug)
    assert complaint in surprises(name, fault)


@pytest.mark.parametrize("name", ["optimistic", "strict"])
def test_unchecked_transactions_are_not_serializable(monkeypatch, name):
    for module in commits, transaction:
        monkeypatch.setattr(module, "validate", nothing)
    if name == "strict":
        monkeypatch.setattr(LockTable, "blockers", nothing)
    assert "serializable" in surprises(f"concurrency.{name}", "hot")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_formula_refuses_a_wrong_figure(name):
    found = ALGORITHMS[name].run(3)
    for formula in ALGORITHMS[name].formulas:
        right = found.figures[formula.figure]
        for wrong in 0, 2 * right + 1, 100 * (right + 1):
            found.figures[formula.figure] = wrong
            if formula.judge(found) is Verdict.UNEXPLAINED:
                break
        else:
            pytest.fail(f"{formula.text} fits anything")
        found.figures[formula.figure] = right


def test_a_client_that_never_ends_is_caught(monkeypatch):
    monkeypatch.setattr(Attempt, "run", lambda it: it.client.process.sleep(1e9))
    assert "progress" in surprises("concurrency.optimistic")


def test_the_network_counts_a_message_that_the_algorithm_does_not_own_up_to(monkeypatch):
    release = Deferring.release
    monkeypatch.setattr(Deferring, "on_hello", nothing, raising=False)
    monkeypatch.setattr(Deferring, "release", lambda it: (it.send(2, "hello"), release(it)))
    assert "messages per entry, alone is 9, not 2(N-1)" in surprises("mutex.ricart_agrawala")
