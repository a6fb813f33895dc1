"""The linearizability checker, on histories made by hand and against brute force."""

from random import Random

import pytest

from tests.checkers.histories import FAILED, OK, UNKNOWN, op
from tests.checkers.linearizability import Counter, Register, check


def write(start, end, value, outcome=OK, **more):
    return op(start, end, "write", value, None, outcome, **more)


def read(start, end, result, outcome=OK, **more):
    return op(start, end, "read", None, result, outcome, **more)


def swap(start, end, old, new, result, outcome=OK):
    return op(start, end, "swap", [old, new], result, outcome)


def add(start, end, result, outcome=OK):
    return op(start, end, "add", 1, result, outcome)


GOOD = {
    "during a write": [write(0, 9, "a"), read(1, 2, None), read(3, 4, "a")],
    "either order": [write(0, 3, "a"), write(1, 2, "b"), read(4, 5, "a")],
    "unknown, never applied": [write(0, 1, "a", UNKNOWN), read(2, 3, None)],
    "unknown, applied late": [write(0, 1, "a", UNKNOWN), write(2, 3, "b"), read(4, 5, "a")],
    "unknown spoils a swap": [write(0, 1, "a", UNKNOWN), swap(2, 3, None, "b", False)],
    "reads with no answer": [write(0, 1, "a"), read(2, 3, None, UNKNOWN), read(2, 3, None, FAILED)],
    "keys are apart": [write(0, 1, "a"), read(2, 3, None, key="other")],
}
BAD = {
    "stale": [write(0, 1, "a"), write(2, 3, "b"), read(4, 5, "a")],
    "goes back": [write(0, 9, "a"), read(1, 2, "a"), read(3, 4, None)],
    "from the future": [write(2, 3, "a", UNKNOWN), read(0, 1, "a")],
    "refused, yet applied": [write(0, 1, "a", FAILED), read(2, 3, "a")],
    "twice": [write(0, 1, "a", UNKNOWN), read(2, 3, "a"), write(4, 5, "b"), read(6, 7, "a")],
    "both swaps win": [swap(0, 2, None, "a", True), swap(1, 3, None, "b", True)],
    "wrongly false": [write(0, 1, "a"), swap(2, 3, "a", "b", False)],
}


@pytest.mark.parametrize("name", GOOD)
def test_accepts(name):
    assert not check(GOOD[name], Register)


@pytest.mark.parametrize("name", BAD)
def test_rejects_and_names_the_misfit(name):
    [violation] = check(BAD[name], Register)
    assert violation.operations[-1] is BAD[name][-1]


def test_counters():
    assert not check([add(0, 1, None, UNKNOWN), add(2, 3, 1), read(4, 5, 2)], Counter)
    assert check([add(0, 1, 1), read(2, 3, 2)], Counter)
    assert check([add(0, 1, 1), read(2, 3, 0)], Counter)
    assert check([add(0, 2, 1), add(1, 3, 1)], Counter)
    assert check([add(0, 1, None, FAILED), add(2, 3, 2)], Counter)


def test_many_unknown_outcomes_do_not_blow_up_the_search():
    """Any 30 of the 60 could explain the false swaps, and a rejection must rule out all."""
    history = [write(0, 1, f"unknown {n}", UNKNOWN) for n in range(60)]
    for at in range(10, 310, 10):
        history += [write(at, at + 1, at), swap(at + 2, at + 3, at, "never", False)]
    assert not check(history, Register)
    assert check([*history, read(400, 401, 10)], Register)


def brute_force(left, state):
    """Tries every order. It shares no code with the checker, or with its models."""
    if not any(it.ok for it in left):
        return True
    for it in left:
        if it.failed or any(other.ok and other.completed < it.invoked for other in left):
            continue
        if it.kind == "read":
            result, after = state, state
        elif it.kind == "write":
            result, after = None, it.value
        elif it.kind == "add":
            result = after = state + it.value
        else:
            result = state == it.value[0]
            after = it.value[1] if result else state
        if (not it.ok or result == it.result) and brute_force(left - {it}, after):
            return True
    return False


def random_operation(rng, model):
    start, outcome = rng.randrange(12), rng.choice([OK, OK, OK, UNKNOWN, UNKNOWN, FAILED])
    value, old = rng.choice("abcd"), rng.choice([None, "a", "b"])
    if model is Counter:
        choices = [("add", rng.choice([1, 1, 2]), rng.randint(1, 4)), ("read", None, start // 4)]
    else:
        swapped = rng.random() < 0.5
        choices = [("write", value, None), ("read", None, old), ("swap", [old, value], swapped)]
    kind, value, result = rng.choice(choices)
    result = result if outcome is OK else None
    return op(start, start + rng.randrange(6), kind, value, result, outcome)


@pytest.mark.parametrize("model", [Register, Counter])
def test_agrees_with_brute_force(model):
    verdicts = []
    for seed in range(1000):
        rng = Random(seed)
        history = [random_operation(rng, model) for _ in range(rng.randint(2, 7))]
        verdicts.append(brute_force(frozenset(history), model.initial))
        assert verdicts[-1] == (not check(history, model)), seed
    assert min(verdicts.count(True), verdicts.count(False)) > 200
