"""The checker of session guarantees, on a breach of each and on what it must allow."""

import pytest

from tests.checkers.histories import FAILED, OK, UNKNOWN, assert_verdict, op
from tests.checkers.sessions import check


def w(client, key, value, outcome=OK):
    return client, key, "write", value, None, outcome


def r(client, key, *values):
    return client, key, "read", None, list(values), OK


def in_turn(calls):
    return [
        op(2 * at, 2 * at + 1, *rest, key=key, client=client)
        for at, (client, key, *rest) in enumerate(calls)
    ]


CASES = [
    ("", [w("a", "x", 1), r("b", "x"), r("a", "x", 1)]),
    ("", [w("a", "x", 1), w("b", "x", 2), r("a", "x", 1, 2), r("a", "x", 2)]),
    ("", [w("a", "x", 1), w("a", "x", 2), r("b", "x", 1)]),
    ("", [w("a", "x", 1, UNKNOWN), r("a", "x"), w("a", "x", 2), r("a", "x", 1)]),
    ("read your writes", [w("a", "x", 1), r("a", "x")]),
    ("read your writes", [w("a", "x", 1), w("a", "x", 2), r("a", "x", 1)]),
    ("monotonic reads", [w("a", "x", 1), w("a", "x", 2), r("b", "x", 2), r("b", "x", 1)]),
    ("monotonic reads", [w("a", "x", 1, UNKNOWN), r("b", "x", 1), r("b", "x")]),
    ("monotonic reads", [w("a", "x", 1), w("a", "x", 2), r("b", "x", 1, 2)]),
    ("monotonic writes", [w("a", "x", 1), w("a", "y", 2), r("b", "y", 2), r("b", "x")]),
    (
        "writes follow reads",
        [w("a", "x", 1), r("b", "x", 1), w("b", "y", 2), r("c", "y", 2), r("c", "x")],
    ),
    ("refused", [w("a", "x", 1, FAILED), r("b", "x", 1)]),
    ("nobody had written", [r("b", "x", 1), w("a", "x", 1)]),
    ("twice", [w("a", "x", 1), r("b", "x", 1, 1)]),
]


@pytest.mark.parametrize(("words", "calls"), CASES)
def test_verdict(words, calls):
    assert_verdict(check(in_turn(calls)), words)


def test_a_write_that_may_be_lost_excuses_only_itself():
    calls = [w("a", "x", 1), w("a", "x", 2)]
    assert not check(in_turn([*calls, r("a", "x", 1)]), lambda write: write.value == 2)
    assert check(in_turn([*calls, r("a", "x")]), lambda write: write.value == 2)
