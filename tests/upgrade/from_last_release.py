"""Upgrade a cluster of release 0.2.0 one node at a time. `make upgrade` runs this.

That release is taken from the repository's history, and runs on this environment's libraries.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from kvstore.testing import ClusterError, LocalCluster
from tests.wire import Http, eventually

RELEASE = "6dc0a3a"
HERE = Path(__file__).parent
NEW = {"PYTHONPATH": str(HERE.parents[1])}
KEYED = [
    ("PUT", "/v1/kv/text?ttl=3600", b"caf\xc3\xa9"),
    ("POST", "/v1/kv/sum?add=5", None),
    ("POST", "/v1/kv/text?add=5", None),
    ("DELETE", "/v1/kv/missing", None),
    ("POST", "/v1/txn", b"""{"if": [{"key": "sum", "exists": false}], "then": [
        {"op": "add", "key": "n", "by": 1}]}"""),
    ("POST", "/v1/txn", b"""{"if": [{"key": "sum", "exists": false}], "else": [
        {"op": "put", "key": "json", "value": {"n": 1.10}}, {"op": "list", "prefix": "json"},
        {"op": "append", "prefix": "q/", "value_base64": "/w=="}, {"op": "get", "key": "text"}
    ]}"""),
    ("POST", "/v1/batch", b'{"ops": [{"op": "add", "key": "text", "by": 1}, {"op": "x"}]}'),
    ("DELETE", "/v1/kv?start=zzz&all=true", None),
    ("POST", "/v1/txn", b"""{"then": [{"op": "add", "key": "n", "by": 1},
        {"op": "list", "start": "sum", "count_only": true}]}"""),
    ("POST", "/v1/leases", b'{"ttl": 3600}'),
    ("POST", "/v1/locks/kept", b'{"ttl": 3600}'),
    ("POST", "/v1/locks/kept", b'{"ttl": 3600}'),
]  # fmt: skip


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which `python -m kvstore` is the last release."""
    source = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parents[1])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    return {"PYTHONPATH": str(source)}


@pytest.fixture
def cluster(old):
    with LocalCluster(3, direct=True, environments=dict.fromkeys((1, 2, 3), old)) as cluster:
        assert cluster.status(1)["members"][0]["version"] == "0.2.0"
        yield cluster


def restart(cluster, node, release):
    cluster.stop(node)
    cluster._environments[node] = release
    cluster.start(node)
    cluster.wait_until_healthy()


def run(release, *arguments):
    command = [sys.executable, "-P", "-m", "kvstore", *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | release, capture_output=True, text=True, timeout=30
    )


def send_keyed(cluster, node, batch):
    http = Http(cluster.url(node))
    replies = [
        http.request(method, path, body, {"Idempotency-Key": f"{batch}-{number}"})
        for number, (method, path, body) in enumerate(KEYED)
    ]
    return [(reply.status, reply.body) for reply in replies]


def wait_for_the_new_level(cluster):
    eventually(lambda: all(cluster.status(node)["feature_level"] == 2 for node in cluster.ids))


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1)])
def test_no_call_fails(cluster, old, order):
    loads = [
        subprocess.Popen(
            [sys.executable, "-P", HERE / "load.py", name],
            env=os.environ | release | {"KVSTORE_URL": ",".join(cluster.urls)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, release in (("old", old), ("new", NEW))
    ]
    try:
        assert [load.stdout.readline() for load in loads] == ["started\n"] * 2
        for node in order:
            time.sleep(3)
            restart(cluster, node, NEW)
        wait_for_the_new_level(cluster)
        time.sleep(3)
    finally:
        for load in loads:
            load.terminate()
            print(load.communicate(timeout=60)[0], end="")
    assert [load.returncode for load in loads] == [0, 0]
    for node in cluster.ids:
        assert cluster.is_running(node)
        assert not any(word in cluster.log(node) for word in ("Traceback", "differs", "damaged"))


def test_a_retry_gets_its_first_reply_from_either_release(cluster):
    first = {"before": send_keyed(cluster, 1, "before")}
    restart(cluster, 1, NEW)
    first["through the new node"] = send_keyed(cluster, 1, "through the new node")
    for batch, replies in first.items():
        assert send_keyed(cluster, 1, batch) == send_keyed(cluster, 2, batch) == replies
    for node in 2, 3:
        restart(cluster, node, NEW)
    wait_for_the_new_level(cluster)
    for batch, replies in first.items():
        assert send_keyed(cluster, 2, batch) == replies


def test_until_the_level_rises_a_node_can_go_back(cluster, old, tmp_path):
    for node in 1, 2:
        restart(cluster, node, NEW)
    replies = send_keyed(cluster, 1, "mixed")
    refusal = Http(cluster.url(1)).request("PUT", "/v1/kv/" + "k" * 512, b"1")
    assert refusal.status == 503 and b"node 3 runs 0.2.0" in refusal.body
    cluster.client().session("cart").put("item", 1)
    assert run(NEW, "backup", tmp_path / "backup", "--url", cluster.url(1)).returncode == 0
    assert run(old, "verify", tmp_path / "backup").returncode == 0
    for node in 1, 2:
        restart(cluster, node, old)
        assert "damaged" not in cluster.log(node)
    assert send_keyed(cluster, 1, "mixed") == replies
    assert Http(cluster.url(1)).request("GET", "/v1/sessions/cart/item").body == b"1"


def test_afterwards_the_old_release_is_kept_out(cluster, old, tmp_path, monkeypatch):
    for node in cluster.ids:
        restart(cluster, node, NEW)
    wait_for_the_new_level(cluster)
    assert run(NEW, "backup", tmp_path / "backup", "--url", cluster.url(1)).returncode == 0
    assert "use a later release" in run(old, "verify", tmp_path / "backup").stderr

    # The old release has no `--cluster`, so its nodes must not be given that.
    monkeypatch.setattr(cluster, "_prepare_to_grow", lambda _: None)
    with suppress(ClusterError):  # It may stop before it has been seen to listen.
        cluster.join(environment=old, wait=False)
    eventually(lambda: not cluster.is_running(4))
    assert "upgrade that node first" in cluster.log(4)
    assert len(cluster.status(3)["members"]) == 3
    cluster.ids.remove(4)

    with pytest.raises(ClusterError, match="run the release that wrote it"):
        restart(cluster, 1, old)

    shutil.rmtree(cluster.data(1))
    cluster.start(1)
    eventually(lambda: "this cluster needs a later release" in cluster.log(1))
    assert cluster.status(1)["cluster"] is None
