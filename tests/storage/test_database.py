"""LMDB has no checksums and several traps. These pin our answers to them."""

import os
from contextlib import closing

import lmdb
import pytest

from kvstore.api.operations import END, Range
from kvstore.storage.database import Database
from kvstore.storage.directory import DataDirectory, VolumeDirectory
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.writer import Writer, encode_chunk

ROWS = {b"key%04d" % n: b"value%04d" % n for n in range(2000)}


def commit(database, rows):
    update = database.begin()
    update.write("keys", rows)
    update.commit()


@pytest.fixture
def state(tmp_path):
    with closing(Database(tmp_path, writable=True)) as database:
        commit(database, ROWS)
    return tmp_path


@pytest.fixture
def lock(tmp_path):
    yield (fd := os.open(tmp_path, os.O_RDONLY))
    os.close(fd)


def test_a_scan_past_the_last_key_does_not_start_again_from_the_first(state):
    with closing(Database(state)) as database:
        scan = database.snapshot().scan
        assert scan("keys", Range(b"z", END), False, 9) == {}
        assert scan("keys", Range(b"", b"a"), True, 9) == {}
        assert list(scan("keys", Range(b"", END), True, 2)) == [b"key1999", b"key1998"]


def test_rows_may_come_in_any_order_and_an_open_snapshot_does_not_see_them(state):
    with closing(Database(state, writable=True)) as database:
        before = database.snapshot()
        changes = {b"z" * 511: b"1", b"a": b"2", b"key1999": b"", b"key0000": b"3", b"zzz": b""}
        commit(database, changes)
        after = database.snapshot()
        after.audit()
        assert {key: after.getter("keys")(key) or b"" for key in changes} == changes
        assert before.scan("keys", Range(b"", END), False, 9999) == ROWS


def test_a_changed_row_is_never_returned(state):
    file = state / "data.mdb"
    file.write_bytes(file.read_bytes().replace(b"value0777", b"value0776"))
    with closing(Database(state)) as database:
        snapshot = database.snapshot()
        with pytest.raises(Damaged):
            snapshot.getter("keys")(b"key0777")
        with pytest.raises(Damaged):
            snapshot.scan("keys", Range(b"", END), False, 9999)


def test_a_lost_row_is_found_at_start_up(state, lock):
    with lmdb.open(str(state), max_dbs=9, lib_version=0) as env:
        table = env.open_db(b"keys")
        with env.begin(write=True) as txn:
            assert txn.delete(b"key0777", db=table)
    with pytest.raises(Damaged, match="lost or gained"):
        Writer(state, lock)


def test_a_flip_that_misleads_lookups_but_not_scans_is_found_at_start_up(state, lock):
    file = state / "data.mdb"
    data = file.read_bytes()
    # The first key of a leaf is also in the branch above it, where no checksum covers it.
    key = next(key for key in ROWS if data.count(key) == 2)
    at = next(at for at in (data.find(key), data.rfind(key)) if ROWS[key] not in data[at : at + 24])
    file.write_bytes(data[: at + 6] + bytes([key[6] ^ 0x40]) + data[at + 7 :])
    with pytest.raises(Damaged):
        Writer(state, lock).close()


def test_a_cut_file_is_reported_and_crashes_nothing(state, lock):
    file = state / "data.mdb"
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(Damaged):
        Writer(state, lock)


def test_a_large_flush_reports_progress_as_it_goes(state, lock):
    reports, rows = [], {b"%06d" % n: b"v" for n in range(20_000)}
    with closing(Writer(state, lock)) as writer:
        writer.flush({"keys": rows}, lambda: reports.append(None))
    assert len(reports) > 1


def test_the_writer_keeps_only_what_was_committed(state, lock):
    with closing(Writer(state, lock)) as writer:
        writer.flush({"keys": {b"kept": b"1"}})
        writer.send(encode_chunk("keys", {b"lost": b"2"}))
    with closing(Database(state)) as database:
        get = database.snapshot().getter("keys")
        assert (get(b"kept"), get(b"lost")) == (b"1", None)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"thesis.tex": "years of work"}, "not a kvstore data directory"),
        ({"FORMAT": "kvstore data format 99\n", "other": ""}, "format 99"),
    ],
)
def test_a_directory_that_is_not_ours_is_left_alone(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(StorageError, match=message):
        DataDirectory(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


def test_a_state_that_cannot_be_adopted_leaves_the_old_one(tmp_path):
    directory = VolumeDirectory(tmp_path)
    (old := directory.state).mkdir()
    with pytest.raises(OSError):
        directory.adopt_incoming()  # There is none, so the rename fails.
    directory.remove_unused()
    assert directory.state == old and old.exists()
