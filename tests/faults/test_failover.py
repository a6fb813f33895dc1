"""Real processes are killed, stopped, frozen and cut off."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.effort import amount
from tests.faults.load import Load
from tests.wire import Http, eventually, get, put

MISSED = amount(quick=20_000, thorough=200_000)


def others(cluster, *nodes):
    return [node for node in cluster.ids if node not in nodes]


@pytest.mark.parametrize("fault", ["kill", "stop", "pause"])
def test_losing_the_primary_fails_no_request_at_the_others(launch, fault):
    cluster = launch(direct=True)
    with Load(cluster, cluster.ids) as load:
        load.goes_on()
        primary = cluster.primary()
        survivors = others(cluster, primary)
        getattr(cluster, fault)(primary)
        load.goes_on(*survivors)
        (cluster.resume if fault == "pause" else cluster.start)(primary)
        load.goes_on()
    assert load.failures_at(*survivors) == []
    load.check(*cluster.urls)


@pytest.mark.parametrize("nodes", [1, 3])
def test_killing_every_node_loses_nothing_acknowledged(launch, nodes):
    cluster = launch(nodes, direct=True)
    once = {"Idempotency-Key": "once"}
    first = Http(cluster.url(1)).add("n", 1, once, timeout=60).ok
    with Load(cluster, cluster.ids) as load:
        for _ in range(2):
            load.goes_on()
            cluster.kill(*cluster.ids)
            cluster.start(*cluster.ids)
        load.goes_on()
    load.check(*cluster.urls)
    assert Http(cluster.url(nodes)).add("n", 1, once, timeout=60).ok == first


def test_five_nodes_can_lose_two_but_not_three(launch):
    cluster = launch(5, direct=True)
    eventually(lambda: cluster.status(1)["can_lose"] == 2)
    with Load(cluster, [1, 2, 3]) as load:
        for node in (5, 4):
            load.goes_on()
            cluster.kill(node)
        load.goes_on()
    assert load.failures == []
    load.check(*cluster.urls[:3])
    cluster.kill(3)
    assert_refuses(Http(cluster.url(1)))


def miss_many_writes(cluster, node, value):
    cluster.kill(node)
    writer = Http(cluster.url(others(cluster, node)[0]))
    batch = MISSED // 20
    for start in range(0, MISSED, batch):
        puts = [put(f"bulk/{n:06d}", value) for n in range(start, start + batch)]
        revision = writer.batch(puts, timeout=60).ok["results"][-1]["revision"]
    assert revision == MISSED


def assert_has_them_all(node, value):
    assert node.get(f"bulk/{MISSED - 1:06d}", timeout=60).body.decode() == value
    assert node.get("bulk/000000", revision=1, timeout=60).body.decode() == value
    assert node.list(prefix="bulk/", count_only=True, timeout=60).ok["count"] == MISSED


def test_a_node_that_missed_many_small_writes_catches_up_from_the_log(launch):
    cluster = launch(direct=True)
    miss_many_writes(cluster, 1, "v")
    with Load(cluster, [2, 3]) as load:
        cluster.start(1)
        assert_has_them_all(Http(cluster.url(1)), "v")
        load.goes_on()
    assert load.failures == []
    assert "copying the state" not in cluster.log(1)
    load.check(*cluster.urls)


def test_the_highest_id_copies_the_state_that_it_missed_and_takes_the_role_back(launch):
    cluster = launch(direct=True)
    value = "x" * (51_200_000 // MISSED)  # Together, more than the log keeps for a node.
    miss_many_writes(cluster, 3, value)

    def log_is_cut(node):
        assert Http(cluster.url(node)).put("nudge", "", timeout=60).ok  # Segments go with a write.
        return not (cluster.data(node) / "log" / "0000000001.log").exists()

    eventually(lambda: log_is_cut(1) and log_is_cut(2))
    with Load(cluster, [1, 2]) as load:
        cluster.start(3)
        eventually(lambda: cluster.primary() == 3)
        load.goes_on()
    assert load.failures == []
    eventually(lambda: "copied the state" in cluster.log(3))

    cluster.kill(3, 2)
    cluster.start(3)
    assert_has_them_all(Http(cluster.url(3)), value)
    load.check(cluster.url(1), cluster.url(3))


def assert_refuses(node):
    with ThreadPoolExecutor(5) as pool:
        write = pool.submit(node.put, "doomed", "v", timeout=0.3)
        reads = [
            pool.submit(node.get, "k", timeout=0.3),
            pool.submit(node.list, timeout=0.3),
            pool.submit(node.txn, {"then": [get("k")]}, timeout=0.3),
            pool.submit(node.request, "GET", "/health", timeout=0.3),
        ]
    for read in reads:
        assert read.result().error == (503, "unavailable")
        assert read.result().headers["Retry-After"]
    assert write.result().error in [(503, "unavailable"), (504, "outcome_unknown")]
    assert node.request("GET", "/health", local=True).ok


def test_the_last_node_standing_refuses_all_but_causal_reads(launch):
    cluster = launch(direct=True)
    last = cluster.primary()
    node = Http(cluster.url(last))
    token = node.put("k", "v", timeout=60).token
    cluster.kill(*others(cluster, last))
    assert_refuses(node)
    assert node.get("k", token, consistency="causal").body == b"v"
    eventually(lambda: cluster.status(last)["primary"] is None)
    assert (cluster.status(last)["role"], cluster.status(last)["can_lose"]) == ("electing", 0)
    assert node.put("never", "v", timeout=0.1).error == (503, "unavailable")

    cluster.start(others(cluster, last)[0])
    assert node.put("k", "again", timeout=60).ok
    assert node.get("never", timeout=60).status == 404


def test_a_primary_that_is_cut_off_never_gives_a_stale_answer(launch):
    cluster = launch()
    primary = cluster.primary()
    old, other = Http(cluster.url(primary)), Http(cluster.url(others(cluster, primary)[0]))
    assert old.put("k", "old", timeout=60).ok
    cluster.partition(primary)
    assert_refuses(old)
    token = other.put("k", "new", timeout=60).token
    assert_refuses(old)
    assert old.get("k", token, consistency="causal", timeout=0.1).error == (503, "behind_token")
    cluster.heal()
    assert old.get("k", timeout=60).body == b"new"


def test_a_primary_that_wakes_from_a_pause_never_gives_a_stale_answer(launch):
    cluster = launch()
    primary = cluster.primary()
    old, other = Http(cluster.url(primary)), Http(cluster.url(others(cluster, primary)[0]))
    assert old.put("k", "old", timeout=60).ok
    cluster.pause(primary)
    cluster.partition(primary)
    assert other.put("k", "new", timeout=60).ok
    cluster.resume(primary)
    assert_refuses(old)
