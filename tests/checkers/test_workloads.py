"""Each workload's own check, on histories that it must accept and ones that it must reject."""

import json
from random import Random

import pytest

from kvstore.api import errors
from tests.checkers.histories import FAILED, OK, UNKNOWN, assert_verdict, op
from tests.faults.history import History
from tests.faults.workloads import ALL, DISK_LOST
from tests.faults.workloads.base import LIBRARY, Client


def workload_with(name, operations=()):
    history = History()
    for it in operations:
        owner = "faults" if it.kind == DISK_LOST else name
        vars(history.invoke(owner, it.client, it.node, it.kind)).update(vars(it), workload=owner)
    return ALL[name](history, dict, Random(0))


def pay(outcome=OK):
    return op(0, 1, "transfer", ["ann", "bob", 5], True if outcome is OK else None, outcome)


def books(receipts, paid):
    balances = {"ann": -paid, "bob": paid}
    return op(8, 9, "books", result={"balance": balances, "receipt": {"k": receipts}})


def grant(start, end, fence):
    return op(start, end, "acquire", 10, fence)


def fenced(start, fence, outcome=OK, key="w", **more):
    return op(start, start + 1, "write", fence, None, outcome, key=key, **more)


def journal(*names):
    return op(90, 91, "journal", result=list(names))


def change(revision, outcome=OK):
    result = {"revision": revision, "changes": line(revision)[1]} if outcome is OK else None
    return op(0, 1, "write", None, result, outcome, key=f"w{revision}")


def line(revision):
    return [revision, {"a": f"w{revision}", "b": None}]


def stream(after, *lines):
    return op(2, 3, "watch", after, list(lines))


def forgotten(copies, *lost, at=2):
    loss = op(at, at + 1, DISK_LOST, list(lost))
    return [op(0, 1, "write", "v", {"copies": copies}), loss, op(4, 5, "read", result=[])]


def job(outcome, times_done):
    done = op(8, 9, "done", result={"k": times_done} if times_done else {})
    return [op(0, 1, "enqueue", outcome=outcome, key="k"), done]


