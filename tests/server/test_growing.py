"""LMDB's map starts small, and grows under writers and readers."""

import asyncio
import os
from contextlib import closing

import pytest

from kvstore.api.limits import MIB
from kvstore.backup import restore
from kvstore.storage import address_space
from kvstore.storage.database import Database
from kvstore.storage.errors import StorageError
from kvstore.storage.writer import Writer, encode_chunk
from tests.server.test_shrinking import Owner, rows_in

SMALL_MAPS = """
from kvstore.storage import address_space
address_space._HEADROOM_BYTES = address_space._HEADROOM_BYTES_MIN = 2 << 20
"""


@pytest.fixture(autouse=True)
def small_maps(tmp_path, monkeypatch):
    """Here and in the writer processes."""
    (tmp_path / "sitecustomize.py").write_text(SMALL_MAPS)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{os.getcwd()}")
    monkeypatch.setattr(address_space, "_HEADROOM_BYTES", 2 * MIB)
    monkeypatch.setattr(address_space, "_HEADROOM_BYTES_MIN", 2 * MIB)


def test_a_commit_that_is_larger_than_the_map_is_sent_again(tmp_path):
    rows = {b"%d" % n: bytes(MIB) for n in range(10)}
    lock = os.open(tmp_path, os.O_RDONLY)
    with closing(Writer(tmp_path / "state", lock)) as writer:
        os.close(lock)
        for key, row in rows.items():
            writer.send(encode_chunk("keys", {key: row}))
        writer.commit()
        assert writer.scrub(restart=True)
    with closing(Database(tmp_path / "state")) as database:
        assert rows_in(database.snapshot()) == rows


@pytest.fixture
def owner(tmp_path):
    with closing((owner := Owner(tmp_path / "node")).volume):
        yield owner
    os.close(owner.lock)


def test_the_map_grows_only_once_its_readers_are_done(owner):
    async def story():
        database = owner.volume.database
        map_bytes = database.map_bytes
        async with owner.volume.pinned():
            with closing(database.snapshot()) as snapshot:
                await owner.flush({b"k": bytes(map_bytes * 2 // 3)})
                assert rows_in(snapshot) == {} and database.map_bytes == map_bytes
        await owner.flush({b"other": b"v"})
        assert database.map_bytes > map_bytes

    asyncio.run(story())


@pytest.mark.parametrize("as_file", [False, True])
def test_a_reader_is_cut_off_if_the_file_outgrows_the_map_under_it(owner, tmp_path, as_file):
    async def story():
        database = owner.volume.database
        async with owner.volume.pinned():
            with closing(database.snapshot()) as snapshot, open(tmp_path / "copy", "wb") as file:
                await owner.flush({b"k": bytes(database.map_bytes)})
                database.copy_to(file.fileno(), snapshot) if as_file else rows_in(snapshot)

    with pytest.raises(ConnectionAbortedError, match="grew too fast"):
        asyncio.run(story())
    assert rows_in(owner.volume.snapshot).keys() == {b"k"}


def test_a_node_outgrows_its_first_map_and_so_does_a_restore_of_its_log(launch, tmp_path):
    cluster = launch(1)
    values = {f"k{n}": bytes([n]) * MIB for n in range(8)}
    for key, value in values.items():
        cluster.client().put(key, value)
    cluster.kill(1)
    restore.from_directory(cluster.data(1), tmp_path / "new/node1", 1)
    restored = launch(1, data=tmp_path / "new").client()
    assert {key: restored.get(key) for key in values} == values


def test_a_map_takes_less_where_there_is_little_and_says_when_there_is_too_little(monkeypatch):
    monkeypatch.setattr(address_space, "_is_free", lambda size: size <= 3000 * MIB)
    assert 1100 * MIB < address_space.map_bytes_for(1000 * MIB) <= 1500 * MIB
    with pytest.raises(StorageError, match="ulimit -v"):
        address_space.map_bytes_for(3000 * MIB)
