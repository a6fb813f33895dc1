"""Sessions on real processes that die, are cut off, and miss more than their peers keep."""

from kvstore_cluster.timers import MIB, Timers
from tests.session_wire import Session, context_of
from tests.wire import PATIENCE_S, Http, eventually

PATIENT = {"timeout": PATIENCE_S}


def carts(cluster):
    return [Session(Http(url), "cart") for url in cluster.urls]


def test_the_last_node_takes_reads_and_writes_and_keeps_them_over_a_restart(launch):
    cluster = launch(direct=True)
    a, b, _ = carts(cluster)
    token = b.put("before", "1", **PATIENT).token
    assert a.get("before", token, **PATIENT).body == b"1"
    cluster.kill(2, 3)
    assert a.put("alone", "2", **PATIENT).ok == {"copies": 1}
    assert a.delete("before", **PATIENT).ok == {"copies": 1}
    cluster.kill(1)
    cluster.start(1)
    assert a.values(**PATIENT) == {"alone": "2"}
    token = a.put("again", "3", **PATIENT).token
    cluster.start(2)
    assert b.values(token, **PATIENT) == {"alone": "2", "again": "3"}


def test_both_sides_of_a_partition_write_and_then_all_show_the_same(launch):
    cluster = launch()
    a, b, _ = nodes = carts(cluster)
    assert a.put("deleted", "old", **PATIENT).ok
    old = a.put("both", "old", **PATIENT).token
    assert b.get("both", old, **PATIENT).body == b"old"
    cluster.partition(1)
    assert a.put("deleted", "a", **PATIENT).ok and b.delete("deleted", **PATIENT).ok
    of_a, of_b = a.put("both", "a", **PATIENT).token, b.put("both", "b", **PATIENT).token
    assert b.get("both", of_a, timeout=0.2).error == (503, "behind_token")
    assert a.put("both", "lost", of_b, timeout=0.2).error == (503, "behind_token")
    cluster.heal()
    read = a.get("both", of_b, **PATIENT)
    versions = a.versions("both")
    assert sorted(version["value"] for version in versions) == ["a", "b"]
    for node in nodes:
        assert node.versions("both", read.token, **PATIENT) == versions
        assert [version["value"] for version in node.versions("deleted")] == ["a"]
    token = b.put("both", "a and b", context_of(read), **PATIENT).token
    assert all(len(node.versions("both", token, **PATIENT)) == 1 for node in nodes)


def test_a_node_that_missed_more_than_the_backlog_merges(launch):
    cluster = launch()
    a, b, _ = carts(cluster)
    assert b.put("kept", "old", ttl=600, **PATIENT).ok
    assert a.get("deleted", b.put("deleted", "old", **PATIENT).token, **PATIENT).body == b"old"
    cluster.kill(3)
    cluster.partition(1)
    assert a.put("both", "a", **PATIENT).ok and b.put("both", "b", **PATIENT).ok
    assert b.delete("deleted", **PATIENT).ok
    read = b.get("resent")
    once = context_of(read) | {"KV-Write-Id": f"{read.headers['KV-Time']}-abcdefgh"}
    assert all(node.put("resent", "v", once, **PATIENT).ok for node in (a, b))
    assert b.delete("resent", **PATIENT).ok
    for _ in range(Timers().backlog_bytes_max // (4 * MIB) + 1):
        assert b.put("bulk", bytes(4 * MIB), **PATIENT).ok
    token = b.put("bulk", "last", **PATIENT).token
    states = list(cluster.data(1).rglob("data.mdb"))  # So that it is the merge that must drop it.
    eventually(lambda: any(b"cartresent" in state.read_bytes() for state in states))
    cluster.heal()
    merged = a.list(token, **PATIENT)
    eventually(lambda: "merging with those of node 2" in cluster.log(1))
    conflicts = {entry["key"]: entry["conflicts"] for entry in merged.ok["entries"]}
    assert conflicts == {"both": 1, "bulk": 0, "kept": 0}
    assert b.list(merged.token, **PATIENT).ok == merged.ok
    cluster.kill(1, 2)
    cluster.start(1)
    assert a.list(**PATIENT).ok == merged.ok
