"""`/v1/transactions`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.wire import add, eventually, get, put

INVALID, TOO_LARGE, CONFLICT = (400, "invalid_request"), (413, "too_large"), (409, "conflict")
PATIENT = {"idle_timeout": 120, "timeout": 120}


def begin(node, **body):
    return node.request("POST", "/v1/transactions", json.dumps(body).encode(), timeout=60)


def step(node, name, headers=None, query=None, **body):
    path, body = f"/v1/transactions/{name}", json.dumps(body).encode()
    return node.request("POST", path, body, headers, **(query or {"timeout": 60}))


def abort(node, name):
    return node.request("DELETE", f"/v1/transactions/{name}")


def listed(node):
    return {each["id"]: each for each in node.request("GET", "/v1/transactions").ok["transactions"]}


@pytest.mark.parametrize("mode", ["optimistic", "2pl", "timestamp"])
def test_each_step_may_go_to_any_node_and_be_repeated(a, b, c, p, mode):
    began = begin(a, mode=mode, ops=[get(p + "n")], **PATIENT).ok
    name = began["id"]
    assert began == {"id": name, "results": [{"entry": None}]}
    work = [add(p + "n", 1), {"op": "append", "prefix": p + "q/", "value": 1}]
    for node in b, c:
        assert step(node, name, step=1, ops=work).ok == {"results": [{"value": 1}, {}]}
    assert a.values(prefix=p) == {}

    commit = step(c, name, ops=[add(p + "n", 1)], commit=True)
    counter, appended = b.entries(prefix=p)
    assert commit.ok == {
        "committed": True,
        "revision": counter["revision"],
        "results": [{"value": 2}],
        "appended": [appended["key"]],
    }
    again = step(a, name, commit=True)
    assert (again.ok, again.headers["Idempotent-Replayed"]) == (commit.ok, "true")
    assert step(a, name, ops=[get(p)]).error == INVALID
    assert abort(b, name).ok == {"aborted": False, "committed": True}


def test_a_begin_that_commits_answers_like_a_commit(a, p):
    reply = begin(a, ops=[add(p, 1)], commit=True).ok
    revision = a.entries(prefix=p)[0]["revision"]
    assert reply == {"committed": True, "revision": revision, "results": [{"value": 1}]}


def test_a_conflict_names_the_key_and_the_winner(a, b, p):
    loser, winner = [begin(a, ops=[add(p, 1)], **PATIENT).ok["id"] for _ in range(2)]
    assert step(a, winner, commit=True).ok
    lost = step(b, loser, commit=True)
    error = lost.json["error"]
    assert (lost.error, error["key"], error["lost_to"]) == (CONFLICT, p, winner)


def test_the_list_shows_who_waits_for_whom_and_an_abort_ends_the_wait(a, b, c, p):
    locks = [{"key": p + "k"}, {"prefix": p + "r/", "shared": True}]
    holder = begin(a, lock=locks, ops=[put(p + "k")], **PATIENT).ok["id"]
    waiter = begin(b, mode="timestamp", **PATIENT).ok["id"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(step, b, waiter, ops=[get(p + "k")], commit=True)
        waits = eventually(lambda: listed(c)[waiter]["waits_for"])
        shown = listed(c)[holder]
        assert abort(c, holder).ok == {"aborted": True, "committed": False}
    assert waits == [{"key": p + "k", "transaction": holder}]
    assert (shown["mode"], shown["committing"]) == ("2pl", False)
    assert shown["holds"] == [
        {"start": p + "r/", "end": p + "r0", "lock": "shared"},
        {"key": p + "k", "lock": "exclusive"},
    ]
    assert waiting.result().ok["results"] == [{"entry": None}]
    assert not {holder, waiter} & listed(a).keys()
    assert step(a, holder, commit=True).error == CONFLICT


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"mode": "eager"}, INVALID),
        ({"mode": "timestamp", "lock": [{"key": "a"}]}, INVALID),
        ({"lock": [{}]}, INVALID),
        ({"lock": [{"key": ""}]}, INVALID),
        ({"lock": [{"key": "a", "prefix": "a"}]}, INVALID),
        ({"lock": [{"start": "b", "end": "a"}]}, INVALID),
        ({"lock": [{"prefix": f"{n}/"} for n in range(1001)]}, TOO_LARGE),
        (
            {"mode": "2pl", "ops": [{"op": "list", "prefix": f"{n}/"} for n in range(1001)]},
            TOO_LARGE,
        ),
        ({"release": [{"key": "a"}]}, INVALID),
        ({"timeout": 0}, INVALID),
        ({"idle_timeout": 1e9}, INVALID),
        ({"step": -1}, INVALID),
        ({"step": 1 << 64}, INVALID),
        ({"then": []}, INVALID),
        ({"ops": [get("a", revision=1 << 62)]}, INVALID),
    ],
)
def test_a_bad_begin_is_refused_and_leaves_nothing_open(a, body, error):
    before = listed(a).keys()
    assert begin(a, **body).error == error
    assert listed(a).keys() <= before


@pytest.mark.parametrize(
    "bad",
    [
        {"ops": [{"op": "frobnicate"}]},
        {"mode": "2pl"},
        {"query": {"timeout": "soon"}},
        {"headers": {"If-Match": '"1"'}},
    ],
)
def test_a_bad_step_aborts_the_transaction(a, b, p, bad):
    name = begin(a, ops=[put(p)], **PATIENT).ok["id"]
    assert step(a, name, **bad).error == INVALID
    assert step(b, name, commit=True).error == CONFLICT
    assert a.values(prefix=p) == {}


def test_an_id_that_was_never_given_out(a):
    cluster, epoch, began, nonce = (name := begin(a).ok["id"]).split("-")
    for wrong, error in [
        ("nonsense", INVALID),
        (f"{cluster}-0{epoch}-{began}-{nonce}", INVALID),
        (f"1-{epoch}-{began}-{nonce}", (410, "foreign_token")),
        (f"{cluster}-{epoch}-{began}-{'f' * 16}", (409, "transaction_lost")),
    ]:
        assert step(a, wrong, commit=True).error == error
    assert abort(a, name).ok["aborted"]
