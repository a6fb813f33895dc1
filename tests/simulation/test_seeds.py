"""Random runs: they pass, they reach the rare paths, and they replay exactly."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.effort import amount
from tests.simulation.run import run_seed

SEEDS_MAX = 120  # The search for a rare event stops at the first run that has it.
SEEDS = amount(quick=60, thorough=SEEDS_MAX)
RARE_EVENTS = [
    "copied the state",
    "merged the sessions",
    "handing the primary's role",
    "its disk has stalled",
    "out of touch with a majority",
    "will not vote until it has caught up",
    "without a vote",
    "remembers a later state of this data directory",
    "has been removed from the cluster",
]


@cache
def run_and_keep_notes(seed):
    return "\n".join(note for node in run_seed(seed).machines.values() for note in node.notes)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_run_breaks_no_promise(seed):
    run_and_keep_notes(seed)  # Raises a `Violation` if it does.


@pytest.mark.parametrize("event", RARE_EVENTS)
def test_some_random_run_reaches(event):
    assert any(event in run_and_keep_notes(seed) for seed in range(SEEDS_MAX))


def test_a_seed_replays_exactly_in_another_process():
    def trace(hash_seed):
        output = subprocess.check_output(
            [sys.executable, "-m", "tests.simulation", "--seeds", "4", "--trace"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )
        return output.splitlines()[:-1]  # The last line says how long it took.

    first = trace("1")
    assert len(first) > 1000
    assert first == trace("2")


def test_tracing_does_not_change_a_run():
    quiet, traced = run_seed(0), run_seed(0, trace=lambda line: None)
    assert quiet.referee.entries == traced.referee.entries
