"""Watches and locks of both clients at once, while real nodes are killed and cut off."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from kvstore import AsyncClient, Client, ConditionFailed, LockLost
from kvstore.testing import LocalCluster
from tests.client.harness import PATIENCE_S, Balancer, claims, eventually, shown

KINDS = {"blocking": Client, "async": AsyncClient}


@pytest.fixture(scope="module")
def nodes():
    with LocalCluster(3) as cluster:
        yield cluster


@pytest.fixture
def trio(nodes):
    """Three nodes, which a test may kill and partition."""
    nodes.heal()
    nodes.start(*(node for node in nodes.ids if not nodes.is_running(node)))
    nodes.wait_until_healthy()
    return nodes


def test_watches_see_every_revision_once_while_nodes_are_killed_in_turn(trio, connect_as):
    db, stop, written = trio.client(timeout=PATIENCE_S), threading.Event(), []
    clients = [connect_as(kind, trio.urls) for kind in KINDS.values()]
    clients += [connect_as(kind, trio.urls, discover=False) for kind in KINDS.values()]
    watches = [client.watch(prefix="load/") for client in clients]
    mirrors = [client.mirror("load/") for client in clients]
    seen = [[] for _ in watches]

    def write(key):
        while not stop.wait(0.002):
            written.append(db.put(key, len(written)))

    def follow(watch, revisions):
        for change in watch:
            revisions.append(change.revision)

    def let_all_catch_up():
        count = len(written) + 20
        eventually(lambda: min(map(len, seen)) >= count)

    with ThreadPoolExecutor(8) as pool, ExitStack() as ending:
        for end in (stop.set, *(watch.close for watch in watches)):
            ending.callback(end)
        writers = [pool.submit(write, f"load/{n}") for n in range(3)]
        pool.map(follow, watches, seen)
        for node in trio.ids:
            let_all_catch_up()
            trio.kill(node)
            let_all_catch_up()
            trio.start(node)
        stop.set()
        for writer in writers:
            writer.result()
        written.append(last := db.put("load/end", 0))
        eventually(lambda: all(last in revisions for revisions in seen))
    assert seen == len(seen) * [sorted(written)]
    contents = {entry.key: entry.value for entry in db.list("load/")}
    eventually(lambda: all(mirror == contents for mirror in mirrors))


def test_waiters_keep_their_places_across_a_failover(trio, connect_as):
    def wait(name):
        with connect_as(KINDS[name], trio.urls).lock("queue", ttl=60, holder=name) as held:
            return held.fence

    primary = trio.primary()
    with ThreadPoolExecutor() as pool:
        with trio.client().lock("queue", ttl=60):
            waiters = {name: pool.submit(wait, name) for name in KINDS}
            eventually(lambda: len(claims(trio.url(primary), "queue")[1]) == 2)
            places = claims(trio.url(primary), "queue")[1]
            trio.kill(primary)
            trio.primary()
        assert {name: waiter.result(PATIENCE_S) for name, waiter in waiters.items()} == places


def test_a_holder_that_is_cut_off_knows_before_another_gets_the_lock(trio, connect_as):
    cut_off = trio.primary()
    rival = connect_as(Client, [trio.url(n) for n in trio.ids if n != cut_off], discover=False)
    holding = threading.Barrier(len(KINDS) + 1, timeout=PATIENCE_S)

    def succeed(held):
        with rival.lock(held.name, ttl=60) as successor:
            knew = held.lost.is_set()
            with pytest.raises(ConditionFailed):
                rival.put("report", "stale", fence=held)
            return knew, successor.fence > held.fence

    def hold(name):
        db = connect_as(KINDS[name], trio.url(cut_off), discover=False)
        with pytest.raises(LockLost), db.lock(name, ttl=2) as held:
            holding.wait()
            succession = pool.submit(succeed, held)
            told = held.lost.wait(PATIENCE_S)
        return told, *succession.result(PATIENCE_S)

    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(hold, KINDS)
        holding.wait()
        trio.partition(cut_off)
        assert list(outcomes) == 2 * [(True, True, True)]


def test_causal_reads_stay_on_the_given_replica_and_a_mirror_loads_with_no_majority(
    trio, connect_as
):
    primary = trio.primary()
    replica, other = (node for node in trio.ids if node != primary)
    with Balancer(trio.url(replica)) as near:
        for kind in KINDS.values():
            db = connect_as(kind, near.url)
            db.put("flags/a", kind.__name__)
            assert db.get("flags/a", consistency="causal") == kind.__name__
        assert near.count(b"/v1/batch?consistency=causal") >= 2
    assert not db.mirror("flags/", consistency="causal").stale

    trio.kill(primary, other)
    eventually(lambda: shown(trio.url(replica), "/v1/status")["primary"] is None)
    clients = [connect_as(kind, trio.urls) for kind in KINDS.values()]
    mirrors = [client.mirror("flags/", consistency="causal") for client in clients]
    assert [(dict(it), it.stale) for it in mirrors] == 2 * [({"flags/a": "AsyncClient"}, True)]
    trio.start(other)
    trio.client(timeout=PATIENCE_S).put("flags/a", "new")
    eventually(lambda: all(it["flags/a"] == "new" and not it.stale for it in mirrors))
