"""Real nodes write an archive. The archiver's rules are tested in the simulator."""

import asyncio
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from pyrage import x25519

from kvstore.api.addresses import Address
from kvstore.backup import file
from kvstore.backup.archive import layout, log_file
from kvstore.backup.archive.spans import find_spans
from kvstore.backup.encryption import decrypt
from kvstore.backup.place import Directory, open_place
from kvstore.cli.commands.servers import serve
from kvstore.server import saving
from kvstore.server.archiving import SparingDirectory
from kvstore.server.settings import Settings, SettingsError
from tests.backup.flaky_store import FlakyStore
from tests.wire import eventually


def only_span(place):
    (cluster,) = layout.list_clusters(place)
    (span,) = find_spans(layout.list_archive(place, cluster))
    assert span.fulls
    return span


def test_a_store_that_hangs_fails_and_comes_back_costs_no_request_and_no_election(
    launch, monkeypatch
):
    with FlakyStore(monkeypatch) as store, ThreadPoolExecutor() as pool:
        flags = ["--archive", store.url, "--backup-every", "1s"]
        flags += ["--election-timeout", "2s"]  # So that a busy machine causes no election.
        cluster = launch(3, direct=True, flags=flags)
        eventually(lambda: cluster.primary() == 3)  # So that no hand-over is still to come.
        db, done = cluster.client(), threading.Event()

        def write(key):
            for number in count():
                db.put(key, number)
                if done.wait(0.002):
                    return

        def archive():
            return cluster.status(1)["archive"]

        eventually(lambda: any("/full/" in name for name in list(store.files)))
        epoch = cluster.status(1)["epoch"]
        writers = [pool.submit(write, f"key{number}") for number in range(4)]
        try:
            store.answers.clear()
            eventually(lambda: archive()["lag"] > 1)
            store.fails = True
            store.answers.set()
            assert "503" in eventually(lambda: archive()["error"])
            store.fails = False
        finally:
            done.set()
        for writer in writers:
            writer.result()
        revision = db.status()["revision"]
        eventually(lambda: archive()["lag"] == 0)
        eventually(lambda: only_span(open_place(store.url)).links[-1].file.revision >= revision)
        assert cluster.status(1)["epoch"] == epoch


def test_what_a_node_saves_is_encrypted_and_a_clean_stop_archives_the_last_write(launch, tmp_path):
    keys = [x25519.Identity.generate() for _ in range(2)]
    flags = ["--archive", str(tmp_path / "archive"), "--backup-dir", str(tmp_path / "backups")]
    variables = {"KVSTORE_ENCRYPT_TO": ", ".join(str(key.to_public()) for key in keys)}
    cluster = launch(1, direct=True, flags=flags, environments={1: variables})
    eventually(lambda: all(it in cluster.log(1) for it in ("archived a full", "wrote the backup")))
    cluster.client().put("secret", "value")
    cluster.stop(1)

    def decrypted(path, key):
        assert path.suffix == ".age" and path.read_bytes().startswith(b"age-encryption.org/")
        return io.BytesIO(b"".join(decrypt([path.read_bytes()], [key])))

    span = only_span(Directory(tmp_path / "archive"))
    for path in tmp_path / "archive" / span.fulls[0].name, *(tmp_path / "backups").iterdir():
        assert file.verify(decrypted(path, keys[0])).taken_by == 1
    last = span.links[-1].file
    _, entries = log_file.read(decrypted(tmp_path / "archive" / last.name, keys[1]), last)
    assert any(b"secret" in batch.payloads[0] for entry in entries for batch in entry.batches)


def test_a_backup_that_a_place_stops_taking_is_let_go(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_STALL_S_MAX_WITHOUT_ROOM", 0)
    source_closed = threading.Event()

    class Hung(Directory):
        def create(self, name, pieces):
            assert source_closed.wait(30)
            super().create(name, pieces)

    async def source():
        try:
            while True:
                yield b"piece"
        finally:
            source_closed.set()

    with pytest.raises(TimeoutError, match="nothing could be written"):
        asyncio.run(saving.save(source(), Hung(tmp_path), lambda: "file", [], lambda: False))
    assert not list(tmp_path.iterdir())


def test_an_archive_on_the_nodes_own_disk_stops_before_it_fills_that(tmp_path):
    has_room = iter([True, True, False])
    place = SparingDirectory(tmp_path / "archive", tmp_path, has_room.__next__)
    place.create("full/small", [b"1"])
    with pytest.raises(OSError, match="same disk as --data"):
        place.create("full/large", [b"1", b"2"])
    assert [path.name for path in (place.path / "full").iterdir()] == ["small"]


@pytest.mark.parametrize("place", ["archive", "s3://bucket/archive"])
def test_a_settings_file_takes_a_place_and_several_keys(place, tmp_path):
    (path := tmp_path / "settings.env").write_text(
        f"KVSTORE_ARCHIVE={place}\nKVSTORE_ENCRYPT_TO='age1a,ssh-ed25519 b'\n"
    )
    found = serve.make_context("serve", ["--settings", str(path)]).params
    assert found["archive"] == (place if "://" in place else str(tmp_path / place))
    assert found["encrypt_to"] == ("age1a", "ssh-ed25519 b")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"archive": "ftp://host/archive"}, "names no object store"),
        ({"archive": "data/archive"}, "outside --data"),
        ({"archive": "archive", "encrypt_to": ("AGE-SECRET-KEY-1ABC",)}, "a private key"),
        ({"encrypt_to": (str(x25519.Identity.generate().to_public()),)}, "give one of them"),
    ],
    ids=["scheme", "inside", "secret", "unused"],
)
def test_flags_that_cannot_work_are_refused(flags, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingsError, match=words) as refusal:
        Settings(1, tmp_path / "data", Address("127.0.0.1", 7400), **flags).check()
    assert "1ABC" not in str(refusal.value)
