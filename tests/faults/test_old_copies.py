"""A real node's data directory is put back from an older copy."""

import re
import shlex
import shutil
import subprocess
import sys

from kvstore.storage import lost
from kvstore.testing import LocalCluster
from tests.wire import Http, eventually

VALUES = {f"key{n:02d}": f"value{n:02d}" for n in range(20)}
SESSION_KEY = "/v1/sessions/ann/cart"


def lose_the_writes(cluster, copy):
    """Node 2 is down. Write, and then start it with the copy. Returns the revisions."""
    http = Http(cluster.url(1))
    revisions = [http.put(*item, timeout=60).json["revision"] for item in VALUES.items()]
    cluster.stop(1)
    cluster.stop(3)
    shutil.rmtree(cluster.data(1))
    shutil.copytree(copy, cluster.data(1))
    cluster.start(1, 2)
    return revisions


def test_a_node_that_a_peer_has_seen_get_further_has_no_vote(launch, tmp_path):
    cluster = launch(direct=True)
    cluster.stop(1)
    shutil.copytree(cluster.data(1), copy := tmp_path / "copy")
    cluster.start(1)
    eventually(lambda: cluster.status(2)["can_lose"] == 1)
    cluster.stop(2)
    lose_the_writes(cluster, copy)

    eventually(lambda: "node 2 remembers a later state" in cluster.log(1))
    for node in 1, 2:
        assert Http(cluster.url(node)).get("key00", timeout=0.6).error[0] == 503
    cluster.start(3)
    assert Http(cluster.url(1)).values(prefix="key", timeout=60) == VALUES
    eventually(lambda: cluster.status(2)["can_lose"] == 1)


def test_a_node_keeps_and_reports_the_commits_that_the_cluster_has_lost(launch, tmp_path):
    cluster = launch(direct=True)
    cluster.stop(2)  # It never sees node 1 again before the copy is back.
    cluster.stop(1)
    shutil.copytree(cluster.data(1), copy := tmp_path / "copy")
    cluster.start(1)
    first, *_, last = lose_the_writes(cluster, copy)
    assert Http(cluster.url(1)).put("key00", "later", timeout=60).ok

    cluster.stop(1)
    cluster.stop(2)
    cluster.start(3)
    assert Http(cluster.url(3)).request("PUT", SESSION_KEY, b"only here", timeout=60).ok
    cluster.start(1, 2)
    eventually(lambda: f"the cluster has lost revisions {first} to {last}," in cluster.log(3))
    eventually(lambda: cluster.status(2)["can_lose"] == 1)
    eventually(lambda: b"only here" in Http(cluster.url(1)).request("GET", SESSION_KEY).body)
    http = Http(cluster.url(3))
    assert http.values(prefix="key", timeout=60) == {"key00": "later"}
    eventually(lambda: b"\nkvstore_lost_histories 1.0\n" in http.request("GET", "/metrics").body)

    advice = eventually(lambda: re.search("Open them with: (.*)\n", cluster.log(3)))
    command = shlex.split(advice[1])
    assert command[:4] == ["kvstore", "dev", "--restore", str(cluster.data(3) / "lost/1")]
    restore = ["restore", command[3], "--data", tmp_path / "opened/node1"]  # As `dev` does.
    subprocess.run([sys.executable, "-m", "kvstore", *restore], check=True, capture_output=True)
    with LocalCluster(1, data=tmp_path / "opened", direct=True) as opened:
        assert Http(opened.url(1)).values(prefix="key", timeout=60) == VALUES


def test_a_copy_from_when_the_node_was_alone_can_set_its_files_aside_and_founds_nothing(launch):
    cluster = launch(1, direct=True)
    eventually((cluster.data(1) / "CLUSTER").exists)
    before = cluster.status(1)
    cluster.stop(1)
    lost.mark_forked(cluster.data(1), lost.Loss("revision 4"))  # As on meeting the grown cluster.
    cluster.start(1)
    after = cluster.status(1)
    assert (after["cluster"], after["role"]) == (before["cluster"], "joining")
    eventually(lambda: "the cluster has lost revision 4," in cluster.log(1))
