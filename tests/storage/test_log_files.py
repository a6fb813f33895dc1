"""A log that has lost its end is told from one whose last write was torn."""

import os
from itertools import count
from unittest.mock import DEFAULT, patch

import pytest

from cluster.records import Entry, Record
from kvstore.storage import aside
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.files import RealFiles
from kvstore.storage.log_files import LogFiles
from kvstore.storage.wal import Wal
from tests.faults import harm
from tests.storage.test_wal import append, entry

SEGMENT_BYTES = 200


@pytest.fixture
def reopen(tmp_path):
    opened = []

    def reopen():
        (tmp_path / "log").mkdir(exist_ok=True)
        opened.append(LogFiles(tmp_path / "log", SEGMENT_BYTES))
        wal = Wal(opened[-1], SEGMENT_BYTES, Entry, Record)
        return wal, opened[-1], [record.index for record in wal.recover()]

    yield reopen
    for files in opened:
        files.close()


@pytest.fixture
def last(reopen, tmp_path):
    """The last of two segments, and the handle that wrote it."""
    wal, files, _ = reopen()
    for index in range(1, 8):
        append(wal, entry(index, payload=b"payload%d" % index))
    _, segment = sorted((tmp_path / "log").iterdir())
    return segment, files


def zero(file):
    file.write_bytes(bytes(file.stat().st_size))


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize("spoil", [harm.cut, harm.empty, harm.remove, zero])
def test_a_last_segment_that_is_cut_or_gone_is_damage(reopen, last, spoil, restarts):
    for _ in range(restarts):
        reopen()
    spoil(last[0])
    for _ in range(2):
        with pytest.raises(Damaged, match=last[0].name):
            reopen()


def test_a_bad_last_frame_is_a_tear_after_a_crash(reopen, last):
    harm.flip_in(b"payload7")(last[0])
    append(reopen()[0], entry(7))
    assert reopen()[2] == reopen()[2] == [1, 2, 3, 4, 5, 6, 7]


def test_a_bad_last_frame_is_damage_after_a_clean_stop(reopen, last):
    last[1].note_clean_stop()
    harm.flip_in(b"payload7")(last[0])
    with pytest.raises(Damaged):
        reopen()


def test_a_start_by_a_release_that_keeps_no_slip_is_not_damage(reopen, last):
    last[1].note_clean_stop()
    files = RealFiles(last[0].parent, SEGMENT_BYTES)
    list(Wal(files, SEGMENT_BYTES, Entry, Record).recover())
    files.close()
    assert last[0].stat().st_size < SEGMENT_BYTES
    assert reopen()[2] == [1, 2, 3, 4, 5, 6, 7]


def test_an_intact_record_of_a_later_release_is_refused_but_is_not_damage(reopen):
    append(reopen()[0], ["of a later release"])
    with pytest.raises(StorageError, match="unknown record") as raised:
        reopen()
    assert not isinstance(raised.value, Damaged)


def test_a_new_segment_whose_first_frame_was_torn_is_dropped(reopen):
    append(reopen()[0], entry(1, payload=bytes(SEGMENT_BYTES)))
    write = reopen()[0].prepare([entry(2)])
    write.frame = write.frame[:9]
    write.write()
    assert reopen()[2] == reopen()[2] == [1]


def damage(data, text):
    (data / "log").mkdir(parents=True)
    (data / "FORMAT").touch()
    (data / "log/file").write_text(text)
    aside.set_aside(data, "why")
    return kept_in(data)


def kept_in(data):
    return sorted(file.read_text() for file in data.glob("**/file"))


def test_two_sets_of_damaged_files_are_kept_at_most_and_the_first_until_a_repair(tmp_path):
    assert [damage(tmp_path, text) for text in "abc"] == [["a"], ["a", "b"], ["a", "c"]]
    aside.mark_repaired(tmp_path)
    assert damage(tmp_path, "d") == ["d"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("call", ["rename", "unlink", "rmdir"])
def test_a_kill_while_files_are_set_aside_loses_none_of_them(tmp_path, call):
    for calls in count():
        damage(data := tmp_path / str(calls), "old")
        aside.mark_repaired(data)
        steps = [DEFAULT] * calls + [Killed]
        try:
            with patch.object(os, call, side_effect=steps, wraps=getattr(os, call)):
                damage(data, "new")
            break
        except Killed:
            aside.set_aside(data, "why")
        assert kept_in(data) == ["new"]
        assert [kept_in(kept) for kept in aside.unrepaired(data)] == [["new"]]
    assert calls
