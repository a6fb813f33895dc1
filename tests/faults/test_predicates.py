"""Possibly and Definitely, against examples and against every order that the events could have."""

from itertools import permutations, product
from random import Random

import pytest

from kvstore.server.trace import Line
from kvstore_cluster.clocks.vector import covers, join
from kvstore_cluster.predicates import Event, cuts, definitely, possibly, states_at
from tests.faults.report import RoundLog
from tests.faults.roles import check_roles


def both_up(states):
    return states == {1: "up", 2: "up"}


def test_spells_that_may_have_overlapped_are_possible_but_not_definite():
    traces = {n: [Event({n: 1}, "up"), Event({n: 2}, "down")] for n in (1, 2)}
    assert possibly(traces, both_up) == {1: 1, 2: 1}
    assert not definitely(traces, both_up)
    assert len(list(cuts(traces))) == 9


def test_spells_that_each_end_after_hearing_of_the_other_are_definite():
    traces = {n: [Event({n: 1}, "up"), Event({n: 2, 3 - n: 1}, "down")] for n in (1, 2)}
    assert definitely(traces, both_up)


def test_a_spell_that_follows_the_end_of_the_other_is_not_possible():
    traces = {1: [Event({1: 1}, "up"), Event({1: 2}, "down")], 2: [Event({1: 2, 2: 1}, "up")]}
    assert possibly(traces, both_up) is None
    assert not definitely(traces, both_up)


@pytest.mark.parametrize(
    "traces",
    [
        {1: [Event({1: 2}, "up")]},
        {1: [Event({1: 1, 2: 1}, "up")]},
        {1: [Event({1: 1, 2: 1}, "up")], 2: [Event({1: 1, 2: 1}, "up")]},
    ],
    ids=["a gap", "a missing trace", "a cycle"],
)
def test_traces_that_no_run_could_leave_are_refused(traces):
    for decide in (possibly, definitely):
        with pytest.raises(ValueError, match="event"):
            decide(traces, both_up)


@pytest.mark.parametrize("seed", range(40))
def test_both_agree_with_trying_every_order(seed):
    rng, traces, vectors = Random(seed), {1: [], 2: [], 3: []}, {1: {}, 2: {}, 3: {}}
    for node, heard in [rng.choices([1, 2, 3], k=2) for _ in range(6)]:
        vectors[node] = join(vectors[node], vectors[heard]) | {node: len(traces[node]) + 1}
        traces[node].append(Event(vectors[node], rng.randrange(3)))

    def predicate(states):
        return sum(states.values()) == 3

    def is_consistent(cut):
        return all(covers(cut, it.vector) for node in cut for it in traces[node][: cut[node]])

    orders = set(permutations([node for node in traces for _ in traces[node]]))
    paths = [[{n: order[:at].count(n) for n in traces} for at in range(7)] for order in orders]
    met = [
        any(predicate(states_at(traces, cut)) for cut in path)
        for path in paths
        if all(map(is_consistent, path))
    ]
    assert (possibly(traces, predicate) is not None) == any(met)
    assert definitely(traces, predicate) == all(met)


@pytest.mark.parametrize(("epoch", "heard"), list(product([1, 2], [1, 2])))
def test_a_round_fails_only_if_two_may_have_been_primary_at_once_in_one_epoch(epoch, heard):
    first = [Line(1, "primary", 1, 1, {1: 1}, 1), Line(1, "electing", 1, None, {1: 2}, 2)]
    second = [Line(2, "primary", epoch, 2, {1: heard, 2: 1}, 3)]  # By the clock, it came later.
    check_roles({1: first, 2: second}, log := RoundLog("", 2))
    assert ("two primaries in one epoch" in log.verdict()) == (epoch == heard == 1)
