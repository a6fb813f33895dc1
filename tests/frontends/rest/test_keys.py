"""Single keys: their names, values, revisions and conditions."""

import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.wire import get

JSON = {"Content-Type": "application/json"}
INVALID, TOO_LARGE = (400, "invalid_request"), (413, "too_large")
MIB = 1 << 20


def test_a_key_lives_and_dies_through_any_node(a, b, c, p):
    assert a.get(p).error == (404, "key_not_found")
    written = a.put(p, "hello")
    revision = written.ok["revision"]
    assert written.json == {"revision": revision}
    assert written.headers["ETag"] == f'"{revision}"'
    for node in (b, c, a):
        read = node.get(p)
        assert (read.body, read.headers["ETag"]) == (b"hello", f'"{revision}"')
    assert b.delete(p).ok == {"revision": revision + 1, "deleted": 1}
    assert c.delete(p).ok == {"revision": revision + 1, "deleted": 0}
    assert a.get(p).error == (404, "key_not_found")


def test_a_read_sees_the_write_just_acknowledged_by_another_node(a, b, c, p):
    for turn in range(60):
        writer, reader = [(a, b), (b, c), (c, a)][turn % 3]
        assert writer.put(p, str(turn)).ok
        assert reader.get(p).body == b"%d" % turn


@pytest.mark.parametrize(
    ("path", "key"),
    [
        *[(same, same) for same in ("a//b", "a/", "/a", "a+b", "a/../b", "./a", "a;b=c&d:@")],
        ("a%2Fb", "a/b"),
        ("100%25", "100%"),
        ("%252F", "%2F"),
        ("%25FF", "%FF"),
        ("%00%0A%20%3F%23", "\0\n ?#"),
        ("caf%C3%A9", "café"),
    ],
)
def test_a_path_is_decoded_once_and_never_normalised(a, b, p, path, key):
    assert a.request("PUT", f"/v1/kv/{p}{path}", b"v").ok
    assert b.values(prefix=p) == {p + key: "v"}
    assert b.get(p + key).body == b"v"


def test_a_key_may_start_with_a_slash(a, b, p):
    assert a.request("PUT", f"/v1/kv//{p}", b"v").ok
    assert b.values(prefix=f"/{p}") == {f"/{p}": "v"}


def test_a_key_that_is_not_utf8_is_shown_in_base64(a, b, p):
    key = p.encode() + b"\xff\xfe"
    spelled = b64encode(key).decode()
    assert a.put(key, "v").ok
    entry = b.get(key, entry=True).ok
    assert entry["key_base64"] == spelled and "key" not in entry
    assert b.entries(prefix=key[:-1]) == [entry]
    assert b.run({"op": "get", "key_base64": spelled}).ok["results"] == [{"entry": entry}]


def test_a_key_is_1_to_4096_bytes(a, b, p):
    longest = p.encode().ljust(4096, b"\xff")
    assert a.put(longest, "v").ok
    assert b.get(longest).body == b"v"
    for key, error in ((longest + b"x", TOO_LARGE), ("é" * 2049, TOO_LARGE), ("", INVALID)):
        for reply in (a.put(key, "v"), a.get(key), a.delete(key), a.add(key, 1)):
            assert reply.error == error


@pytest.mark.parametrize(
    ("sent_as", "value", "kind", "shown"),
    [
        (None, b"plain", "text", "plain"),
        (None, b"", "text", ""),
        ("application/x-www-form-urlencoded", b"a=b+c%20", "text", "a=b+c%20"),
        ("text/html", b"<script>\0", "text", "<script>\0"),
        ("text/plain", b"\xff\0", "bytes", "/wA="),
        ("application/octet-stream", b"abc", "bytes", "YWJj"),
        ("application/json", b' {"b": 1.50,\n"a": [null]} ', "json", {"b": 1.5, "a": [None]}),
        ("Application/JSON; charset=utf-8", b'"text"', "json", "text"),
        ("application/json", b"null", "json", None),
        ("application/json", b"%d" % (10**40 + 1), "json", 10**40 + 1),
    ],
)
def test_a_value_keeps_its_bytes_and_its_type(a, b, p, sent_as, value, kind, shown):
    assert a.put(p, value, sent_as and {"Content-Type": sent_as}).ok
    read, entry = b.get(p), b.get(p, entry=True).ok
    served_as = {"text": "text/plain", "json": "application/json"}
    assert read.body == value
    assert read.headers.get_content_type() == served_as.get(kind, "application/octet-stream")
    assert (entry["type"], entry["value_base64" if kind == "bytes" else "value"]) == (kind, shown)


@pytest.mark.parametrize("value", [b"", b"{", b"1 2", b"NaN", b'"\xff"', b"\xef\xbb\xbf1", b"01"])
def test_json_must_parse(a, p, value):
    assert a.put(p, value, JSON).error == INVALID
    assert a.get(p).status == 404


