"""`ttl` on a key, and `/v1/leases`."""

import time

import pytest

from tests.frontends.rest.leases_and_locks import grant, post, revoke
from tests.frontends.rest.streams import brief, watch
from tests.wire import add, eventually, put

INVALID, GONE = (400, "invalid_request"), (404, "lease_not_found")


def expiry(node, key):
    entry = node.get(key, entry=True).ok
    return {field: entry[field] for field in ("lease", "expires") if field in entry}


def test_a_key_goes_after_its_ttl_and_no_sooner(a, b, p):
    sent = time.time()
    assert a.put(p, "v", ttl=0.2).ok
    eventually(lambda: b.get(p).status == 404)
    assert time.time() >= sent + 0.2


def test_a_write_clears_ttl_and_lease_unless_it_keeps_them(a, p):
    for option in {"ttl": 600}, {"lease": grant(a)}:
        assert a.put(p, "1", **option).ok
        assert len(before := expiry(a, p)) == 1
        assert a.put(p, "2", keep_ttl=True).ok and a.run(put(p, 3) | {"keep_ttl": True}).ok
        assert a.add(p, 1, ttl=5).ok and a.run(add(p, 1)).ok
        assert expiry(a, p) == before
        assert a.put(p, "v").ok
        assert expiry(a, p) == {}


def test_add_uses_its_ttl_only_when_it_creates_the_key(a, p):
    sent = time.time()
    assert a.add(p + "new", 1, ttl=600).ok
    assert sent + 600 <= expiry(a, p + "new")["expires"] <= time.time() + 601
    assert a.put(p + "old", "1").ok and a.add(p + "old", 1, ttl=600).ok
    assert expiry(a, p + "old") == {}


def test_a_lease_is_granted_renewed_read_and_revoked_at_any_node(a, b, c):
    granted = post(a, "/v1/leases", {"ttl": 600.5}).ok
    path = f"/v1/leases/{granted['id']}"
    assert granted["ttl"] == 600.5 and isinstance(granted["id"], str)
    eventually(lambda: 0 < c.request("GET", path).ok["remaining"] < 600.5)
    assert b.request("POST", path + "/renew").ok == granted | {"remaining": 600.5}
    assert revoke(c, granted["id"]).ok.items() >= (granted | {"remaining": 0}).items()
    for method, suffix in ("GET", ""), ("POST", "/renew"), ("DELETE", ""):
        assert a.request(method, path + suffix).error == GONE


def test_its_keys_go_with_it_at_one_revision(a, b, p):
    lease = grant(a)
    owned = [put(p + key) | {"lease": lease} for key in ("a", "b", "taken back")]
    appended = {"op": "append", "prefix": p + "q", "value": "v", "lease": lease}
    key = a.run(*owned, appended).ok["results"][-1]["key"]
    assert a.put(p + "taken back", "v").ok
    with watch(b, prefix=p) as stream:
        assert revoke(b, lease).ok
        line = stream.change()
    assert brief(line) == [("delete", gone, None) for gone in (p + "a", p + "b", key)]
    assert not any("expired" in event for event in line["events"])
    assert list(a.values(prefix=p)) == [p + "taken back"]


def test_a_lease_that_is_left_alone_ends_and_no_sooner_than_its_ttl(a, b):
    sent, lease = time.monotonic(), grant(a, ttl=0.2)
    eventually(lambda: b.request("GET", f"/v1/leases/{lease}").status == 404)
    assert time.monotonic() >= sent + 0.2


def test_a_write_under_a_lease_that_has_ended_changes_nothing(a, p):
    assert revoke(a, lease := grant(a)).ok
    assert a.put(p, "v", lease=lease).error == GONE
    assert a.run(put(p + "first"), put(p) | {"lease": lease}).error == GONE
    assert a.values(prefix=p) == {}


def test_a_repeated_grant_makes_one_lease(a, b, p):
    replies = [post(node, "/v1/leases", {"ttl": 600}, {"Idempotency-Key": p}) for node in (a, b)]
    assert replies[0].ok == replies[1].ok


@pytest.mark.parametrize("ttl", [0, -1, 1e9, "x", "nan", "inf", True])
def test_a_bad_ttl_is_refused_everywhere(a, p, ttl):
    assert post(a, "/v1/leases", {"ttl": ttl}).error == INVALID
    assert a.put(p, "v", ttl=ttl).error == a.add(p, 1, ttl=ttl).error == INVALID
    assert a.run(put(p) | {"ttl": ttl}).error == INVALID


def test_the_shortest_and_the_longest_ttl_work(a, p):
    assert a.put(p + "short", "v", ttl=1e-300).ok and a.put(p + "long", "v", ttl=316_224_000).ok
    eventually(lambda: list(a.values(prefix=p)) == [p + "long"])


@pytest.mark.parametrize("lease", ["0", "x", "-1", "9" * 18, "9" * 5000, "%C2%B2", "%FF"])
def test_what_is_no_leases_id_is_not_found(a, lease):
    assert a.request("GET", f"/v1/leases/{lease}").error == revoke(a, lease).error == GONE
    assert a.request("POST", f"/v1/leases/{lease}/renew").error == GONE
    assert a.request("PUT", f"/v1/kv/unwritten?lease={lease}", b"v").error == GONE


def test_other_bad_requests_are_refused(a, p):
    for body in b"", b"{}", b"[]", b'{"ttl": 1, "id": "1"}':
        assert post(a, "/v1/leases", body).error == INVALID
    assert a.put(p, "v", ttl=1, lease="1").error == INVALID
    assert a.request("POST", "/v1/leases/1").error == (405, "no_such_route")
