"""The disk faults that take too long for `make test`. Name this file to pytest to run them."""

import shutil
import time
from contextlib import suppress
from http.client import HTTPException

import pytest

from kvstore.backup import restore
from kvstore.testing import ClusterError, LocalCluster
from tests.faults import damage
from tests.faults.bad_disk import BadDisk
from tests.faults.damage import LOG, STATE, assert_whole, await_repair, contents, fill, flip_in
from tests.wire import Http, eventually


@pytest.fixture
def disks(tmp_path):
    return {node: BadDisk(tmp_path / f"disk{node}.json") for node in (1, 2, 3)}


@pytest.fixture
def cluster(launch, disks):
    cluster = launch(environments={n: disk.environment for n, disk in disks.items()}, direct=True)
    fill(cluster)
    eventually(lambda: cluster.primary() == 3)
    return cluster


def flip_middle(file):
    data = bytearray(file.read_bytes())
    data[len(data.rstrip(b"\0")) // 2] ^= 0x40
    file.write_bytes(data)


def test_syncs_of_200_ms_cause_no_election(cluster, disks):
    epoch = cluster.status(3)["epoch"]
    for disk in disks.values():
        disk.set(sync_s=0.2)
    time.sleep(0.1)
    began = time.monotonic()
    for turn in range(12):
        http = Http(cluster.url(turn % 3 + 1))
        assert http.put("slow", "v" * 800_000, timeout=60).ok  # Enough to begin a new segment.
        assert http.request("PUT", "/v1/sessions/bob/k", b"v", timeout=60).ok
    assert time.monotonic() - began > 24 * 0.2  # The disks were slow.
    assert [cluster.status(node)["epoch"] for node in cluster.ids] == [epoch] * 3


@pytest.mark.parametrize("sync_s", [0, 0.005], ids=["on the loop", "on a thread"])
def test_another_node_takes_over_from_one_whose_disk_hangs(cluster, disks, sync_s):
    disks[3].set(sync_s=sync_s)
    http = Http(cluster.url(1))
    for _ in range(100):
        assert http.put("k", "before", timeout=60).ok
    disks[3].set(hung=True)
    eventually(lambda: http.put("k", "v", timeout=60).ok and cluster.status(1)["primary"] == 2)
    assert http.put("k", "after", timeout=60).ok
    disks[3].set()
    assert Http(cluster.url(3)).get("k", timeout=60).body == b"after"


@pytest.mark.parametrize("where", ["node", "writer"])
def test_a_failed_sync_stops_the_primary_and_loses_nothing(cluster, disks, where):
    disks[3].set(failing=where)
    http, count = Http(cluster.url(1)), 0
    while cluster.is_running(3):
        assert http.add("count", 1, timeout=60).ok
        assert (count := count + 1) < 100_000
    assert "stopping: the disk failed" in cluster.log(3)
    assert ("cannot write the state" in cluster.log(3)) == (where == "writer")
    disks[3].set()
    cluster.start(3)
    assert Http(cluster.url(3)).get("count", timeout=60).json == count
    assert not (cluster.data(3) / "damaged").exists()


def test_a_full_minority_stops_no_write_and_catches_up_when_it_has_room(cluster, disks):
    disks[3].set(full=True)
    http = Http(cluster.url(1))
    for turn in range(12):  # More than its log has allocated.
        assert http.put(f"big{turn}", "v" * 900_000, timeout=60).ok
    eventually(lambda: cluster.status(1)["primary"] == 2)
    disks[2].set(free_bytes=100 << 20)
    eventually(lambda: http.put("probe", "v").status == 507)
    assert http.delete("big0", timeout=60).ok
    for disk in disks.values():
        disk.set()
    eventually(lambda: http.put("probe", "v").status == 200)
    assert len(Http(cluster.url(3)).entries(prefix="big", keys_only=True, timeout=60)) == 11


def test_a_repair_on_a_full_disk_waits_for_room(cluster, disks):
    disks[1].set(full=True)
    flip_in(b"value150")(cluster.data(1) / STATE)
    eventually(lambda: "The repair waits for room" in cluster.log(1))
    disks[1].set()
    await_repair(cluster, 1)


OF_A_VOLUME = [LOG, "LOG_END", STATE, "state-1/SEAL", "state-1/lock.mdb"]
FILES = ["FORMAT", "CLUSTER", "PROGRESS", *OF_A_VOLUME, *(f"sessions/{it}" for it in OF_A_VOLUME)]


@pytest.mark.parametrize("spoil", [damage.remove, damage.empty, damage.cut, flip_middle])
def test_a_node_comes_back_whole_whichever_file_is_harmed(cluster, spoil):
    data = cluster.data(1)
    found = {str(file.relative_to(data)) for file in data.rglob("*") if file.is_file()}
    assert found == set(FILES)
    for name in FILES + ["log", "state-1", "sessions"] * (spoil is damage.remove):
        cluster.stop(1)
        (path,) = data.glob(name.replace("state-1", "state-*"))  # A repair brings a new one.
        spoil(path)
        cluster.start(1)
        assert_whole(cluster, 1)
        eventually(lambda: cluster.log(1).count("Moved the") == cluster.log(1).count(": repaired."))
        eventually(lambda: (data / "CLUSTER").exists() and cluster.status(3)["can_lose"] == 1)
        assert Http(cluster.url(1)).request("PUT", "/v1/sessions/bob/k", b"v", timeout=60).ok
    assert cluster.log(1).count(": repaired.") >= 2  # For the two logs, at least.
    assert len(list(data.glob("damaged/*"))) == 1


def test_a_torn_tail_is_cut_off_and_needs_no_repair(cluster):
    cluster.kill(1)
    with (cluster.data(1) / LOG).open("r+b") as file:
        data = file.read()
        file.seek(data.index(bytes(64), data.rindex(b"\xf5kv\x01")) + 32)
        file.write(data[:40])
    cluster.start(1)
    assert_whole(cluster, 1)
    assert not (cluster.data(1) / "damaged").exists()
    (kept,) = (cluster.data(1) / "torn").iterdir()
    assert kept.read_bytes().endswith(data[:40].rstrip(b"\0")) and kept.name in cluster.log(1)


def test_a_read_of_a_rotted_row_gets_no_answer_and_the_node_repairs_itself(cluster):
    flip_in(b"key150")(cluster.data(3) / STATE)
    with suppress(ConnectionError):  # Or the node has already found it.
        assert Http(cluster.url(3)).get("key150", timeout=60).body == b"value150"
    await_repair(cluster, 3)


def test_a_rotted_log_is_not_spread_to_a_node_that_catches_up(cluster):
    for _ in range(12):  # So that the first entries are in no node's memory.
        assert Http(cluster.url(3)).put("big", "v" * 1_000_000, timeout=60).ok
    flip_in(b"value150")(cluster.data(3) / LOG)
    eventually(lambda: cluster.primary() == 3)
    new = cluster.join(through=2, read_only=True)
    await_repair(cluster, 3)
    assert_whole(cluster, new)


def test_a_backup_of_a_rotted_state_is_never_finished(launch):
    fill(cluster := launch(1, direct=True))
    damage.hide_a_row(cluster.data(1) / STATE)
    with pytest.raises((ConnectionError, HTTPException)):
        Http(cluster.url(1)).request("GET", "/v1/backup")
    eventually(lambda: not cluster.is_running(1))
    assert "Restore a backup" in cluster.log(1)


def test_with_a_damaged_majority_nobody_founds_or_serves_and_a_survivor_restores(
    cluster, launch, tmp_path
):
    old = cluster.status(1)["cluster"]
    cluster.kill(1, 2, 3)
    for node in (1, 2):
        flip_in(b"value150")(cluster.data(node) / STATE)
    damaged = contents(cluster.data(1))
    cluster.start(1, 2, 3)
    for node in cluster.ids:
        assert Http(cluster.url(node)).get("key150", timeout=1).error[0] == 503
        assert cluster.status(node)["cluster"] == old
    assert "Damaged data" in cluster.log(1)
    assert contents(cluster.data(1) / "damaged/1") == damaged
    cluster.stop(1, 2, 3)
    restore.from_directory(cluster.data(3), tmp_path / "new/node1", 1)
    assert_whole(launch(1, data=tmp_path / "new", direct=True), 1)


def test_a_node_that_began_alone_finds_the_others_without_flags(launch):
    fill(cluster := launch(1, direct=True))
    for _ in range(2):
        cluster.join()
    eventually(lambda: cluster.status(1)["can_lose"] == 1)
    for node in (1, 2):  # The one has no --peers, and the other only --join.
        file = cluster.data(node) / STATE
        eventually(lambda file=file: b"value299" in file.read_bytes())
        flip_in(b"value150")(file)
        await_repair(cluster, node)


def test_a_lone_node_is_saved_as_the_runbook_says(launch, tmp_path):
    with LocalCluster(1, data=tmp_path / "old", direct=True) as cluster:
        fill(cluster)
    data = tmp_path / "old/node1"
    flip_in(b"value150")(data / STATE)
    with pytest.raises(ClusterError, match="damaged"):
        launch(1, data=data.parent, direct=True)
    shutil.move(data / "state-1", tmp_path)
    assert_whole(cluster := launch(1, data=data.parent, direct=True), 1)
    eventually(lambda: b"value299" in (data / STATE).read_bytes())
    cluster.stop(1)

    damage.cut(data / LOG)
    with pytest.raises(ClusterError, match="lost its end"):
        launch(1, data=data.parent, direct=True)
    with pytest.raises(restore.RestoreError, match="delete its LOG_END"):
        restore.from_directory(data, tmp_path / "new/node1", 1)
    (data / "LOG_END").unlink()
    restore.from_directory(data, tmp_path / "new/node1", 1)
    assert_whole(launch(1, data=tmp_path / "new", direct=True), 1)


def test_space_comes_back_with_a_member_down_and_kills_in_the_middle(launch):
    fill(cluster := launch(direct=True, flags=["--history", "1s"]))
    http = Http(cluster.url(3))
    eventually(lambda: cluster.status(3)["feature_level"] == 2)
    for path in [f"/v1/{kind}/{n}" for kind in ("kv/gone", "sessions/gone") for n in range(40)]:
        assert http.request("PUT", path, bytes(1 << 19), timeout=60, ttl=8).ok

    def used_mib(node):
        with suppress(FileNotFoundError):
            return sum(it.stat().st_blocks for it in cluster.data(node).rglob("*")) >> 11
        return 1 << 20

    def shrinking():
        return [node for node in cluster.ids if "shrinking the" in cluster.log(node)]

    victim = eventually(shrinking)[0]
    cluster.kill(victim)  # It has the turn.
    others = [node for node in cluster.ids if node != victim]
    for name in ("ordered", "sessions"):
        eventually(lambda name=name: all(f"shrank the {name}" in cluster.log(n) for n in others))
    cluster.start(victim)
    for node in cluster.ids:
        eventually(lambda node=node: used_mib(node) < 64 - 32)  # The ballast has no name.
        assert_whole(cluster, node)
    assert not any("damaged" in cluster.log(node) for node in cluster.ids)