def test_json_nests_128_deep(a, b, p):
    deepest = b"[" * 128 + b"]" * 128
    assert a.put(p, deepest, JSON).ok
    assert deepest in b.run(get(p)).body
    for depth in (129, 990, 100_000):
        value = b"[" * depth + b"]" * depth
        assert a.put(p, value, JSON).error == TOO_LARGE
        assert a.txn(b'{"then":[{"op":"put","key":"k","value":%s}]}' % value).error == TOO_LARGE


def test_a_value_is_at_most_4_mib(a, b, p):
    largest = bytes(range(256)) * (4 * MIB // 256)
    assert a.put(p, largest).ok
    assert a.put(p, largest + b"x").error == TOO_LARGE
    assert a.request("PUT", f"/v1/kv/{p}", iter([largest, b"x"])).error == TOO_LARGE
    assert b.get(p).body == largest


def test_an_entry_counts_its_writes_until_it_is_deleted(a, b, p):
    created = a.put(p, "1").ok["revision"]
    first = b.get(p, entry=True).ok
    changed = b.put(p, "2").ok["revision"]
    second = a.get(p, entry=True).ok
    assert second.pop("timestamp") >= first["timestamp"]
    numbers = {"revision": changed, "created": created, "version": 2}
    assert second == {"key": p, "value": "2", "type": "text", **numbers}
    assert a.delete(p).ok
    again = a.put(p, "3").ok["revision"]
    third = b.get(p, entry=True).ok
    assert (third["created"], third["version"]) == (again, 1)
    assert third["timestamp"] > first["timestamp"]


def test_the_past_can_be_read_and_the_future_cannot(a, b, p):
    first = a.put(p, "one").ok["revision"]
    assert a.put(p, "two").ok and a.delete(p).ok and a.put(p, "three").ok
    past = [b.get(p, revision=first + step) for step in range(-1, 4)]
    expected = [None, b"one", b"two", None, b"three"]
    assert [None if read.status == 404 else read.body for read in past] == expected
    assert past[1].headers["ETag"] == f'"{first}"'
    assert b.get(p, revision=0).status == 404
    assert b.get(p, revision=first + 1000).error == INVALID


def test_add_counts_from_zero_and_writes_json(a, b, p):
    added = a.add(p, 5).ok
    assert b.add(p, -7).ok == {"revision": added["revision"] + 1, "value": -2}
    assert a.put(p, "40").ok
    assert b.add(p, 2).ok["value"] == 42
    assert a.get(p, entry=True).ok["type"] == "json"


def test_adds_through_all_nodes_each_count_once(a, b, c, p):
    with ThreadPoolExecutor(6) as pool:
        totals = pool.map(lambda node: node.add(p, 1).ok["value"], [a, b, c] * 30)
    assert sorted(totals) == list(range(1, 91))


@pytest.mark.parametrize(
    ("value", "by"),
    [("x", 1), ("", 1), ("1.0", 1), ("1_0", 1), ("٣", 1), (2**63 - 1, 1), (-(2**63), -1)],
)
def test_add_refuses_what_is_not_or_would_not_be_a_64_bit_integer(a, b, p, value, by):
    assert a.put(p, str(value)).ok
    assert b.add(p, by).error == (400, "not_a_number")
    assert a.get(p).body.decode() == str(value)


@pytest.mark.parametrize("by", ["", "x", "1.5", 2**63, "9" * 5000, b"\xff"])
def test_add_takes_only_an_integer(a, p, by):
    assert a.add(p, by).status == 400
    assert a.get(p).status == 404


def test_conditional_writes_need_the_current_revision(a, b, c, p):
    failed = 412, "condition_failed"
    assert a.put(p, "0", {"If-Match": "*"}).error == failed
    stale = {"If-Match": a.put(p, "1", {"If-None-Match": "*"}).headers["ETag"]}
    assert b.put(p, "9", {"If-None-Match": "*"}).error == failed
    fresh = {"If-Match": b.add(p, 1, stale).headers["ETag"]}
    for reply in (c.put(p, "9", stale), c.add(p, 9, stale), c.delete(p, stale), c.get(p, stale)):
        assert reply.error == failed
    assert a.get(p).body == b"2"
    assert a.get(p, {"If-None-Match": fresh["If-Match"]}).status == 304
    assert c.delete(p, fresh).ok["deleted"] == 1


def test_one_of_many_racing_creators_wins(a, b, c, p):
    with ThreadPoolExecutor(9) as pool:
        replies = pool.map(lambda node: node.put(p, "me", {"If-None-Match": "*"}), [a, b, c] * 3)
    assert sorted(reply.status for reply in replies) == [200] + [412] * 8


def test_a_condition_that_cannot_be_honoured_is_refused_not_ignored(a, p):
    for headers in ({"If-Match": "seven"}, {"If-Match": ""}, {"If-None-Match": "seven"}):
        assert a.put(p, "v", headers).error == INVALID
    assert a.request("DELETE", "/v1/kv", None, {"If-Match": '"7"'}, prefix=p).error == INVALID
    assert a.txn({"then": []}, {"If-Match": '"7"'}).error == INVALID


def test_a_repeat_on_any_node_gets_the_first_outcome(a, b, c, p):
    once = {"Idempotency-Key": p}
    first = a.add(p, 1, once)
    assert "Idempotent-Replayed" not in first.headers
    assert a.add(p, 10).ok
    for node in (a, b, c):
        repeat = node.add(p, 1, once, timeout=9)
        assert (repeat.ok, repeat.headers["ETag"]) == (first.ok, first.headers["ETag"])
        assert repeat.headers["Idempotent-Replayed"] == "true"
    assert b.add(p, 2, once).error == (422, "idempotency_mismatch")
    assert b.put(p, "1", once).error == (422, "idempotency_mismatch")
    assert c.get(p).body == b"11"


def test_a_repeat_gets_the_first_refusal_too(a, b, p):
    once = {"Idempotency-Key": p, "If-Match": "*"}
    assert a.put(p, "mine", once).status == 412
    assert a.put(p, "theirs").ok
    repeat = b.put(p, "mine", once)
    assert (repeat.status, repeat.headers["Idempotent-Replayed"]) == (412, "true")
    assert b.get(p).body == b"theirs"


def test_racing_repeats_apply_once(a, b, c, p):
    with ThreadPoolExecutor(9) as pool:
        replies = list(pool.map(lambda node: node.add(p, 1, {"Idempotency-Key": p}), [a, b, c] * 3))
    assert {reply.ok["value"] for reply in replies} == {1}
    assert sum("Idempotent-Replayed" not in reply.headers for reply in replies) == 1


def test_an_idempotency_key_is_1_to_255_bytes(a, p):
    longest = p.encode().ljust(255, b"\xff")
    assert a.put(p, "v", {"Idempotency-Key": longest}).ok
    assert a.put(p, "w", {"Idempotency-Key": longest}).status == 422
    for key in (b"", longest + b"x"):
        assert a.put(p, "v", {"Idempotency-Key": key}).error == INVALID


def test_a_causal_read_is_no_older_than_its_token(a, b, c, p):
    for turn in range(30):
        token = c.put(p, str(turn)).token
        assert a.get(p, token, consistency="causal").body == b"%d" % turn
        listed = b.request("GET", "/v1/kv", None, token, prefix=p, consistency="causal")
        assert listed.ok["entries"][0]["value"] == str(turn)


def token_ahead(reply, by):
    cluster, revision = reply.headers["KV-Token"].split(".")
    return {"KV-Token": f"{cluster}.{int(revision) + by}"}


def test_a_causal_read_waits_for_its_token_or_gives_up(a, b, p):
    token = token_ahead(a.put(p, "old"), 1)
    behind = b.get(p, token, consistency="causal", timeout=0.05)
    assert behind.error == (503, "behind_token")
    assert behind.headers["Retry-After"] and behind.json["error"]["retryable"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(b.get, p, token, consistency="causal", timeout=60)
        time.sleep(0.05)
        assert a.put(p, "new").ok
    assert waiting.result().body == b"new"


def test_every_reply_has_a_token_that_covers_the_requests(a, p):
    token = token_ahead(a.put(p, "v"), 1000)
    replies = [
        a.get(p, token),
        a.get(p + "missing", token),
        a.put(p, "v", token),
        a.put(p, "v", token | {"If-None-Match": "*"}),
        a.add(p, 1, token),
        a.delete(p, token),
        a.request("GET", "/v1/kv", None, token, prefix=p),
        a.txn({"then": [get(p)]}, token),
        a.batch([get(p)], token),
        a.get(p, token, revision=2**50),
        a.put(p, "v", token, colour="red"),
        a.get(p, token, consistency="causal", timeout=0.01),
    ]
    assert [reply.token for reply in replies] == [token] * len(replies)


def test_a_token_from_elsewhere_is_refused(a, p):
    assert a.get(p, {"KV-Token": "abc.1"}).error == (410, "foreign_token")
    assert a.put(p, "v", {"KV-Token": "abc.1"}).error == (410, "foreign_token")
    for token in ("junk", "1.-1", b"\xff", "1." + "9" * 5000):
        assert a.put(p, "v", {"KV-Token": token}).error == INVALID
    assert a.get(p).status == 404
