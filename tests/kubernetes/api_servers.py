"""`make kubernetes`: real API servers on three nodes, set up as docs/guides/from-etcd.md says."""

import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import islice, takewhile

from kvstore.testing import LocalCluster
from tests.backup.lone_etcd import lone_etcd
from tests.kubernetes.control_plane import control_plane
from tests.kubernetes.objects import NAMESPACE, Load, collections, define, version_of
from tests.wire import eventually

COMPACTING = "--etcd-compaction-interval=5s"
EVENTS = f"/api/v1/namespaces/{NAMESPACE}/events"


def store_flags(cluster):
    prefixes = "/registry/", "compact_rev_key"
    token = cluster.client().create_token("k8s", read=prefixes, write=prefixes, compact=True)
    cert, key = cluster.client_certificate(token["id"])
    files = {"cafile": cluster.ca, "certfile": cert, "keyfile": key}
    return [
        f"--etcd-servers={','.join(cluster.urls)}",
        *(f"--etcd-{name}={path}" for name, path in files.items()),
    ]


@contextmanager
def kubernetes(directory, *flags):
    with control_plane(directory, *flags) as servers:
        define(*servers)
        yield collections(*servers)


@contextmanager
def three_nodes(*flags):
    with LocalCluster(3, secure=True, direct=True, flags=flags) as cluster:
        yield cluster
        assert [node for node in cluster.ids if "Traceback" in cluster.log(node)] == []


def add_event(core):
    event = {"metadata": {"name": "e"}, "involvedObject": {"namespace": NAMESPACE}}
    return core.ok("POST", EVENTS, event)


def first_page(collection):
    return collection.list(limit=1)["metadata"]


def has_expired(collection, page):
    return (
        collection.server.call("GET", collection.path, limit=1, **{"continue": page["continue"]})[0]
        == 410
    )


def check_lists(collection):
    made = [collection.create(f"item{number:02}") for number in range(25)]
    page = collection.list(limit=10)
    assert page["metadata"]["remainingItemCount"] == 15
    collection.server.ok("DELETE", collection.path_of(made[-1]))  # Later pages must not show that.
    items = page["items"]
    while token := page["metadata"].get("continue"):
        page = collection.list(limit=10, **{"continue": token})
        items += page["items"]
    assert list(map(version_of, items)) == list(map(version_of, made))
    assert len(collection.list()["items"]) == 24


def check_features(maps, customs):
    event = add_event(maps.server)
    for collection in maps, customs:
        check_lists(collection)
    streamed = customs.watch(
        sendInitialEvents="true", resourceVersionMatch="NotOlderThan", allowWatchBookmarks="true"
    )
    initial = takewhile(lambda event: event["type"] != "BOOKMARK", streamed)
    assert [event["type"] for event in initial] == ["ADDED"] * 24

    pages = [(collection, first_page(collection)) for collection in (maps, customs)]
    maps.create("later"), customs.create("later")
    for collection, page in pages:
        eventually(lambda: has_expired(collection, page))  # noqa: B023
    [refusal] = islice(maps.watch(resourceVersion=version_of(event)), 1)
    assert (refusal["type"], refusal["object"]["code"]) == ("ERROR", 410)
    eventually(lambda: maps.server.ok("GET", EVENTS)["items"] == [])  # Its lease has ended.


def test_the_checks_pass_on_etcd(tmp_path):
    with (
        lone_etcd(tmp_path) as etcd,
        kubernetes(tmp_path, f"--etcd-servers={etcd.url}", COMPACTING) as both,
    ):
        check_features(*both)


def test_lists_watches_events_and_compaction_then_each_node_is_killed(tmp_path):
    with three_nodes() as cluster, kubernetes(tmp_path, *store_flags(cluster), COMPACTING) as both:
        check_features(*both)
        before = [collection.list()["items"] for collection in both]
        with Load(both[0]).running() as maps, Load(both[1]).running() as customs:
            for node in cluster.ids:
                for disturb in cluster.kill, cluster.start:
                    disturb(node)
                    maps.await_progress(), customs.await_progress()
                cluster.wait_until_healthy()
        for collection, items, load in zip(both, before, (maps, customs), strict=True):
            assert [it for it in collection.list()["items"] if it in items] == items
            print(f"{len(load.acknowledged)} writes, {load.failures} attempts failed")
    # That error would have made a server drop its watchers, and list everything again.
    assert [log for log in tmp_path.glob("*.log") if "no leader" in log.read_text()] == []


def test_kubernetes_copes_with_our_own_trimming(tmp_path):
    with (
        three_nodes("--history", "2s") as cluster,
        kubernetes(tmp_path, *store_flags(cluster), "--etcd-compaction-interval=0") as both,
    ):
        maps, customs = both
        oldest = maps.create("first")
        for name in "second", "third":
            maps.create(name), customs.create(name)
        page = first_page(maps)
        maps.create("fourth")
        eventually(lambda: has_expired(maps, page))
        [refusal] = islice(maps.watch(resourceVersion=version_of(oldest)), 1)
        assert (refusal["type"], refusal["object"]["code"]) == ("ERROR", 410)
        # The idle watches of the servers' caches must now start again, from what has been trimmed.
        for node in cluster.ids:
            cluster.kill(node)
            cluster.start(node)
            cluster.wait_until_healthy()
        eventually(
            lambda: customs.server.call("POST", customs.path, customs.item("new"))[0] in (201, 409)
        )
        eventually(lambda: len(customs.list(resourceVersion=0)["items"]) == 3)
        for collection in both:
            with Load(collection).running() as load:
                load.await_progress()
                time.sleep(4)


def test_a_control_plane_that_began_on_etcd_carries_on(tmp_path):
    with lone_etcd(tmp_path) as etcd:
        with kubernetes(tmp_path, f"--etcd-servers={etcd.url}") as both:
            for collection in both:
                check_lists(collection)
            before = [collection.list()["items"] for collection in both]
        restore = ["restore", etcd.source, "--data", tmp_path / "nodes" / "node1"]
        subprocess.run([sys.executable, "-m", "kvstore", *restore], check=True, capture_output=True)
    with LocalCluster(1, data=tmp_path / "nodes", secure=True, direct=True) as cluster:
        cluster.join(), cluster.join()
        with control_plane(tmp_path, *store_flags(cluster), COMPACTING) as servers:
            for collection, items in zip(collections(*servers), before, strict=True):
                assert collection.list()["items"] == items
                item, path = items[0] | {"data": {"number": "1"}}, collection.path_of(items[0])
                assert version_of(collection.server.ok("PUT", path, item)) > version_of(items[-1])
                assert collection.server.call("PUT", path, item)[0] == 409
                with Load(collection).running() as load:
                    load.await_progress()
