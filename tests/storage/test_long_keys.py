"""Keys that LMDB cannot hold behave like any others."""

from contextlib import closing
from random import Random

import lmdb
import pytest

from kvstore.api.operations import END, Range
from kvstore.storage import database as database_module
from kvstore.storage.database import FORMAT_1_TABLES, Database
from kvstore.storage.errors import Damaged
from kvstore.storage.long_keys import COMPANION, SEGMENT_BYTES

EVERYTHING = Range(b"", END)
EDGES = [SEGMENT_BYTES, 511, 2 * SEGMENT_BYTES, 3 * SEGMENT_BYTES, 8 * SEGMENT_BYTES, 4094]
SHARING = {b"k" * 4000 + b"%04d" % n: b"value%04d" % n for n in range(500)}


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path, writable=True)) as database:
        yield database


def commit(database, changes):
    update = database.begin()
    for table, rows in changes:
        update.write(table, rows)
    return update.commit()


def random_key(random):
    stem = random.choice([b"\0", b"k", b"\xff"]) * (random.choice(EDGES) - random.randrange(2))
    return stem + bytes(random.choices(b"\0\1k\xff", k=random.randrange(3)))


@pytest.mark.parametrize("seed", range(4))
def test_tables_behave_like_dicts(database, tmp_path, seed):
    random, model = Random(seed), {"keys": {}, "locks": {}}
    for turn in range(25):
        table = random.choice(list(model))
        rows = {random_key(random): b"%d" % turn for _ in range(random.choice([0, 3, 30]))}
        doomed = [key for key in model[table] if random.random() < 0.3] + [random_key(random)]
        rows |= dict.fromkeys(doomed, b"")
        totals = commit(database, [(table, rows)])
        model[table] = {key: row for key, row in sorted((model[table] | rows).items()) if row}
        with closing(database.snapshot()) as snapshot:
            snapshot.audit()
            get = snapshot.getter(table)
            for key in [*rows, *model["keys"], *model["locks"]]:
                assert get(key) == model[table].get(key)
            for _ in range(20):
                bounds = random.sample([b"", END, *(random_key(random) for _ in range(4))], 2)
                (start, end), limit = sorted(bounds), random.choice([1, 3, 999])
                inside = [item for item in model[table].items() if start <= item[0] < end]
                for reverse in (False, True):
                    found = snapshot.scan(table, Range(start, end), reverse, limit)
                    assert list(found.items()) == sorted(inside, reverse=reverse)[:limit]

    chunks = list(database.snapshot().chunks())
    for table, rows in model.items():
        sent = [item for name, chunk in chunks if name == table for item in chunk.items()]
        assert sent == list(rows.items())
    (tmp_path / "copy").mkdir()
    with closing(Database(tmp_path / "copy", writable=True)) as copy:
        assert commit(copy, chunks) == totals
    deletes = [(table, dict.fromkeys(rows, b"")) for table, rows in model.items()]
    assert commit(database, deletes) == dict.fromkeys(FORMAT_1_TABLES, 0)


def test_a_scan_reads_few_rows_however_many_keys_share_a_long_prefix(database, monkeypatch):
    commit(database, [("keys", SHARING)])
    read, verified = [], database_module._verified
    monkeypatch.setattr(database_module, "_verified", lambda *row: read.append(1) or verified(*row))
    keys = list(SHARING)
    assert list(database.snapshot().scan("keys", Range(keys[250], END), False, 2)) == keys[250:252]
    assert list(database.snapshot().scan("keys", Range(b"", keys[250]), True, 1)) == [keys[249]]
    assert len(read) < 100


@pytest.mark.parametrize("damage", [(b"value0250", b"value0251"), (b"kk0250", b"kk025!")])
def test_a_changed_row_is_never_returned_or_missed(tmp_path, damage):
    with closing(Database(tmp_path, writable=True)) as database:
        commit(database, [("keys", SHARING)])
    file = tmp_path / "data.mdb"
    file.write_bytes(file.read_bytes().replace(*damage))
    with closing(Database(tmp_path)) as database:
        snapshot = database.snapshot()
        with pytest.raises(Damaged):
            snapshot.getter("keys")(list(SHARING)[250])
        with pytest.raises(Damaged):
            snapshot.scan("keys", EVERYTHING, False, 999)


def test_a_lost_interior_row_fails_an_audit_and_a_transfer(tmp_path):
    with closing(Database(tmp_path, writable=True)) as database:
        commit(database, [("keys", SHARING)])
    with lmdb.open(str(tmp_path), max_dbs=32, lib_version=0) as env:
        table = env.open_db(COMPANION.encode())
        with env.begin(table, write=True) as txn:
            assert txn.delete(next(key for key, _ in txn.cursor() if len(key) == 511))
    with closing(Database(tmp_path)) as database:
        for check in (database.snapshot().audit, lambda: list(database.snapshot().chunks())):
            with pytest.raises(Damaged, match="lost or gained"):
                check()


def test_a_file_without_the_companion_can_be_read_and_then_takes_long_keys(tmp_path):
    with closing(Database(tmp_path, writable=True)) as database:
        commit(database, [("keys", {b"short": b"1"})])
    with lmdb.open(str(tmp_path), max_dbs=32, lib_version=0) as env:
        table = env.open_db(COMPANION.encode())
        with env.begin(write=True) as txn:
            txn.drop(table)
    with closing(Database(tmp_path)) as database:
        database.snapshot().audit()
        assert database.snapshot().getter("keys")(b"k" * 600) is None
        assert database.snapshot().scan("keys", EVERYTHING, False, 9) == {b"short": b"1"}
    with closing(Database(tmp_path, writable=True)) as database:
        commit(database, [("keys", {b"k" * 600: b"2"})])
        assert database.snapshot().getter("keys")(b"k" * 600) == b"2"
