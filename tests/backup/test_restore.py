"""Backups of real nodes, and what a restore makes of them."""

import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import lmdb
import msgspec
import pytest

from kvstore.backup import file, restore
from kvstore.backup.building import RestoreError
from kvstore.backup.file import BadBackup
from kvstore.backup.replay import At
from kvstore.testing import LocalCluster
from tests.frontends.rest.leases_and_locks import grant, lock_path, post
from tests.session_wire import Session
from tests.wire import Http, add, eventually, put

FOREIGN, TRIMMED = "foreign_token", "history_trimmed"


def backup_of(node):
    reply = node.request("GET", "/v1/backup")
    assert reply.status == 200, reply.body
    return reply.body


def acquire(node):
    return post(node, lock_path("door"), {"ttl": 600}).ok["fence"]


def take(node):
    return post(node, "/v1/queues/q/take", {"limit": 9, "visibility": 600}).ok["jobs"]


def ack(receipt):
    return {"op": "ack", "queue": "q", "receipt": receipt}


@pytest.fixture
def serve(launch, tmp_path):
    """Restore a backup or a directory, and start a cluster of one on it."""

    def serve(source, at=None):
        if isinstance(source, bytes):
            restore.from_backup(io.BytesIO(source), tmp_path / "new/node1", 1, at)
        else:
            restore.from_directory(source, tmp_path / "new/node1", 1, at)
        cluster = launch(1, data=tmp_path / "new", direct=True)
        return cluster, Http(cluster.url(1))

    return serve


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A node that was backed up, took more writes, and died."""
    with LocalCluster(1, data=tmp_path_factory.mktemp("old"), direct=True) as cluster:
        node = Http(cluster.url(1))
        old = SimpleNamespace(directory=cluster.data(1), lease=grant(node))
        assert node.put("leased", "1", lease=old.lease).ok and node.put("gone", "1").ok
        assert node.run(*({"op": "enqueue", "queue": "q", "value": it} for it in "ab")).ok
        old.receipts = [job["receipt"] for job in take(node)]
        old.early = node.put("k", "1", ttl=3600).ok["revision"]
        time.sleep(0.05)
        old.early_s = time.time()
        time.sleep(0.05)
        assert node.put("k", "2").ok and node.delete("gone").ok and node.put("leased", "2").ok
        assert node.put("new", "1").ok and Session(node, "s").put("a", "1").ok
        assert node.run(ack(old.receipts[0]), {"op": "enqueue", "queue": "q", "value": "c"}).ok
        old.backup = backup_of(node)
        old.fence, late = acquire(node), node.put("k", "3")
        old.revision, old.token = late.ok["revision"], late.token
        assert Session(node, "s").put("b", "1").ok
        with pytest.raises(RestoreError, match="in use"):
            restore.from_directory(old.directory, old.directory.with_name("copy"), 1)
        cluster.kill(1)
    return old


def test_a_backup_taken_under_load_restores_into_one_node_and_into_three(launch, serve):
    source = launch(3, direct=True)
    nodes, stop, done = [Http(url) for url in source.urls], threading.Event(), [0, 0, 0]
    assert nodes[0].run(*(put(f"account/{n}", 100) for n in range(3))).ok

    def work(n):
        for turn in count():
            transfer = add(f"account/{n}", -turn), add(f"account/{turn % 3}", turn)
            assert nodes[n].txn({"then": [*transfer, put(f"receipt/{n}/{turn}")]}, timeout=60).ok
            assert Session(nodes[n], "s").put(f"{n}/{turn}", "v", timeout=60).ok
            done[n] += 1
            if stop.is_set():
                return

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, n) for n in range(3)]
        try:
            eventually(lambda: min(done) >= 8)
            acknowledged = {f"{n}/{turn}" for n in range(3) for turn in range(done[n])}
            backup = backup_of(nodes[0])
        finally:
            stop.set()
        for worker in workers:
            worker.result()
    source.kill(*source.ids)

    def holds_it_all(node):
        assert sum(node.values(prefix="account/", timeout=60).values()) == 300
        assert {key[8:] for key in node.values(prefix="receipt/")} >= acknowledged
        assert Session(node, "s").values(token, limit=10_000, timeout=60).keys() >= acknowledged

    cluster, first = serve(backup)
    token = Session(first, "s").list().token
    holds_it_all(first)
    others = [Http(cluster.url(cluster.join())) for _ in range(2)]
    for node in others:
        holds_it_all(node)


def test_nothing_that_a_client_kept_is_misread_after_a_restore(old, serve):
    _, node = serve(old.backup)
    assert node.values() == {"k": "2", "leased": "2", "new": "1"}
    assert Session(node, "s").values() == {"a": "1"}
    assert acquire(node) > old.fence and node.put("k", "4").ok["revision"] > old.revision
    assert node.put("k", "5", lock="door", fence=old.fence).status == 412
    assert node.put("k", "5", {"If-Match": f'"{old.revision}"'}).status == 412
    assert node.request("GET", f"/v1/leases/{old.lease}").error[1] == "lease_not_found"
    assert node.get("k", old.token).error[1] == FOREIGN
    for revision in old.early, old.revision:
        assert node.get("k", revision=revision).error[1] == TRIMMED
        assert node.request("GET", "/v1/watch", after=revision).error[1] == TRIMMED


def test_a_dead_nodes_directory_restores_with_its_log_and_is_left_as_it_was(old, serve):
    def contents():
        return {path: path.read_bytes() for path in old.directory.rglob("*") if path.is_file()}

    before = contents()
    _, node = serve(old.directory)
    assert node.values() == {"k": "3", "leased": "2", "new": "1"}
    assert Session(node, "s").values() == {"a": "1", "b": "1"}
    assert acquire(node) > old.fence and contents() == before


def test_a_restore_rewinds_keys_to_a_revision_or_a_time(old, serve, tmp_path):
    by_time = restore.from_backup(io.BytesIO(old.backup), tmp_path / "t", 1, At(None, old.early_s))
    assert by_time.old_revision == old.early
    _, node = serve(old.backup, At(old.early))
    assert node.values() == {"k": "1", "gone": "1"}  # The leased one went with its lease.
    assert "expires" in node.entries(prefix="k")[0]
    assert Session(node, "s").values() == {"a": "1"}


def test_a_refused_restore_leaves_nothing_and_overwrites_nothing(old, tmp_path):
    with pytest.raises(RestoreError, match="ahead"):
        restore.from_backup(io.BytesIO(old.backup), tmp_path / "a/b", 1, At(old.revision))
    assert not os.listdir(tmp_path)
    (tmp_path / "mine").write_text("precious")
    for target in tmp_path, tmp_path / "mine":
        with pytest.raises(RestoreError, match="never overwrites"):
            restore.from_backup(io.BytesIO(old.backup), target, 1)
    with pytest.raises(RestoreError, match="inside"):
        restore.from_directory(old.directory, old.directory / "log/new", 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_point_after_what_the_source_holds_is_refused(old, tmp_path):
    manifest = file.verify(io.BytesIO(old.backup))
    taken_s = manifest.taken_ms / 1000
    for at in At(manifest.revision + 1), At(None, taken_s + 0.001):
        with pytest.raises(RestoreError, match="holds nothing after"):
            restore.from_backup(io.BytesIO(old.backup), tmp_path / "a", 1, at)
    for at in At(old.revision + 1), At(None, time.time() + 1):
        with pytest.raises(RestoreError, match="holds nothing after"):
            restore.from_directory(old.directory, tmp_path / "a", 1, at)
    assert not os.listdir(tmp_path)
    whole = restore.from_backup(io.BytesIO(old.backup), tmp_path / "a", 1, At(None, taken_s))
    assert whole.old_revision == manifest.revision
    early = restore.from_directory(old.directory, tmp_path / "b", 1, At(None, old.early_s))
    assert early.old_revision == old.early


@pytest.mark.parametrize(
    "fault", ["changed row", "not LMDB", "no keys", "no sessions", "other revision"]
)
def test_a_backup_whose_checksums_hold_but_whose_rows_do_not_is_refused(old, tmp_path, fault):
    manifest, frames = file.read(io.BytesIO(old.backup))
    manifest.revision += fault == "other revision"
    dropped = {"no keys": file.Kind.KEYS, "no sessions": file.Kind.SESSIONS}.get(fault)
    parts = [(file.Kind.MANIFEST, msgspec.json.encode(manifest))]
    for kind, data in frames:
        if kind is not dropped:
            changed = {"changed row": data.replace(b"gone", b"gona"), "not LMDB": bytes(len(data))}
            parts.append((kind, changed.get(fault, data)))
    packer = file.Packer()
    frames = [packer.frame(*part) for part in (*parts, (file.Kind.END, b""))]
    with pytest.raises(BadBackup):
        restore.from_backup(io.BytesIO(file.first_line(1) + b"".join(frames)), tmp_path / "a", 1)
    assert not os.listdir(tmp_path)


def test_any_flipped_byte_or_cut_tail_is_refused(old, tmp_path):
    whole = old.backup
    assert file.verify(io.BytesIO(whole)).left_out == []
    for at, byte in enumerate(whole):
        flipped = whole[:at] + bytes([byte ^ 1 << at % 8]) + whole[at + 1 :]
        for bad in flipped, whole[:at]:
            with pytest.raises(BadBackup):
                file.verify(io.BytesIO(bad))
            if at % 199 == 0 or at == len(whole) - 1:
                with pytest.raises(BadBackup):
                    restore.from_backup(io.BytesIO(bad), tmp_path / "a/b", 1)
                assert not os.listdir(tmp_path)


def test_clients_that_hang_up_use_up_nothing(launch):
    cluster = launch(1, direct=True)
    node = Http(cluster.url(1))
    for n in range(2):
        assert node.put(f"{n}", os.urandom(1 << 20)).ok

    def hang_up():
        with node.connect() as link:
            link.sendall(b"GET /v1/backup HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return b" 200 " in link.recv(100)

    for _ in range(30):
        eventually(hang_up)
    whole = eventually(lambda: (reply := node.request("GET", "/v1/backup")).status == 200 and reply)
    assert file.verify(io.BytesIO(whole.body)).revision == 2
    state = str(cluster.data(1) / "state-1")
    with closing(lmdb.open(state, readonly=True, lib_version=0)) as database:
        assert len(database.readers().splitlines()) < 8  # At 126 the node would die.


def test_scheduled_backups_keep_the_newest_and_clear_what_a_crash_left(launch, tmp_path):
    ancient = [tmp_path / f"kvstore-2001010{day}T000000Z.backup" for day in (1, 2, 3)]
    abandoned = tmp_path / ".kvstore-20010104T000000Z.backup.77.partial"
    other = tmp_path / "kvstore-mine.backup"
    for path in *ancient, abandoned, other:
        path.touch()
        os.utime(path, (1e9, 1e9))
    flags = "--backup-dir", str(tmp_path), "--backup-every", "1h", "--backup-keep", "2"
    cluster = launch(1, direct=True, flags=flags)
    eventually(lambda: "wrote the backup" in cluster.log(1))
    kept, new, mine = sorted(tmp_path.iterdir())
    assert (kept, mine) == (ancient[-1], other)
    with new.open("rb") as taken:
        assert file.verify(taken).taken_by == 1


@pytest.mark.parametrize("kind", [file.Kind.MANIFEST, file.Kind.MESSAGE])
def test_a_part_that_passes_its_checksum_and_makes_no_sense_is_refused(old, tmp_path, kind):
    manifest = msgspec.json.encode(file.verify(io.BytesIO(old.backup)))
    parts, packer = (
        [(file.Kind.MANIFEST, manifest), (kind, b"?"), (file.Kind.END, b"")],
        file.Packer(),
    )
    data = file.first_line(1) + b"".join(packer.frame(*part) for part in parts)
    with pytest.raises(BadBackup):
        restore.from_backup(io.BytesIO(data), tmp_path / "node1", 1, None)


def test_a_restore_has_the_jobs_of_its_point_and_ends_their_receipts(old, serve):
    _, node = serve(old.backup, At(seconds=old.early_s))
    assert [node.run(ack(receipt)).status for receipt in old.receipts] == [412, 412]
    jobs = take(node)
    assert [(job["value"], job["attempt"]) for job in jobs] == [("a", 2), ("b", 2)]
    assert node.run(ack(old.receipts[1])).status == 412 and node.run(ack(jobs[1]["receipt"])).ok
