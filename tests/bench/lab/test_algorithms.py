"""Each algorithm keeps its promises over many seeds, and costs what its formulas say."""

import pytest

from bench.lab.algorithm import Verdict
from bench.lab.catalog import ALGORITHMS
from bench.lab.findings import Conditions
from bench.lab.mutex import trial as mutex
from bench.lab.mutex.maekawa import row_and_column

CASES = [(name, fault) for name, each in ALGORITHMS.items() for fault in (None, *each.faults)]


def seeds_for(name):
    """Those that run whole nodes take ten times as long, and have the simulator's tests too."""
    return 8 if ALGORITHMS[name].shipped else 20


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_it_breaks_what_it_says_it_will_and_nothing_else(name, fault):
    algorithm, broken = ALGORITHMS[name], set()
    for seed in range(seeds_for(name)):
        found = algorithm.run(3 + seed % 5, seed, fault)
        assert found.checked
        assert not algorithm.surprises(found, fault), f"-n {found.n} --seed {seed}"
        broken |= found.broken.keys()
    assert broken >= set(algorithm.faults[fault].breaks if fault else algorithm.lacks)


@pytest.mark.parametrize("name", [name for name, each in ALGORITHMS.items() if not each.shipped])
def test_the_formulas_hold_for_many_nodes(name):
    """Those that the store uses are checked at N = 16, with the figures in the docs."""
    algorithm = ALGORITHMS[name]
    found = algorithm.run(10 if name == "global_state.termination" else 33)
    assert algorithm.formulas and not algorithm.surprises(found)


@pytest.mark.parametrize("name", ["global_state.chandy_lamport", "global_state.termination"])
def test_a_cut_of_many_nodes_ends_once_the_reordering_does(name):
    found = ALGORITHMS[name].run(14, fault="reorder")
    assert found.checked and not found.broken
    assert 2 <= found.figures["markers"] / (14 * 13) <= 5  # It starts again, but with no storm.


def test_optimistic_aborts_and_locks_wait_more_as_contention_rises():
    def rises(name, figure):
        few, many = (ALGORITHMS[f"concurrency.{name}"].run(n).figures[figure] for n in (3, 12))
        return few < many

    assert rises("optimistic", "aborts, %") and rises("timestamp", "aborts, %")
    assert rises("strict", "deadlocks, %") and rises("up_front", "waiting, ms an attempt")


@pytest.mark.parametrize(
    "name", [name for name, each in ALGORITHMS.items() if any(f.unless for f in each.formulas)]
)
def test_each_reason_for_a_difference_is_needed(name):
    algorithm = ALGORITHMS[name]
    for formula in (formula for formula in algorithm.formulas if formula.unless):
        runs = (algorithm.run(3 + seed % 5, seed) for seed in range(20))
        assert Verdict.EXPLAINED in map(formula.judge, runs)


@pytest.mark.parametrize("name", ["ordering.sequencer", "mutex.voting", "concurrency.strict"])
def test_a_seed_replays_exactly(name):
    run = ALGORITHMS[name].run
    assert run(4, seed=1) == run(4, seed=1) != run(4, seed=2)


@pytest.mark.parametrize(
    ("name", "error_ms"),
    [
        ("berkeley", 2),
        ("cluster_clock", 2),
        ("commit_wait", 2),
        ("ntp", 6),
        ("tree", 6),
        ("reference_broadcast", 0),
    ],
)
def test_each_exchange_is_out_by_half_the_asymmetry(name, error_ms):
    lopsided = Conditions(jitter_ms=0, asymmetry_ms=4, drift_ppm=0)
    found = ALGORITHMS[f"clocks.{name}"].run(8, conditions=lopsided)
    assert found.figures["error, ms"] == pytest.approx(error_ms, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "error_ms"),
    [("berkeley", 0.2), ("cluster_clock", 0.04), ("tree", 0.2), ("reference_broadcast", 0)],
)
def test_drift_costs_2rt_unless_the_rate_is_fitted(name, error_ms):
    drifting = Conditions(jitter_ms=0, drift_ppm=100)
    found = ALGORITHMS[f"clocks.{name}"].run(8, conditions=drifting)
    assert found.figures["error, ms"] == pytest.approx(error_ms, abs=5e-3)


def test_the_cost_of_a_lone_entry_to_the_ring_is_its_idle_time(monkeypatch):
    monkeypatch.setattr(mutex, "_IDLE_MS", 1500)
    assert ALGORITHMS["mutex.token_ring"].run(3).figures[mutex.ALONE] >= 1000


def test_any_two_of_maekawas_sets_meet_even_in_a_ragged_grid():
    for n in range(3, 65):
        sets = [set(row_and_column(node, n)) for node in range(1, n + 1)]
        assert all(one & other for one in sets for other in sets)
        assert max(map(len, sets)) <= 2 * n**0.5
