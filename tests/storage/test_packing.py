"""Copying a state to a smaller file while commits go on."""

from contextlib import closing
from random import Random

import lmdb
import pytest

from kvstore.api.limits import KEY_BYTES_MAX
from kvstore.storage.database import Database
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.file_checksum import FileChecksum
from kvstore.storage.packing import Packer
from tests.faults.damage import flip_in


def commit(path, changes):
    path.mkdir(exist_ok=True)
    with closing(Database(path, writable=True)) as database:
        update = database.begin()
        for table, rows in changes.items():
            update.write(table, rows)
        update.commit()


def copy_slice(packer, path):
    path.mkdir(exist_ok=True)
    with closing(Database(path, writable=True)) as database:
        return packer.copy_slice(database.begin())


def rows_in(path):
    with closing(Database(path)) as database, closing(database.snapshot()) as snapshot:
        return [(table, *row) for table, rows in snapshot.chunks() for row in rows.items()]


@pytest.mark.parametrize("seed", range(2))
def test_the_copy_catches_up_with_commits_that_write_more_than_a_slice(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("kvstore.storage.packing._SLICE_BYTES", 6000)
    monkeypatch.setattr("kvstore.storage.packing._CHUNK_BYTES", 2000)
    random, source, copy = Random(seed), tmp_path / "source", tmp_path / "copy"

    def changes(turn, count):
        keys = [b"%03d" % n for n in random.sample(range(300), count)]
        keys = [key.ljust(random.choice([3, 511, KEY_BYTES_MAX]), b"k") for key in keys]
        return {
            "meta": {b"turn": b"%d" % turn},
            "keys": {key: random.randbytes(random.choice([0, 5, 300])) for key in keys},
            "history": {b"%04d.%d" % (turn, n): bytes(500) for n in range(count)},
        }

    commit(source, changes(0, 200))
    packer, turn = Packer(source), 0
    while not copy_slice(packer, copy):
        turn += 1
        assert turn < 200
        commit(source, written := changes(turn, 15))
        commit(copy, {table: packer.already_copied(table, it) for table, it in written.items()})
    assert turn > 5 and rows_in(copy) == rows_in(source)


def test_the_live_bytes_of_half_empty_pages_are_about_the_size_of_the_copy(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    commit(source, {"keys": {b"%05d" % n: bytes(200) for n in range(30_000)}})
    commit(source, {"keys": {b"%05d" % n: b"" for n in range(30_000) if n % 3}})
    with closing(FileChecksum(source)) as checksum:
        checksum.store()
        live_bytes = checksum.live_bytes()
    assert copy_slice(Packer(source), copy)
    assert live_bytes == pytest.approx((copy / "data.mdb").stat().st_size, rel=0.15)


def test_damage_is_not_copied(tmp_path):
    commit(source := tmp_path / "source", {"keys": {b"a": b"apple", b"b": b"berry"}})
    with lmdb.open(str(source), max_dbs=9, lib_version=0) as env:
        table = env.open_db(b"keys")
        with env.begin(write=True) as txn:
            txn.delete(b"a", db=table)
    with pytest.raises(StorageError, match="do not add up"):
        copy_slice(Packer(source), tmp_path / "first")
    flip_in(b"berry")(source / "data.mdb")
    with pytest.raises(Damaged):
        copy_slice(Packer(source), tmp_path / "second")
