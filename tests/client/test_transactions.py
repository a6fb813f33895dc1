"""Interactive transactions, as the clients run them."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from urllib.request import urlopen

import pytest

from kvstore import AsyncClient, Conflict, InvalidRequest, OutcomeUnknown
from kvstore.client.core import attempt, hot_keys
from tests.client.harness import deliver, lose_reply, lose_request, refuse

MODES = [None, "optimistic", "2pl", "timestamp"]


def increment(tx):
    tx.put("n", n := tx.get("n", 0) + 1)
    return n


def open_transactions(url):
    with urlopen(f"{url}/v1/transactions") as reply:
        return {transaction["id"] for transaction in json.load(reply)["transactions"]}


def test_concurrent_transfers_keep_the_total_and_each_happens_once(db):
    accounts = ["a", "b", "c"]

    def transfer(seed):
        source, target = Random(seed).sample(accounts, 2)

        def move(tx):
            tx.put(source, tx.get(source, 0) - seed)
            tx.put(target, tx.get(target, 0) + seed)
            tx.append("journal/", seed)

        db.transact(move, MODES[seed % 4])
        return db.transact(lambda tx: sum(tx.get_many(accounts, 0)), MODES[seed % 4])

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(transfer, range(40))) == {0}
    assert sorted(entry.value for entry in db.list("journal/")) == list(range(40))


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_transaction_sees_its_own_writes_and_nobody_else_does(db, mode):
    db.put("p/old", 1)
    with db.transaction(mode) as tx:
        tx.append("log/", "first")
        tx.put("p/new", cart := ["book"])
        cart.append("changed afterwards")
        tx.delete("p/old")
        assert tx.get_many(["p/new", "p/old", "other"], "none") == [["book"], "none", "none"]
        tx.add("p/n", 5)
        assert tx.get("p/n") == 5
        tx.put("p/x", b"\xff")
        assert [entry.key for entry in tx.list("p/")] == ["p/n", "p/new", "p/x"]
        tx.put("p/n", 6)
        tx.delete(prefix="p/n")
        assert (tx.get("p/n"), tx.count("p/"), tx.entry("p/x").value) == (None, 1, b"\xff")
        tx.append(b"\xff", "second")
        assert [entry.key for entry in db.list()] == ["p/old"]
    assert [db.get(key) for key in tx.appended] == ["first", "second"]
    assert [(entry.key, entry.revision) for entry in db.list("p/")] == [("p/x", tx.revision)]
    with pytest.raises(InvalidRequest, match="ended"):
        tx.put("late", 1)


def test_writes_ride_on_the_commit(proxied, proxy):
    proxied.transact(lambda tx: None)
    assert proxy.seen == []
    proxied.transact(lambda tx: [tx.put("a", 1), tx.add("b")])
    assert len(proxy.seen) == 1
    proxied.transact(lambda tx: [increment(tx), increment(tx)])
    assert len(proxy.seen) == 3
    assert [entry.value for entry in proxied.list()] == [1, 1, 2]


def test_after_a_conflict_it_reads_again_with_everything_locked(db, proxied, proxy):
    runs = []

    def add_up(tx):
        runs.append(len(proxy.seen))
        total = tx.get("a", 0) + tx.get("b", 0)
        if len(runs) == 1:
            db.put("b", 5)
        tx.put("a", total + 1)

    proxied.transact(add_up)
    begin, _commit = proxy.seen[runs[1] :]
    assert [lock["shared"] for lock in begin.json["lock"]] == [False, True]
    assert db.get("a") == 6


def test_a_function_that_has_just_lost_over_a_key_locks_it_at_once(db, proxied, proxy, monkeypatch):
    def add_rate(key, interfere=False):
        runs = []

        def function(tx):
            runs.append(total := sum(tx.get_many([key, "rate"], 0)))
            if interfere and len(runs) == 1:
                db.add(key, 10)
            tx.put(key, total)

        before = len(proxy.seen)
        proxied.transact(function)
        begin = proxy.seen[before].json
        return begin.get("mode"), [get.get("for_update") for get in begin["ops"]]

    db.put("rate", 1)
    assert add_rate("hot", interfere=True) == (None, [None, None])
    assert add_rate("hot") == ("2pl", [True, False])
    assert add_rate("cold") == (None, [None, None])
    proxied.transact(lambda tx: tx.get("hot"))  # Another function, which only reads.
    assert "mode" not in proxy.seen[-2].json
    monkeypatch.setattr(hot_keys, "monotonic", lambda: time.monotonic() + 11)
    assert add_rate("hot") == (None, [None, None])
    assert db.get("hot") == 13


def test_a_block_runs_once_and_transact_until_its_deadline(db):
    def always_loses(tx):
        increment(tx)
        db.add("n", 10)

    with pytest.raises(Conflict) as conflict, db.transaction() as tx:
        always_loses(tx)
    assert (conflict.value.details["key"], db.get("n")) == ("n", 10)
    with pytest.raises(Conflict):
        db.transact(always_loses, "optimistic", deadline=0.1)
    assert db.get("n") % 10 == 0


def test_catching_a_conflict_cannot_commit_half_a_transaction(proxied, proxy):
    def careless(tx):
        with suppress(Conflict):
            increment(tx)
        tx.add("runs")

    proxy.script = [refuse(409, "deadlock")]
    proxied.transact(careless)
    assert (proxied.get("n"), proxied.get("runs")) == (1, 1)


@pytest.mark.parametrize("mode", ["optimistic", "2pl"])
def test_every_ending_frees_the_transaction(db, url, mode):
    def fails(tx):
        increment(tx)
        raise ZeroDivisionError

    before = open_transactions(url)
    with pytest.raises(ZeroDivisionError):
        db.transact(fails, mode)
    with pytest.raises(ZeroDivisionError), db.transaction(mode) as tx:
        fails(tx)
    assert db.transact(lambda tx: tx.get("n"), mode) is None
    assert open_transactions(url) <= before


def test_a_released_key_is_free_for_others(db):
    with db.transaction(lock=["n", {"key": "rate", "shared": True}], idle_timeout=60) as tx:
        tx.get("rate")
        tx.release("rate")
        with suppress(ZeroDivisionError), db.transaction("2pl") as other:
            other.get("rate", for_update=True)  # It would wait, and then lose, if that were held.
            raise ZeroDivisionError  # Its commit would have to wait for the first one's end.
        increment(tx)
    assert db.get("n") == 1


@pytest.mark.parametrize("trouble", [lose_reply, lose_request, refuse(503, "unavailable")])
def test_steps_and_commits_are_resent_and_never_run_again(proxied, proxy, trouble):
    runs = []

    def count(tx):
        runs.append(tx.get("other"))
        tx.add("n")
        return tx.get("n")

    proxy.script = [deliver, trouble, deliver, trouble]
    assert proxied.transact(count) == 1
    proxy.script = [trouble]
    proxied.transact(lambda tx: tx.add("n"))
    assert (proxied.get("n"), len(runs)) == (2, 1)


@pytest.mark.parametrize("first", [lose_reply, refuse(503, "unavailable")])
def test_a_commit_with_no_verdict_is_unknown(proxied, proxy, first, monkeypatch):
    def run(tx):
        runs.append(increment(tx))
        monkeypatch.setattr(attempt, "_STEP_S_MIN", 0.1)  # For the commit, which waits it out.

    runs = []
    proxy.script, proxy.then = [deliver, first], refuse(503, "unavailable")
    with pytest.raises(OutcomeUnknown):
        proxied.transact(run, deadline=0.1)
    assert runs == [1]


def test_a_transaction_that_loses_its_primary_runs_again_on_the_next(launch, connect):
    cluster = launch(3, direct=True)
    db, runs = connect(cluster.urls), []

    def unlucky(tx):
        runs.append(increment(tx))
        if len(runs) == 1:
            cluster.kill(cluster.primary())

    db.transact(unlucky, deadline=60)
    assert (db.get("n"), set(runs), len(runs) > 1) == (1, {1}, True)


def test_async_reads_may_be_gathered_and_cancelling_aborts(url):
    async def story():
        holding = asyncio.Event()

        async def hold(tx):
            assert await asyncio.gather(tx.get("a", 1), tx.get("b", 2)) == [1, 2]
            tx.put("a", 3)
            assert await tx.get("a") == 3
            holding.set()
            await asyncio.Future()

        async with AsyncClient(url) as db:
            before = open_transactions(url)
            task = asyncio.create_task(db.transact(hold, "2pl"))
            waiting = asyncio.create_task(holding.wait())
            await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert open_transactions(url) <= before
            assert await db.get("a") is None

    asyncio.run(story())
