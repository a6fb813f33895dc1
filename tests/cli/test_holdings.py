"""`kvstore locks`, `leases` and `transactions`."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.frontends.rest.leases_and_locks import grant, lock_path, post
from tests.wire import Http, eventually, put


def rows(output, containing):
    return [line.split("\t") for line in output.decode().splitlines() if containing in line]


def test_ending_a_lock_takes_it_from_all_its_holders_and_spares_its_waiters(node, kv):
    http, path = Http(node.url(1)), lock_path("ended//job")
    for holder in ("a", "b"):
        assert post(http, path, {"ttl": 60, "shared": True, "holder": holder}).ok
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(post, Http(node.url(1)), path, {"ttl": 60, "wait": 30})
        eventually(lambda: len(rows(kv("locks"), "ended//job")) == 3)
        assert [(row[1], row[2], row[6]) for row in rows(kv("locks list ended//job"), "")] == [
            ("holding", "shared", "a"),
            ("holding", "shared", "b"),
            ("waiting", "exclusive", "-"),
        ]
        assert kv("locks end ended//job --dry-run") == b""
        assert len(json.loads(kv("locks end ended//job --json"))["ended"]) == 2
        fence = str(waiter.result().ok["fence"])
    assert [(row[1], row[3]) for row in rows(kv("locks"), "ended//job")] == [("holding", fence)]
    kv(f"locks end ended//job --fence {fence}")
    assert "not held" in kv("locks end ended//job", exits=1)


def test_ending_a_lease_deletes_its_keys(node, kv, said, db):
    db.put("leased", 1, lease=(lease := grant(Http(node.url(1)))))
    assert [lease, "600"] in [row[:2] for row in rows(kv("leases"), "")]
    assert "with its 1 key" in said(f"leases end {lease} --dry-run")
    assert db.get("leased") == 1
    kv("leases end", lease)
    assert db.get("leased") is None
    kv("leases end", lease, exits=1)


def test_a_transaction_can_be_ended_until_it_commits(node, kv, db):
    http = Http(node.url(1))
    first, second = (
        post(http, "/v1/transactions", {"mode": "2pl", "ops": [put(key)]}).ok["id"] for key in "ab"
    )
    assert rows(kv("transactions"), first)[0][4:] == ["'a' (exclusive)", "-"]
    kv("transactions end", first)
    assert post(http, f"/v1/transactions/{first}", {"commit": True}).error == (409, "conflict")
    assert post(http, f"/v1/transactions/{second}", {"commit": True}).ok
    assert "already committed" in kv("transactions end", second, exits=6)
    kv("transactions end nonsense", exits=2)
