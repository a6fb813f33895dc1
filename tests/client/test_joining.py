"""`AsyncClient` joins concurrent calls, and none of them can tell."""

import asyncio
import threading

from kvstore import AsyncClient, ConditionFailed, DiskFull, NotANumber
from tests.client.harness import PATIENCE_S, lose_reply, refuse


def together(url, calls):
    async def run():
        async with AsyncClient(url, discover=False, timeout=PATIENCE_S) as db:
            return await asyncio.gather(*calls(db), return_exceptions=True)

    return asyncio.run(run())


def test_concurrent_calls_share_a_request_and_its_retry(proxy):
    proxy.script = [lose_reply]
    assert together(proxy.url, lambda db: [db.add("n") for _ in range(64)]) == list(range(1, 65))
    assert len(proxy.seen) == 2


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
