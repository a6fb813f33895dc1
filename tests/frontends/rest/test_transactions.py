"""`/v1/txn` and `/v1/batch`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.wire import add, get, put

INVALID, TOO_LARGE = (400, "invalid_request"), (413, "too_large")
JSON = {"Content-Type": "application/json"}
MIB = 1 << 20


def transfer(source, target, amount):
    moves = [add(source, -amount), add(target, amount)]
    return {"if": [{"key": source, "at_least": amount}], "then": moves}


def holds(node, condition):
    return node.txn({"if": [condition], "then": [], "else": []}).ok["ok"]


def test_a_refused_transfer_never_looks_like_a_success(a, b, c, p):
    revision = a.put(p + "a", "15").ok["revision"]
    move = transfer(p + "a", p + "b", 10)
    results = [{"value": 5}, {"value": 10}]
    assert b.txn(move).ok == {"ok": True, "revision": revision + 1, "results": results}
    refused = c.txn(move)
    assert (refused.error, refused.json["failed"]) == ((412, "condition_failed"), [0])
    otherwise = {"ok": False, "revision": revision + 1, "failed": [0], "results": []}
    assert c.txn(move | {"else": []}).ok == otherwise
    assert a.values(prefix=p) == {p + "a": 5, p + "b": 10}


def test_else_runs_and_names_every_false_condition(a, b, p):
    conditions = [{"key": p, "exists": wanted} for wanted in (True, False, True)]
    reply = a.txn({"if": conditions, "then": [put(p, "then")], "else": [put(p, "else")]}).ok
    assert (reply["ok"], reply["failed"], b.get(p).body) == (False, [0, 2], b"else")


def test_racing_transfers_keep_the_total_and_overdraw_nobody(a, b, c, p):
    assert a.run(*[put(f"{p}{n}", 10) for n in range(3)]).ok

    def move_and_look(turn):
        node = (a, b, c)[turn % 3]
        assert node.txn(transfer(f"{p}{turn % 3}", f"{p}{turn // 3 % 3}", 7)).status in (200, 412)
        return node.values(prefix=p, limit=2).values()

    with ThreadPoolExecutor(6) as pool:
        for balances in pool.map(move_and_look, range(60)):
            assert sum(balances) == 30 and min(balances) >= 0


def test_operations_see_the_earlier_ones_and_share_a_revision(a, b, p):
    assert a.run(put(p + "old"), put(p + "older")).ok
    reply = b.run(
        put(p + "n", 1),
        add(p + "n", 2),
        {"op": "delete", "key": p + "old"},
        get(p + "old"),
        {"op": "list", "prefix": p, "limit": 1},
        {"op": "delete", "start": p + "o", "end": p + "p"},
        {"op": "list", "prefix": p, "count_only": True},
    ).ok
    entry = a.get(p + "n", entry=True).ok
    assert entry["revision"] == reply["revision"]
    assert reply["results"] == [
        {},
        {"value": 3},
        {"deleted": 1},
        {"entry": None},
        {"entries": [entry], "more": True},
        {"deleted": 1},
        {"count": 1},
    ]


def test_a_transaction_that_fails_late_leaves_nothing_on_any_node(a, b, c, p):
    revision = a.put(p + "text", "x").ok["revision"]
    false = {"op": "txn", "if": [{"key": p, "exists": False}]}
    endings = [
        (add(p + "text", 1), (400, "not_a_number")),
        (get(p, revision=revision + 1), INVALID),
        (false, (412, "condition_failed")),
    ]
    for node in (a, b, c):
        for ending, error in endings:
            assert node.run(put(p), ending).error == error
    for node in (a, b, c):
        assert node.list(prefix=p, count_only=True).ok == {"revision": revision, "count": 1}


def test_values_in_json_keep_their_type_and_their_digits(a, b, p):
    exact = b"[123456789012345678901234567890, 0.10000000000000000000001, 1e400]"
    assert a.txn(b'{"then":[{"op":"put","key":"%s","value": %s }]}' % (p.encode(), exact)).ok
    assert b.get(p).body == exact and exact in b.run(get(p)).body
    binary = {"op": "put", "key": p + "b", "value_base64": "/wA="}
    assert a.run(binary, put(p + "n", None), put(p + "t", 'é\n"')).ok
    assert [entry["type"] for entry in b.entries(prefix=p)] == ["json", "bytes", "json", "text"]
    assert [b.get(p + name).body for name in "bnt"] == [b"\xff\0", b"null", 'é\n"'.encode()]


def test_conditions_on_a_key(a, b, p):
    revision = a.put(p, "7").ok["revision"]
    true = [("exists", True), ("revision", revision), ("at_least", 7), ("at_most", 7)]
    false = [("exists", False), ("revision", 0), ("at_least", 8), ("at_most", 6)]
    assert all(holds(b, {"key": p, test: value}) for test, value in true)
    assert not any(holds(b, {"key": p, test: value}) for test, value in false)
    assert holds(b, {"key": p + "x", "exists": False, "revision": 0, "at_least": 0, "at_most": 0})
    assert not holds(b, {"key": p + "x", "equals": None})
    assert a.put(p, "seven").ok
    assert b.txn({"if": [{"key": p, "at_most": 1}], "else": []}).error == (400, "not_a_number")


@pytest.mark.parametrize(
    ("stored", "given", "equal"),
    [
        ('{"b": [1.0], "a": null}', {"a": None, "b": [1]}, True),
        ('"text"', "text", True),
        ("null", None, True),
        ("[1]", [True], False),
        (str(10**30), 10**30 + 1, False),
        ("1e9999999999999999999", 1, False),
        ("9" * 5000, 1, False),
    ],
    ids=range(7),
)
def test_equals_compares_json_values(a, b, p, stored, given, equal):
    assert a.put(p, stored, JSON).ok
    assert holds(b, {"key": p, "equals": given}) is equal


def test_conditions_on_a_prefix_notice_deletes(a, b, p):
    revision = a.run(put(p + "a"), put(p + "b")).ok["revision"]
    assert a.put(p[:-1], "outside").ok
    assert holds(b, {"prefix": p, "unchanged_since": revision, "count_at_most": 2})
    assert not holds(b, {"prefix": p, "unchanged_since": revision - 1})
    assert not holds(b, {"prefix": p, "count_at_most": 1})
    assert a.delete(p + "a").ok
    assert not holds(b, {"prefix": p, "unchanged_since": revision})
    assert holds(b, {"prefix": p, "count_at_most": 1})
    assert holds(b, {"prefix": p, "count_at_most": 2**63 - 1})


def test_a_nested_transaction_chooses_its_own_branch(a, p):
    inner = {"op": "txn", "if": [{"key": p, "equals": 2}], "then": [add(p, 10)], "else": []}
    results = a.run(put(p, 2), inner, inner).ok["results"]
    assert results[1] == {"ok": True, "results": [{"value": 12}]}
    assert results[2] == {"ok": False, "failed": [0], "results": []}


def test_transactions_nest_16_deep(a, p):
    def nested(depth):
        inner = b'{"op":"txn","then":[' * (depth - 1) + json.dumps(put(p)).encode()
        return b'{"then":[' + inner + b"]}" * depth

    assert a.txn(nested(16)).ok
    for depth in (17, 300, 490, 50_000):
        assert a.txn(nested(depth)).error == TOO_LARGE


def test_appends_sort_in_the_order_they_were_made(a, b, c, p):
    def append(value):
        return {"op": "append", "prefix": p, "value": value}

    results = a.run(*map(append, range(12))).ok["results"]
    results += b.batch([append(12), append(13)]).ok["results"]
    results += c.run(append(14)).ok["results"]
    listed = [(entry["key"], entry["value"]) for entry in a.entries(prefix=p)]
    assert listed == [(result["key"], n) for n, result in enumerate(results)]


def test_an_append_never_makes_a_key_that_is_too_long(a, p):
    reply = a.run({"op": "append", "prefix": p.ljust(4074, "x"), "value": 1}).ok
    assert len(reply["results"][0]["key"]) == 4096
    assert a.run({"op": "append", "prefix": p.ljust(4075, "x"), "value": 1}).error == TOO_LARGE


def test_a_request_holds_10000_operations(a, b, p):
    puts = [put(f"{p}{n}") for n in range(10_000)]
    assert a.run(*puts, get(p)).error == TOO_LARGE
    assert a.batch([*puts, get(p)]).error == TOO_LARGE
    assert a.batch([{"op": "txn", "then": puts}]).error == TOO_LARGE
    assert a.txn({"then": puts}, timeout=60).ok
    assert b.request("DELETE", "/v1/kv", prefix=p, timeout=60).ok["deleted"] == 10_000


def test_a_request_holds_16_mib_and_reads_32(a, b, p):
    puts = [put(f"{p}{n}", "x" * (4 * MIB - 100)) for n in range(4)]
    largest = json.dumps({"then": puts}).encode().ljust(16 * MIB)
    assert a.txn(largest + b" ").error == TOO_LARGE
    assert a.run(put(p, "x" * (4 * MIB + 1))).error == TOO_LARGE
    assert a.txn(largest, timeout=60).ok
    assert b.txn({"then": [get(p + "0")] * 9}, timeout=60).error == TOO_LARGE
    assert b.request("DELETE", "/v1/kv", prefix=p, timeout=60).ok["deleted"] == 4


def test_each_operation_of_a_batch_stands_alone(a, b, p):
    false = {"op": "txn", "if": [{"key": p, "exists": False}], "then": [put(p, "no")]}
    operations = [put(p, "x"), add(p, 1), {"op": "fly"}, 7, false, add(p + "n", 1), get(p)]
    first, *errors, added, read = a.batch(operations).ok["results"]
    codes = ["not_a_number", "invalid_request", "invalid_request", "condition_failed"]
    assert [result["error"]["code"] for result in errors] == codes
    assert added == {"value": 1, "revision": first["revision"] + 1}
    assert read == {"entry": b.get(p, entry=True).ok, "revision": added["revision"]}
    assert a.batch([]).ok == {"results": []}


def test_a_repeated_transaction_or_batch_returns_what_it_first_read(a, b, p):
    operations = [add(p, 1), get(p)]
    txn, batch = {"Idempotency-Key": p + "txn"}, {"Idempotency-Key": p + "batch"}
    first = a.txn({"then": operations}, txn).ok, a.batch(operations, batch).ok
    assert (b.txn({"then": operations}, txn).ok, b.batch(operations, batch).ok) == first
    assert b.get(p).body == b"2"


MALFORMED = [
    *[b"", b" ", b"null", b"[]", b"{", b"\xff", b"\xef\xbb\xbf{}", b'{"\xff": 1}', b'{"than": []}'],
    b'{"then": [{"op": "put", "key": "\\ud800", "value": 1}]}',
    b'{"then": [{"op": "put", "key": "k", "value": "\\ud800"}]}',
    b'{"then": [{"op": "put", "key": "k", "value": "\xff"}]}',
    b'{"then": [{"op": "put", "key": "k", "value": ["\xff"]}]}',
    *[
        {"then": [operation]}
        for operation in (
            {"key": "k"},
            {"op": "put", "key": "k"},
            {"op": "put", "key": "k", "value_base64": "!"},
            {"op": "append", "value": 1},
            {"op": "delete", "key": "k", "prefix": "k"},
            put(""),
            put(7),
            put("k") | {"tll": 1},
            put("k") | {"key_base64": "aw=="},
            put("k") | {"value_base64": "aw=="},
            *[add("k", by) for by in (1.5, "1", True, 2**63)],
            get("k", revision=-1),
        )
    ],
    *[
        {"if": [condition]}
        for condition in (
            {"key": "k"},
            {"exists": True},
            {"key": "k", "exist": True},
            {"key": "k", "count_at_most": 1},
            {"prefix": "k", "exists": True},
            {"prefix": "k", "unchanged_since": 2**62},
        )
    ],
]


def test_a_malformed_transaction_is_refused(a):
    for body in MALFORMED:
        assert a.txn(body).error == INVALID, body
    for body in (b"", b"{}", b'{"ops": {}}', b'{"ops": [], "more": 1}'):
        assert a.request("POST", "/v1/batch", body).error == INVALID, body
