"""`AsyncClient` batches concurrent calls, and none of them can tell."""

import asyncio
import threading
import time
from contextlib import closing

import pytest

from kvstore import (
    AsyncClient,
    Client,
    ConditionFailed,
    DiskFull,
    Forbidden,
    InvalidRequest,
    NotANumber,
    OutcomeUnknown,
    Unavailable,
)
from tests.auth.holders import Guarded
from tests.client.harness import PATIENCE_S, Proxy, lose_reply, lose_request, refuse


def together(url, calls, timeout=PATIENCE_S, **options):
    async def run():
        async with AsyncClient(url, discover=False, timeout=timeout, **options) as db:
            return await asyncio.gather(*calls(db), return_exceptions=True)

    return asyncio.run(run())


def test_concurrent_calls_share_a_request_and_its_retry(proxy):
    proxy.script = [lose_reply]
    assert together(proxy.url, lambda db: [db.add("n") for _ in range(64)]) == list(range(1, 65))
    assert len(proxy.seen) == 2


def test_concurrent_lists_share_a_request_that_no_get_waits_for(proxy):
    async def keys(db, prefix):
        return [entry.key async for entry in db.list(prefix)]

    together(proxy.url, lambda db: [db.put(f"{n % 2}/{n:04}", n) for n in range(2001)])
    proxy.seen.clear()
    long, odd, none, value = together(
        proxy.url, lambda db: [keys(db, "0/"), keys(db, "1/000"), keys(db, "2/"), db.get("1/0001")]
    )
    assert long == [f"0/{n:04}" for n in range(0, 2001, 2)]
    assert (len(odd), none, value) == (5, [], 1)
    assert len(proxy.seen) == 3  # The first pages, the get, and the long list's second page.


def test_each_call_gets_its_own_result_or_error(proxy):
    def calls(db):
        return db.put("k", "x"), db.add("k"), db.put("k", 1, if_revision=0), db.add("n", 7)

    results = together(proxy.url, calls)
    assert [type(result) for result in results] == [int, NotANumber, ConditionFailed, int]
    assert (results[-1], len(proxy.seen)) == (7, 1)


def test_calls_that_together_pass_a_limit_all_succeed(url):
    value = "v" * (1 << 20)
    writes = together(url, lambda db: [db.put(f"k{n}", value) for n in range(17)])
    assert {type(result) for result in writes} == {int}
    assert together(url, lambda db: [db.get("k0") for _ in range(34)]) == 34 * [value]
    assert together(url, lambda db: [db.get("none") for _ in range(10_001)]) == 10_001 * [None]


def test_a_refused_batch_is_not_held_against_all_its_calls(proxy):
    proxy.script = 2 * [refuse(507, "disk_full")]  # The batch, and then one call of the two.
    results = together(proxy.url, lambda db: [db.add("a"), db.add("b")])
    assert {type(result) for result in results} == {DiskFull, int}


def test_cancelling_a_call_harms_no_other(proxy):
    arrived, cancelled = threading.Event(), threading.Event()

    def hold(forward):
        arrived.set()
        cancelled.wait(PATIENCE_S)
        return forward()

    async def story():
        async with AsyncClient(proxy.url, discover=False, timeout=PATIENCE_S) as db:
            early, late, kept = (asyncio.create_task(db.add(key)) for key in "abc")
            await asyncio.sleep(0)
            early.cancel()
            await asyncio.to_thread(arrived.wait, PATIENCE_S)
            late.cancel()
            cancelled.set()
            assert await kept == 1
            assert [entry.key async for entry in db.list()] == ["b", "c"]

    proxy.script = [hold]
    asyncio.run(story())


@pytest.mark.parametrize("first_fate", [[], [lose_reply], [lose_request]])
def test_a_call_that_waits_for_a_lock_holds_up_no_other(url, proxy, first_fate):
    async def story():
        async with AsyncClient(proxy.url, discover=False) as db, AsyncClient(url) as other:
            async with other.transaction(lock=["hot"], idle_timeout=PATIENCE_S) as tx:
                await tx.get("hot")
                hot = asyncio.gather(db.add("hot"), db.add("hot"))
                assert await asyncio.gather(db.add("n"), db.add("n")) == [1, 2]
                assert not hot.done()
                tx.put("hot", 10)
            assert sorted(await hot) == [11, 12]

    proxy.script = list(first_fate)
    asyncio.run(story())


