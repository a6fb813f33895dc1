"""The checksum over LMDB's pages, and the checks that a read makes between two scrubs."""

import os
import tracemalloc
from contextlib import closing, suppress
from random import Random

import lmdb.verify
import pytest

from kvstore.api.operations import END, Range
from kvstore.storage.database import Database
from kvstore.storage.errors import Damaged, Suspect
from kvstore.storage.file_checksum import FileChecksum
from kvstore.storage.writer import _open
from tests.faults.damage import PAGE_BYTES, flip_in, hide_a_row

ROWS = {b"key%03d" % n: b"value%03d" % n for n in range(400)}


class State:
    def __init__(self, path):
        self.path, self.file = path, path / "data.mdb"
        self.database = Database(path, writable=True)
        self.checksum = FileChecksum(path)
        self.checksum.store()

    def commit(self, rows, checksummed=True):
        self.checksum.before_commit()
        (update := self.database.begin()).write("keys", rows)
        update.commit()
        if checksummed:
            self.checksum.after_commit()

    def matches(self):
        with closing(FileChecksum(self.path)) as checksum:
            return checksum.matches()

    def read(self):
        self.database.close()
        self.database = Database(self.path, writable=True)
        with closing(self.database.snapshot()) as snapshot:
            return snapshot.scan("keys", Range(b"", END), False, 1 << 30)


@pytest.fixture
def state(tmp_path):
    (state := State(tmp_path)).commit(ROWS)
    yield state
    state.checksum.close()
    state.database.close()


def test_it_follows_commits_of_every_shape_even_in_the_middle_of_a_scrub(state, monkeypatch):
    monkeypatch.setattr("kvstore.storage.file_checksum._SLICE_BYTES", 64 * PAGE_BYTES)
    random, passes = Random(1), 0
    reader = state.database.snapshot()  # It makes the free list grow into a tree.
    for turn in range(90):
        sizes = [0] if turn == 70 else [0, 10, 300, 9000]
        keys = random.sample(range(2000), 2000 if turn in (30, 70) else random.choice([0, 1, 60]))
        state.commit({b"%d" % key: bytes(random.choice(sizes)) for key in keys})
        passes += state.checksum.scrub()
        if turn == 60:
            reader.close()
        assert turn % 5 or state.matches()
    assert passes


def test_following_a_small_commit_takes_little_memory_however_many_pages_are_free(state):
    pages = 4000
    state.commit({b"large": bytes(pages * PAGE_BYTES)})
    state.commit({b"large": b""})
    state.commit({b"key007": b"changed"}, checksummed=False)
    tracemalloc.start()
    try:
        state.checksum.after_commit()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40 * pages and state.matches()


def test_a_flip_breaks_it_unless_no_reader_could_tell(state):
    state.commit({b"key007": b"changed"})
    rows, data, broken = state.read(), state.file.read_bytes(), 0
    offsets = [*range(152), *range(PAGE_BYTES, PAGE_BYTES + 152)]
    offsets += [page + at for page in range(0, len(data), PAGE_BYTES) for at in (0, 12, 16, 4090)]
    with state.file.open("r+b", buffering=0) as file:
        for at in offsets:
            state.database.close()
            os.pwrite(file.fileno(), bytes([data[at] ^ 1 << at % 8]), at)
            if state.matches():
                with suppress(lmdb.InvalidError, lmdb.VersionMismatchError):
                    assert state.read() == rows
            else:
                broken += 1
            os.pwrite(file.fileno(), data[at : at + 1], at)
    assert broken > 136 and state.matches()


def test_rot_that_a_commit_has_copied_to_a_new_page_still_breaks_it(state):
    hide_a_row(state.file)
    state.commit({b"key150": b"changed"})
    assert not state.matches()
    with pytest.raises(Suspect):
        state.checksum.scrub()


def test_a_commit_that_a_crash_left_without_a_checksum_is_undone(state):
    state.commit({b"key007": b"", b"new": b"row"}, checksummed=False)
    state.database.close()
    assert state.matches() and state.matches()
    assert not lmdb.verify.verify(str(state.path))
    assert state.read() == ROWS


def test_a_commit_by_a_release_that_keeps_no_checksum_is_not_undone(state):
    (update := state.database.begin()).write("keys", {b"new": b"row"})
    update.commit()
    assert not state.matches()
    assert b"new" in state.read()


def test_a_flipped_key_never_makes_a_row_seem_absent(state):
    data = state.file.read_bytes()
    in_a_branch = next(key for key in ROWS if data.count(key) == 2)
    with state.file.open("r+b", buffering=0) as file:
        for key in (b"key000", b"key150", b"key399", in_a_branch):
            for at in {data.find(key), data.rfind(key)}:
                for first in (b"a", b"z"):
                    os.pwrite(file.fileno(), first, at)
                    assert misread(state.database) == []
                os.pwrite(file.fileno(), b"k", at)


def misread(database):
    wrong = []
    with closing(database.snapshot()) as snapshot:
        get = snapshot.getter("keys")
        for key, row in ROWS.items():
            with suppress(Damaged):
                wrong += [key] * (get(key) != row)
            for reverse in (False, True):
                with suppress(Damaged):
                    found = snapshot.scan("keys", Range(key, key + b"\0"), reverse, 9)
                    wrong += [key] * (found != {key: row})
    return wrong


@pytest.mark.parametrize("spoil", [hide_a_row, flip_in(b"value150")])
def test_a_damaged_state_is_not_sent_to_another_node(state, spoil):
    spoil(state.file)
    with closing(state.database.snapshot()) as snapshot, pytest.raises(Damaged):
        list(snapshot.chunks())


@pytest.fixture
def quick_start(state, monkeypatch):
    monkeypatch.setattr("kvstore.storage.file_checksum._CHECK_AT_START_BYTES_MAX", 0)

    def start():
        state.checksum.close()
        state.checksum = FileChecksum(state.path)
        if matches := state.checksum.matches(quick=True):
            state.checksum.store()
        return matches

    return start


def test_a_quick_start_leaves_the_pages_to_the_scrub_even_after_a_crash(state, quick_start):
    state.commit({b"new": b"row"}, checksummed=False)
    state.database.close()
    assert quick_start() and not state.checksum.is_checked
    assert state.read() == ROWS
    state.commit({b"key007": b"changed"})
    assert state.checksum.scrub() and state.checksum.is_checked
    assert quick_start() and not state.checksum.is_checked


def test_damage_that_crashes_a_quick_start_is_found_by_the_next_start(state, quick_start):
    hide_a_row(state.file)
    assert quick_start()
    state.commit({b"key399": b"changed"})
    assert not quick_start()


def test_no_quick_start_follows_a_scrub_that_failed(state, quick_start):
    hide_a_row(state.file)
    with pytest.raises(Suspect):
        state.checksum.scrub()
    assert not quick_start()


def test_a_quick_start_refuses_a_cut_file(state, quick_start):
    os.truncate(state.file, state.file.stat().st_size - PAGE_BYTES)
    assert not quick_start()


@pytest.mark.parametrize("while_running", [False, True])
def test_a_quick_start_does_not_take_a_renamed_table_for_an_empty_one(
    state, monkeypatch, while_running
):
    monkeypatch.setattr("kvstore.storage.file_checksum._CHECK_AT_START_BYTES_MAX", 0)
    state.database.close()
    state.file.write_bytes(state.file.read_bytes().replace(b"\4\0keys", b"\4\0keyr"))
    if while_running:
        state.checksum.before_commit()
    with pytest.raises(Damaged):
        _open(state.path, quick=True)
