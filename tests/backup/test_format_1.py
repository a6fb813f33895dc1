"""Files that an early release wrote. Every later one must read them, whatever the date."""

import io
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from kvstore.backup import file, restore
from kvstore.backup.building import RestoreError
from kvstore.backup.file import BadBackup
from kvstore.backup.replay import At
from kvstore.backup.unpack import audit
from kvstore.state.state import State
from kvstore.storage.database import Database
from kvstore.testing.cluster import ClusterError
from tests.frontends.rest.leases_and_locks import lock_path, post
from tests.session_wire import Session
from tests.wire import Http

FIXTURES = Path(__file__).parents[1] / "fixtures"
BACKUP = (FIXTURES / "format-1.backup").read_bytes()
TRANSACTION = "2c943f3ab198397c-1-0000000058-19c62be723581a4e"
EXPIRES_MS = 2114203099209
KEEP_HISTORY = "--history", "36500d"


@pytest.fixture
def directory(tmp_path):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return tmp_path / "node1"


def entries(node, **query):
    return {
        entry["key"]: (entry["type"], node.get(entry["key"], **query).body, entry["revision"])
        for entry in node.entries(prefix="k/", **query)
    }


AT_THE_BACKUP = {
    "k/bytes": ("bytes", b"\x00\xff", 4),
    "k/count": ("json", b"6", 10),
    "k/json": ("json", b'{"n": [1, 2.50]}', 3),
    "k/leased": ("text", b"mine", 8),
    "k/text": ("text", "twö".encode(), 2),
    "k/txn": ("text", b"v", 10),
}


def without(key, mapping):
    return {other: value for other, value in mapping.items() if other != key}


def repeat_add(node, by, idempotency_key):
    reply = node.add("k/count", by, {"Idempotency-Key": idempotency_key})
    return reply.ok["value"], reply.headers["Idempotent-Replayed"]


def test_a_data_directory_opens(directory, launch):
    node = Http(launch(1, data=directory.parent, direct=True, flags=KEEP_HISTORY).url(1))
    from_the_log = {"k/text": ("text", b"three", 11), "k/count": ("json", b"16", 13)}
    assert entries(node) == without("k/bytes", AT_THE_BACKUP) | from_the_log
    assert entries(node, revision=10) == AT_THE_BACKUP
    assert node.get("k/gone", revision=5).body == b"soon"
    assert node.entries(prefix="ttl", revision=7)[0]["expires"] == EXPIRES_MS / 1000
    assert node.entries(prefix="k/leased")[0]["lease"] == "1"
    holder = {"fence": 2, "lease": "1", "shared": False, "holder": "ann"}
    assert node.request("GET", lock_path("door")).ok == {"holders": [holder], "waiters": []}
    assert repeat_add(node, 5, "early") == (5, "true")
    assert repeat_add(node, 10, "late") == (16, "true")
    assert post(node, f"/v1/transactions/{TRANSACTION}", {"commit": True}).ok["revision"] == 10
    assert Session(node, "cart").values() == {"fruit": "apple", "late": "pear"}


def test_a_backup_restores(tmp_path, launch):
    manifest = file.verify(io.BytesIO(BACKUP))
    assert (manifest.cluster, manifest.revision) == (TRANSACTION[:16], 10)
    restore.from_backup(io.BytesIO(BACKUP), tmp_path / "node1", 1)
    node = Http(launch(1, data=tmp_path, direct=True).url(1))
    assert entries(node) == without("k/leased", AT_THE_BACKUP)
    assert node.request("GET", lock_path("door")).ok == {"holders": [], "waiters": []}
    assert repeat_add(node, 5, "early") == (5, "true")
    assert Session(node, "cart").values() == {"fruit": "apple"}


def test_a_backup_has_its_history_and_times_to_live(tmp_path):
    def record(key, revision):
        restore.from_backup(io.BytesIO(BACKUP), target := tmp_path / key, 1, At(revision))
        with closing(Database(target / "state-1")) as database:
            keys = State(database.snapshot()).keys
            return keys.record(keys.head(key.encode(), 0).serial)

    assert record("k/text", 1).value == b"one" and record("k/gone", 5).value == b"soon"
    assert record("ttl", 7).expires_ms == EXPIRES_MS


def test_a_newer_backup_is_refused():
    with pytest.raises(BadBackup, match=r"format 99, and this release reads .*a later release"):
        file.verify(io.BytesIO(BACKUP.replace(b"format 1\n", b"format 99\n", 1)))


def test_a_newer_data_directory_is_refused(directory, launch):
    (directory / "FORMAT").write_text("kvstore data format 99\n")
    words = r"node1/FORMAT says 'kvstore data format 99'.* or a later one"
    with pytest.raises(ClusterError, match=words):
        launch(1, data=directory.parent, direct=True)
    with pytest.raises(RestoreError, match=words):
        restore.from_directory(directory, directory.with_name("new"), 1)


def test_an_audit_finds_damage_that_was_copied_into_a_backup(tmp_path):
    manifest, frames = file.read(io.BytesIO(BACKUP))
    packer = file.Packer()
    parts = [(file.Kind.MANIFEST, msgspec.json.encode(manifest)), *frames, (file.Kind.END, b"")]
    rotten = [packer.frame(kind, data.replace(b"2.50", b"2.51")) for kind, data in parts]
    backup = file.first_line(1) + b"".join(rotten)
    assert audit(io.BytesIO(BACKUP), tmp_path) == file.verify(io.BytesIO(backup))
    with pytest.raises(BadBackup, match="checksum"):
        audit(io.BytesIO(backup), tmp_path)
