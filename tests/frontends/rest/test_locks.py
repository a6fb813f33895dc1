"""`/v1/locks`, and fenced writes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.frontends.rest.leases_and_locks import grant, lock_path, post, revoke
from tests.wire import Http, eventually, put

INVALID, BUSY, STALE = (400, "invalid_request"), (409, "lock_busy"), (412, "condition_failed")
GONE = (404, "lease_not_found")


def acquire(node, name, headers=None, **body):
    return post(node, lock_path(name), body if "lease" in body else {"ttl": 600} | body, headers)


def release(node, name, fence):
    return node.request("DELETE", lock_path(name), fence=fence).ok["released"]


def show(node, name):
    claims = node.request("GET", lock_path(name)).ok
    return tuple([claim["holder"] for claim in claims[kind]] for kind in ("holders", "waiters"))


@pytest.fixture
def queue():
    """Sends a request that has to wait, and returns its future once it is in the queue."""
    with ThreadPoolExecutor(8) as pool:

        def queue(node, name, holder, **body):
            future = pool.submit(acquire, node, name, holder=holder, wait=60, **body)
            eventually(lambda: holder in show(node, name)[1])
            return future

        yield queue


def test_a_lock_has_one_holder_until_it_is_released(a, b, c, p):
    lease = grant(a)
    held = acquire(a, p, lease=lease, holder="ann").ok
    assert held == {"fence": held["fence"], "lease": lease} == acquire(b, p, lease=lease).ok
    holders = [held | {"shared": False, "holder": "ann"}]
    assert c.request("GET", lock_path(p)).ok == {"holders": holders, "waiters": []}
    assert acquire(b, p).error == acquire(b, p, shared=True).error == BUSY
    assert not release(b, p, held["fence"] + 1)
    assert release(b, p, held["fence"]) and not release(b, p, held["fence"])
    assert show(c, p) == ([], [])
    assert acquire(c, p, lease=lease).ok["fence"] > held["fence"]


def test_waiters_are_served_in_order_and_shared_ones_together(a, b, c, p, queue):
    first = acquire(a, p, shared=True, holder="r1").ok["fence"]
    writer = queue(b, p, "w")
    assert acquire(a, p, shared=True).error == BUSY  # It may not pass the one who waits.
    readers = [queue(node, p, name, shared=True) for node, name in ((c, "r2"), (a, "r3"))]
    assert show(a, p) == (["r1"], ["w", "r2", "r3"])
    assert release(a, p, first)
    assert show(a, p) == (["w"], ["r2", "r3"])
    assert release(a, p, writer.result().ok["fence"])
    fences = [first, *(future.result().ok["fence"] for future in (writer, *readers))]
    assert fences == sorted(set(fences)) and show(a, p) == (["r2", "r3"], [])


@pytest.mark.parametrize("ttl", [600, 0.001])
def test_a_wait_that_runs_out_is_busy(a, b, p, ttl):
    assert acquire(a, p, holder="ann").ok
    assert acquire(b, p, wait=0.05, ttl=ttl).error == BUSY
    assert show(a, p) == (["ann"], [])


def test_a_lock_passes_on_when_its_holders_ttl_runs_out(a, b, p):
    assert acquire(a, p, ttl=0.1).ok["fence"] < acquire(b, p, wait=60).ok["fence"]


def test_a_waiter_whose_lease_ends_is_told_and_lets_in_those_behind(a, b, p, queue):
    assert acquire(a, p, shared=True).ok
    writer, reader = queue(b, p, "w", lease=(lease := grant(a))), queue(a, p, "r", shared=True)
    assert revoke(a, lease).ok
    assert writer.result().error == GONE and reader.result().ok
    assert acquire(a, p + "free", lease=lease).error == GONE


def test_a_waiter_that_disconnects_leaves_the_queue(a, b, p):
    assert acquire(a, p, holder="ann").ok
    body = json.dumps({"ttl": 600, "wait": 600, "holder": "bob"})
    with b.connect() as link:
        head = f"POST {lock_path(p)} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        link.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: show(a, p) == (["ann"], ["bob"]))
    eventually(lambda: show(a, p) == (["ann"], []))


def test_a_repeat_with_the_same_idempotency_key_shares_the_place(a, b, c, p, queue):
    held, key = acquire(a, p).ok["fence"], {"Idempotency-Key": p}
    both = [queue(node, p, "bob", headers=key) for node in (b, c)]
    assert release(a, p, held)
    assert both[0].result().ok == both[1].result().ok
    assert show(a, p) == (["bob"], [])


def test_a_write_is_refused_once_its_fence_no_longer_holds(a, b, p):
    fence = {"lock": p, "fence": acquire(a, p).ok["fence"]}

    def write_every_way():
        txn = b.txn({"if": [fence], "then": [put(p, 1)]})
        return [txn, b.add(p, 1, **fence), b.delete(p, **fence), b.put(p, "7", **fence)]

    assert all(reply.ok for reply in write_every_way())
    assert b.put(p, "v", lock=p + "other", fence=fence["fence"]).error == STALE
    assert release(a, p, fence["fence"]) and acquire(a, p).ok
    assert {reply.error for reply in write_every_way()} == {STALE}
    assert a.get(p).body == b"7"


def test_a_waiters_fence_guards_nothing(a, p, queue):
    held, waiter = acquire(a, p).ok["fence"], queue(a, p, "bob")
    [waiting] = a.request("GET", lock_path(p)).ok["waiters"]
    assert a.put(p, "v", lock=p, fence=waiting["fence"]).error == STALE
    assert release(a, p, held) and waiter.result().ok["fence"] == waiting["fence"]


def test_a_name_is_any_bytes_that_a_key_may_be(a, p):
    name = p.encode().ljust(4096, b"\xff")
    assert a.put(p, "v", lock=name, fence=acquire(a, name).ok["fence"]).ok
    assert acquire(a, name + b"x").error == (413, "too_large")
    assert acquire(a, "").error == INVALID


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{}", b'{"ttl": 1, "holder": "\\ud800"}', {"ttl": 1, "lease": "1"}, {"lease": 1}),
        *({"ttl": 0}, {"ttl": 1, "wait": -1}, {"ttl": 1, "wait": 1e6}, {"ttl": 1, "fence": 1}),
        *({"ttl": 1, "shared": "yes"}, {"ttl": 1, "holder": "x" * 1025}),
    ],
)
def test_a_bad_request_for_a_lock_is_refused(a, p, body):
    assert post(a, lock_path(p), body).error == INVALID


def test_other_bad_requests_are_refused(a, p):
    for query in {}, {"fence": -1}, {"fence": "x"}, {"fence": 1 << 63}:
        assert a.request("DELETE", lock_path(p), **query).error == INVALID
    assert a.put(p, "v", lock=p).error == a.put(p, "v", fence=1).error == INVALID
    assert acquire(a, p, lease=(lease := grant(a)), shared=True).ok
    assert acquire(a, p, lease=lease).error == INVALID
    assert not release(a, p, (1 << 63) - 1) and not release(a, p, 0)


def test_sigterm_sends_a_waiter_on_and_keeps_its_place(launch, queue):
    cluster = launch(1)
    node = Http(cluster.url(1))
    assert acquire(node, "nightly", holder="ann").ok
    waiter = queue(node, "nightly", "bob")
    cluster.stop(1)
    assert waiter.result().error == (504, "outcome_unknown")
    cluster.start(1)
    cluster.wait_until_healthy()
    assert show(node, "nightly") == (["ann"], ["bob"])
