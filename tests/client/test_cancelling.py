"""Wherever a call is cancelled, interrupted or closed, it leaves nothing behind."""

import asyncio
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from urllib.parse import urlsplit

import pytest

from kvstore import AsyncClient, Client, LockBusy, Unavailable
from tests.client.harness import PATIENCE_S, claims, deliver, eventually, shown


def left_behind(url):
    return [*shown(url, "/v1/leases")["leases"], *shown(url, "/v1/transactions")["transactions"]]


@pytest.fixture(autouse=True)
def nothing_held(url):
    eventually(lambda: not left_behind(url))


async def hold_lock(db):
    async with db.lock("l", ttl=600):
        pass


async def transact(db):
    async def increment(tx):
        tx.put("k", await tx.get("k", 0) + 1)

    await db.transact(increment, "2pl", idle_timeout=200)


async def transaction(db):
    async with db.transaction(idle_timeout=200) as tx:
        await tx.get("k")


@pytest.mark.parametrize("block", [hold_lock, transact, transaction])
@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_task_may_be_cancelled_again_and_again_at_any_request(proxy, url, block, has_arrived):
    async def is_cancelled_at(step):
        reached, ended = asyncio.Event(), threading.Event()
        loop = asyncio.get_running_loop()

        def hold_up(forward):
            reply = forward() if has_arrived else None
            loop.call_soon_threadsafe(reached.set)
            ended.wait(PATIENCE_S)
            return reply

        proxy.script = [*step * [deliver], hold_up]
        async with AsyncClient(proxy.url, discover=False) as db:
            task = asyncio.create_task(block(db))
            task.add_done_callback(lambda _: reached.set())
            await reached.wait()
            while task.cancel():
                await asyncio.sleep(0)
            ended.set()
        return task.cancelled()

    for step in count():
        was_cancelled = asyncio.run(is_cancelled_at(step))
        eventually(lambda: not left_behind(url))
        if not was_cancelled:
            break
    assert step >= 2


@pytest.mark.parametrize("step", [0, 1, 2])
@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_thread_may_be_interrupted_at_any_request_of_a_lock(proxy, url, step, has_arrived):
    def interrupt(forward):
        if has_arrived:
            forward()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        ended.wait(PATIENCE_S)

    ended, proxy.script = threading.Event(), [*step * [deliver], interrupt]
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        db = Client(proxy.url, discover=False)
        with db, pytest.raises(KeyboardInterrupt), db.lock("l", ttl=600):
            pass
    finally:
        signal.signal(signal.SIGUSR1, before)
        ended.set()
    eventually(lambda: not left_behind(url))


def test_closing_a_client_ends_its_watches_and_its_waits_for_locks(db, url):
    def wait():
        with db.lock("l", ttl=600):
            pass

    with ThreadPoolExecutor() as pool, Client(url) as other, other.lock("l"):
        watching, waiting = pool.submit(list, db.watch("k")), pool.submit(wait)
        eventually(lambda: claims(url, "l")[1])
        db.close()
        assert watching.result(PATIENCE_S) == []
        with pytest.raises(Unavailable, match="closed"):
            waiting.result(PATIENCE_S)
    eventually(lambda: not left_behind(url))


def post(url, path, **fields):
    link, body = socket.create_connection(("127.0.0.1", urlsplit(url).port)), json.dumps(fields)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    link.sendall(f"{head}\r\n\r\n{body}".encode())
    return link


@pytest.mark.parametrize("ending", ["hangs up", "hangs up at the grant", "gives up"])
def test_a_waiter_that_is_never_told_of_its_own_lease_leaves_none(url, ending):
    with Client(url) as db, db.lock("l"):
        with post(url, "/v1/locks/l", ttl=600, wait=0.05 if ending == "gives up" else 600) as link:
            if ending == "gives up":
                assert LockBusy.code.encode() in link.recv(4096)
            else:
                eventually(lambda: claims(url, "l")[1])
        if ending != "hangs up at the grant":
            eventually(lambda: len(left_behind(url)) == 1)
    eventually(lambda: not left_behind(url))


def test_a_transaction_whose_client_hung_up_before_it_began_is_aborted(url):
    with Client(url) as db, db.transaction(lock=["k"]) as tx:
        tx.get("k")
        with post(url, "/v1/transactions", lock=[{"key": "k"}], idle_timeout=200):
            eventually(lambda: len(left_behind(url)) == 2)
        assert len(left_behind(url)) == 2  # By their end, the node has seen the hang-up.
    eventually(lambda: not left_behind(url))
