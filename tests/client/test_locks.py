"""Expiry, leases, locks and fences on one node."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest

from kvstore import AsyncClient, Client, ConditionFailed, InvalidRequest, LockBusy, LockLost
from kvstore.client.core import leases, locks
from tests.client.harness import PATIENCE_S, Balancer, claims, eventually, lose_request

LARGE = "x" * (2 << 20)  # It travels as the body of a PUT.


def test_writes_set_keep_and_clear_expiry(db):
    began = time.time()
    db.put("put", 1, ttl=500), db.put("large", LARGE, ttl=500), db.add("add", ttl=500)
    db.append("append/", 1, ttl=500)
    with db.transaction() as tx:
        tx.put("put", 2, keep_ttl=True), tx.put("tx/put", 1, ttl=500), tx.add("tx/add", ttl=500)
        tx.append("tx/append/", 1, ttl=500)
    assert [entry.expires > began + 499 for entry in db.list()] == 7 * [True]
    db.put("put", 3)
    assert db.entry("put").expires is None
    with pytest.raises(InvalidRequest):
        db.put("put", 4, ttl=float("nan"))


@pytest.fixture
def clock(monkeypatch):
    """The time that leases are counted in, which moves only when a test sets it."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(leases, "_now", lambda: clock.now)
    monkeypatch.setattr(leases, "_CLOCK_CHECK_S", 0.01)
    return clock


def test_the_keys_of_a_lease_end_with_its_block(db):
    with db.lease(ttl=600) as lease:
        db.put("a", 1, lease=lease)
        db.txn(then=[{"op": "put", "key": "b", "value": 1, "lease": lease}])
        assert [entry.lease for entry in db.list()] == [lease.id, lease.id]
    assert db.count() == 0


def test_loss_counts_from_when_a_renewal_was_sent_even_while_another_hangs(proxied, proxy, clock):
    hanging, release = threading.Event(), threading.Event()

    def answer_late(forward):
        clock.now = 600
        return forward()

    def hang(forward):
        hanging.set()
        release.wait(PATIENCE_S)
        return forward()

    with pytest.raises(LockLost) as raised, proxied.lease(ttl=1000) as lease:
        proxy.script = [lose_request, answer_late, hang]
        clock.now = 300
        assert hanging.wait(PATIENCE_S)
        clock.now = 1099
        assert not lease.lost.wait(0.02)
        clock.now = 1101
        assert lease.lost.wait(PATIENCE_S)
        release.set()
        time.sleep(0.05)
        assert lease.lost.is_set()  # A late answer does not take it back.
    assert raised.value.__cause__ is None


def test_a_revoked_lease_is_a_loss_even_before_a_renewal_finds_out(db, url):
    with pytest.raises(LockLost), db.lock("l", ttl=600) as held:
        urlopen(Request(f"{url}/v1/leases/{held.lease.id}", method="DELETE")).close()


def test_only_a_fence_that_still_holds_lets_a_write_in(db):
    def in_transaction(fence):
        db.transact(lambda tx: tx.put("k", tx.get("n", 0), fence=fence))

    writes = [
        lambda fence: db.put("k", 1, fence=fence),
        lambda fence: db.put("k", LARGE, fence=fence),
        lambda fence: db.delete("k", fence=fence),
        lambda fence: db.delete(prefix="k", fence=fence),
        lambda fence: db.add("n", fence=fence),
        lambda fence: db.append("q/", 1, fence=fence),
        lambda fence: db.txn(then=[{"op": "add", "key": "n", "by": 1}], fence=fence),
        lambda fence: db.transact(lambda tx: tx.add("n", fence=fence)),
        lambda fence: db.transact(lambda tx: tx.check(fence)),
        lambda fence: db.transact(lambda tx: (tx.check(fence), tx.get("n"))),
        in_transaction,
    ]
    with db.lock(b"a/../\xff") as old:
        pass
    with db.lock(old.name) as held:
        for write in writes:
            write(held)
            before = db.txn().revision
            with pytest.raises(ConditionFailed):
                write((old.name, old.fence))
            assert db.txn().revision == before


def test_shared_holders_keep_out_only_an_exclusive_one(db, url):
    with db.lock("l", shared=True, holder="a"), db.lock("l", shared=True, wait=0, holder="b"):
        for wait in (0, 0.1):
            with pytest.raises(LockBusy), db.lock("l", ttl=600, wait=wait):
                pass
            assert claims(url, "l") == (["a", "b"], {})


def test_a_waiter_keeps_its_place_each_time_it_asks_again(connect, db, url, monkeypatch):
    monkeypatch.setattr(locks, "_ASK_EVERY_S", 0.5)

    def wait():
        with connect(balancer.url, discover=False).lock("l", holder="w") as held:
            return held.fence

    with Balancer(url) as balancer, ThreadPoolExecutor() as pool:
        with db.lock("l"):
            waiter = pool.submit(wait)
            eventually(lambda: claims(url, "l")[1])
            place = claims(url, "l")[1]["w"]
            # It tries once, and then queues. Its third and fourth waits each replace an older one.
            eventually(lambda: balancer.count(b"POST /v1/locks") >= 5)
            assert claims(url, "l")[1] == {"w": place}
        assert waiter.result(PATIENCE_S) == place


def test_a_cancelled_waiter_leaves_the_queue(url):
    async def wait(db):
        async with db.lock("l", ttl=600):
            pass

    async def story():
        async with AsyncClient(url) as db:
            waiter = asyncio.create_task(wait(db))
            await asyncio.to_thread(eventually, lambda: claims(url, "l")[1])
            waiter.cancel()
            with suppress(asyncio.CancelledError):
                await waiter
            assert (waiter.cancelled(), claims(url, "l")[1]) == (True, {})

    with Client(url) as other, other.lock("l"):
        asyncio.run(story())