def test_a_lock_taken_after_a_lost_reply_repeats_nothing(url, proxy):
    with Client(url) as other, other.transaction(lock=["a"], idle_timeout=PATIENCE_S) as tx:

        def lose_reply_and_lock(forward):
            forward()
            tx.get("a")

        proxy.script = [lose_reply_and_lock]
        assert together(proxy.url, lambda db: [db.add("a"), db.add("b")]) == [1, 1]
        assert (other.get("a"), other.get("b")) == (1, 1)


def test_a_forbidden_or_malformed_call_fails_alone_even_after_a_lost_reply():
    with (
        Guarded(1, direct=True) as cluster,
        closing(Proxy(cluster.url(1))) as proxy,
        Client(cluster.urls, token=cluster.admin_token) as admin,
        admin.lease() as foreign,
    ):
        token = admin.create_token("app", read="app/", write="app/")["token"]

        def calls(db):
            leased = db.put("app/k", 1, lease=foreign)
            return db.put("secret", 1), leased, db.put("app/k", 1, ttl=-1), db.add("app/n")

        proxy.script = [lose_reply]
        *errors, total = together(proxy.url, calls, token=token)
        assert [type(error) for error in errors] == [Forbidden, Forbidden, InvalidRequest]
        assert total == 1
        reads = together(proxy.url, lambda db: [db.get("secret"), db.get("app/n")], token=token)
        assert (type(reads[0]), reads[1]) == (Forbidden, 1)


@pytest.mark.parametrize(
    "refusal",
    [lambda _: (413, {}, b"<h1>Too large</h1>"), refuse(429, "overloaded", large=True)],
)
def test_a_batch_that_is_refused_for_its_size_is_split(proxy, refusal):
    proxy.then = lambda forward: refusal(forward) if proxy.seen[-1] is proxy.seen[0] else forward()
    assert sorted(together(proxy.url, lambda db: [db.add("n") for _ in range(4)])) == [1, 2, 3, 4]
    assert [len(seen.json["ops"]) for seen in proxy.seen] == [4, 1, 1, 1, 1]


def test_a_batch_in_doubt_is_never_split(proxy):
    proxy.script = [lose_reply, refuse(400, "invalid_request", incomplete=True)]
    results = together(proxy.url, lambda db: [db.add("n"), db.add("n")])
    assert [type(result) for result in results] == [OutcomeUnknown, OutcomeUnknown]


def test_a_call_that_goes_again_keeps_its_deadline(proxy):
    def refuse_late(forward):
        time.sleep(0.3)
        return refuse(403, "forbidden")(forward)

    proxy.script, proxy.then = [refuse_late], refuse(503, "unavailable")
    results = together(proxy.url, lambda db: [db.add("a"), db.add("b")], timeout=0.3)
    assert {type(result) for result in results} <= {Unavailable, OutcomeUnknown}
    assert len(proxy.seen) <= 3  # With no time left, each had one try.


def test_a_cancelled_call_is_not_resent(proxy):
    arrived, cancelled = threading.Event(), threading.Event()

    def hold_and_refuse(forward):
        arrived.set()
        cancelled.wait(PATIENCE_S)
        return refuse(503, "unavailable")(forward)

    async def story():
        async with AsyncClient(proxy.url, discover=False, timeout=PATIENCE_S) as db:
            dropped, kept = (asyncio.create_task(db.add(key)) for key in "ab")
            await asyncio.to_thread(arrived.wait, PATIENCE_S)
            dropped.cancel()
            cancelled.set()
            assert await kept == 1
            assert [entry.key async for entry in db.list()] == ["b"]

    proxy.script = [hold_and_refuse]
    asyncio.run(story())
