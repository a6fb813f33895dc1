"""The lists of all locks and all leases."""

import pytest

from tests.frontends.rest.leases_and_locks import grant, lock_path, post, revoke
from tests.wire import eventually


def listed(node, name, limit):
    found, more = [], {}
    while True:
        page = node.request("GET", f"/v1/{name}", limit=limit, **more).ok
        found += page[name]
        if not page["cursor"]:
            assert len(page[name]) <= limit
            return found
        assert len(page[name]) == limit
        more = {"cursor": page["cursor"]}


def test_every_lease_is_listed_once_until_it_ends(a, b):
    leases = [grant(a) for _ in range(70)]  # More than one slice.
    for lease in leases[::2]:
        revoke(a, lease)
    for limit in (7, 1000):
        ours = [lease for lease in listed(b, "leases", limit) if lease["id"] in leases]
        assert [lease["id"] for lease in ours] == leases[1::2]
        assert all(0 < lease["remaining"] <= lease["ttl"] == 600 for lease in ours)


def test_locks_are_listed_by_name_with_their_holders_and_queues(a, b, p):
    first, second, third = grant(a), grant(a), grant(a)
    fence = post(a, lock_path(p + "r"), {"lease": first, "shared": True, "holder": "me"}).ok[
        "fence"
    ]
    assert post(a, lock_path(p + "r"), {"lease": second, "shared": True}).ok
    assert post(a, lock_path(p + "gone"), {"lease": third}).ok and revoke(a, third).ok
    assert post(a, lock_path(b"\xff\xfe"), {"lease": second}).ok

    def ours():
        return [lock for lock in listed(b, "locks", 1) if lock["lease"] in (first, second, third)]

    with a.connect() as waiter:
        body = b'{"ttl": 600, "wait": 600}'
        head = f"POST {lock_path(p + 'r')} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {len(body)}\r\n\r\n"
        waiter.sendall(head.encode() + body)
        eventually(lambda: ours()[0]["waiting"])
        shared, binary = ours()
    assert shared == {
        "name": p + "r",
        "shared": True,
        "holding": 2,
        "waiting": 1,
        "fence": fence,
        "lease": first,
        "holder": "me",
    }
    assert (binary["name_base64"], binary["shared"], binary["holding"]) == ("//4=", False, 1)


@pytest.mark.parametrize("query", ["limit=0", "limit=x", "cursor=x", "prefix=a"])
@pytest.mark.parametrize("name", ["locks", "leases"])
def test_a_bad_parameter_is_refused(a, name, query):
    assert a.request("GET", f"/v1/{name}?{query}").error == (400, "invalid_request")


def test_a_search_finds_a_lock_by_any_claim_and_keeps_its_oldest_holder(a, p):
    for name, holder in ("x", "ann"), ("x", "bob"), ("x", f"{p}Cy"), ("y", "ann"):
        assert post(a, lock_path(p + name), {"ttl": 600, "shared": True, "holder": holder}).ok

    def found(search):
        page = a.request("GET", "/v1/locks", search=search, claims=True, limit=1).ok
        labels = [claim["holder"] for lock in page["locks"] for claim in lock["holders"]]
        return labels, page["cursor"] is not None

    assert found(p) == (["ann", "bob", f"{p}Cy"], True)
    assert found(f"{p}cY") == (["ann", f"{p}Cy"], False)
    assert found(f"{p}z") == ([], False)
    assert post(a, lock_path(p + "été"), {"ttl": 600, "holder": "dee"}).ok
    assert found(f"{p}ÉT") == (["dee"], False)