PUT, APPEND = op(0, 1, "write", "v"), op(0, 1, "2pl", *[[["append", "x", 1]]] * 2)
REFUSED = {"outcome": FAILED, "error": "condition_failed: no"}
CASES = {
    "registers": [
        ("", [PUT, op(2, 3, "read", result="v")]),
        ("not linearizable", [PUT, op(2, 3, "read")]),
    ],
    "counters": [
        ("", [op(0, 1, "add", 1, 1), op(2, 3, "read", result=1)]),
        ("not linearizable", [op(0, 1, "add", 1, 1), op(2, 3, "read", result=2)]),
    ],
    "appends": [
        ("", [APPEND, op(2, 3, "one-shot", [], [["read", "x", [1]]])]),
        ("not strictly serializable", [APPEND, op(2, 3, "one-shot", [], [["read", "x", []]])]),
    ],
    "transfers": [
        ("", [pay(), op(2, 3, "audit", result={"ann": -5, "bob": 5}), books(1, 5)]),
        ("", [pay(UNKNOWN), books(1, 5)]),
        ("", [pay(UNKNOWN), books(0, 0)]),
        ("total changed", [op(2, 3, "audit", result={"ann": -5})]),
        ("a debt", [op(2, 3, "audit", result={"ann": -21, "bob": 21})]),
        ("was lost", [pay(), books(0, 0)]),
        ("refused write was applied", [pay(FAILED), books(1, 5)]),
        ("applied 2 times", [pay(UNKNOWN), books(2, 10)]),
        ("nobody wrote", [books(1, 0)]),
        ("by the receipts", [pay(), books(1, 0)]),
    ],
    "locks": [
        ("", [grant(0, 1, 1), fenced(2, 1), op(4, 7, "release", 1), grant(1, 5, 2), journal("w")]),
        ("", [grant(0, 1, 1), grant(1, 11, 2), fenced(12, 1, **REFUSED), journal()]),
        ("one fence", [grant(0, 1, 1), grant(20, 21, 1)]),
        ("lower fence", [grant(0, 1, 2), grant(20, 21, 1)]),
        ("while it was held", [grant(0, 1, 1), grant(2, 3, 2)]),
        ("stale holder", [grant(0, 1, 1), grant(20, 21, 2), fenced(22, 1)]),
        ("within its ttl", [grant(0, 1, 1), fenced(2, 1, **REFUSED)]),
        ("higher fence", [fenced(2, 1, UNKNOWN), fenced(2, 2, key="v"), journal("v", "w")]),
        ("was lost", [grant(0, 1, 1), fenced(2, 1), journal()]),
    ],
    "watches": [
        ("", [change(2), change(4), stream(1, [1, {}], line(2), [3, {}]), stream(3, line(4))]),
        ("", [change(2), change(3, UNKNOWN), change(5, UNKNOWN), stream(None, [2, {}], line(5))]),
        ("got {} for revision 2", [change(2), change(4), stream(1, line(4))]),
        ("got {} for revision 2", [change(2), stream(1, [2, {}])]),
        ("for revision 2", [change(2), stream(1, [2, {"a": "w2"}])]),
        ("for revision 2", [change(2, UNKNOWN), stream(1, line(2)), stream(1, [3, {}])]),
        ("revision 2 after 2", [change(2), stream(2, line(2))]),
        ("revision 2 after 4", [change(2, UNKNOWN), stream(3, [4, {}], [2, {}])]),
        ("refused write was applied", [change(2, FAILED), stream(1, line(2))]),
        ("applied 2 times", [change(2), stream(1, line(2), [3, line(2)[1]])]),
    ],
    "queues": [
        ("", job(OK, 1)),
        ("", job(UNKNOWN, 0)),
        ("was lost", job(OK, 0)),
        ("refused write was applied", job(FAILED, 1)),
        ("applied 2 times", job(OK, 2)),
        ("acknowledged 2 times", [op(0, 1, "ack", key="k"), op(2, 3, "ack", key="k")]),
    ],
    "sessions": [
        ("", forgotten(1, 1)),
        ("", forgotten(2, 1, 2)),
        ("read your writes", forgotten(1)),
        ("read your writes", forgotten(1, 2)),
        ("read your writes", forgotten(2, 1)),
        ("read your writes", forgotten(1, 1, at=-5)),
        ("", [op(0, 1, "compare", result={1: ["v"], 2: ["v"]})]),
        ("never agreed", [op(0, 1, "compare", result={1: ["v"], 2: []})]),
    ],
}


@pytest.mark.parametrize(
    ("name", "words", "operations"),
    [(name, *case) for name in ALL for case in CASES[name.removeprefix("etcd-")]],
)
def test_verdict(name, words, operations):
    workload = workload_with(name, operations)
    workload.kinds = ()  # Or it would find these histories too short.
    assert_verdict(workload.check(), words)


@pytest.mark.parametrize("name", ALL)
def test_doing_nothing_does_not_pass(name):
    assert_verdict(workload_with(name).check(), "too little done")


def test_only_successes_count_as_progress():
    reads = [op(0, 1, "read", result=0) for _ in range(3)]
    adds = [op(2, 3, "add", 1, total) for total in (1, 2, 3)]
    assert not workload_with("counters", reads + adds).check()
    adds[1].outcome = UNKNOWN
    assert_verdict(workload_with("counters", reads + adds).check(), "2 of 3 add succeeded")


@pytest.mark.parametrize(
    ("error", "outcome", "words"),
    [
        (None, OK, ""),
        (errors.Overloaded, FAILED, ""),
        (errors.OutcomeUnknown, UNKNOWN, ""),
        (errors.KVError, UNKNOWN, "no fault excuses"),
        (errors.InvalidRequest, UNKNOWN, "no fault excuses"),
    ],
)
def test_a_call_is_recorded_by_its_error(error, outcome, words, tmp_path):
    workload = workload_with("registers")
    workload.kinds = ()
    with Client(workload, "c", LIBRARY).call("write", "k", "two\nlines") as call:
        if error:
            raise error("no")
    assert_verdict(workload.check(), words)
    assert f'registers/c: write k "two\\nlines" -> {outcome}' in str(call)
    workload.history.write(path := tmp_path / "history.jsonl")
    assert json.loads(path.read_text())["outcome"] == outcome
