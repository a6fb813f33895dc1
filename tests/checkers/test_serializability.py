"""The checker of list-append transactions, on each anomaly and against brute force."""

from itertools import permutations
from random import Random

import pytest

from tests.checkers.histories import FAILED, OK, UNKNOWN, assert_verdict, op
from tests.checkers.serializability import check


def txn(start, end, *steps, outcome=OK):
    asked = [[verb, key, value if verb == "append" else None] for verb, key, value in steps]
    return op(start, end, "txn", asked, list(steps) if outcome is OK else None, outcome)


def a(key, element):
    return ["append", key, element]


def r(key, *elements):
    return ["read", key, list(elements)]


CASES = {
    "serial": ("", [txn(0, 1, a("x", 1)), txn(2, 3, r("x", 1), a("x", 2), r("x", 1, 2))]),
    "concurrent": ("", [txn(0, 5, a("x", 1)), txn(1, 2, a("x", 2)), txn(6, 7, r("x", 2, 1))]),
    "unknown, applied late": (
        "",
        [txn(0, 1, a("x", 1), outcome=UNKNOWN), txn(2, 3, r("x")), txn(4, 5, r("x", 1))],
    ),
    "unknown, never applied": ("", [txn(0, 1, a("x", 1), outcome=UNKNOWN), txn(2, 3, r("x"))]),
    "garbage": ("garbage read", [txn(0, 1, r("x", 1))]),
    "twice": ("duplicate", [txn(0, 1, a("x", 1)), txn(2, 3, r("x", 1, 1))]),
    "aborted": ("aborted read", [txn(0, 1, a("x", 1), outcome=FAILED), txn(2, 3, r("x", 1))]),
    "half": ("intermediate read", [txn(0, 3, a("x", 1), a("x", 2)), txn(1, 2, r("x", 1))]),
    "misses its own": ("internal", [txn(0, 1, a("x", 1), r("x"))]),
    "sees its own early": ("internal", [txn(0, 1, r("x", 1), a("x", 1))]),
    "fork": (
        "incompatible orders",
        [txn(0, 9, a("x", 1)), txn(0, 9, a("x", 2)), txn(1, 2, r("x", 1)), txn(1, 2, r("x", 2))],
    ),
    "dirty write": (
        "ww x",
        [
            txn(0, 1, a("x", 1), a("y", 1)),
            txn(0, 1, a("x", 2), a("y", 2)),
            txn(2, 3, r("x", 1, 2), r("y", 2, 1)),
        ],
    ),
    "circular": ("wr x", [txn(0, 1, a("x", 1), r("y", 1)), txn(0, 1, a("y", 1), r("x", 1))]),
    "read skew": ("rw y", [txn(0, 1, a("x", 1), a("y", 1)), txn(0, 1, r("x", 1), r("y"))]),
    "half of an unknown one": (
        "rw y",
        [txn(0, 1, a("x", 1), a("y", 1), outcome=UNKNOWN), txn(2, 3, r("x", 1), r("y"))],
    ),
    "write skew": ("rw x", [txn(0, 1, r("x"), a("y", 1)), txn(0, 1, r("y"), a("x", 1))]),
    "lost update": (
        "rw x",
        [txn(0, 1, r("x"), a("x", 1)), txn(0, 1, r("x"), a("x", 2)), txn(2, 3, r("x", 2))],
    ),
    "stale read": ("real time", [txn(0, 1, a("x", 1)), txn(2, 3, r("x"))]),
    "reordered": ("real time", [txn(0, 1, a("x", 1)), txn(2, 3, a("x", 2)), txn(0, 5, r("x", 2))]),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    words, history = CASES[name]
    assert_verdict(check(history), words)


def test_a_cycle_leaves_out_bystanders():
    first, last = txn(0, 1, a("x", 1)), txn(900, 901, r("x"))
    [violation] = check([first, *(txn(at, at + 1, a("y", at)) for at in range(2, 800, 2)), last])
    assert set(violation.operations) == {first, last}


def fits(order):
    lists = {"x": [], "y": []}
    for at, it in enumerate(order):
        if any(later.settled < it.invoked for later in order[at:]):
            return False
        for verb, key, value in it.result or it.value:
            if verb == "append":
                lists[key].append(value)
            elif it.ok and value != lists[key]:
                return False
    return True


def brute_force(history):
    sure = {it for it in history if it.ok}
    sizes = range(len(sure), len(history) + 1)
    return any(sure <= set(it) and fits(it) for n in sizes for it in permutations(history, n))


def random_history(rng):
    """Run in turn, but some reads are of older states, and the times are drawn freely."""
    lists, history = {"x": [], "y": []}, []
    for number in range(rng.randint(2, 4)):
        steps = []
        for key in rng.sample("xy", rng.randint(1, 2)):
            if rng.random() < 0.6:
                steps.append(r(key, *lists[key][: rng.choice([0, 1, 9, 9])]))
            if rng.random() < 0.6:
                steps.append(a(key, number))
                lists[key].append(number)
        start, outcome = rng.randrange(6), rng.choice([OK, OK, OK, UNKNOWN])
        history.append(txn(start, start + rng.randrange(8), *steps, outcome=outcome))
    if rng.random() < 0.5:
        history.append(txn(20, 21, *(r(key, *found) for key, found in lists.items())))
    return history


def test_agrees_with_brute_force():
    verdicts = []
    for seed in range(1000):
        history = random_history(Random(seed))
        verdicts.append(brute_force(history))
        assert verdicts[-1] == (not check(history)), seed
    assert min(verdicts.count(True), verdicts.count(False)) > 200
