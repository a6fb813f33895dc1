"""A log that has lost its end is told from one whose last write was torn."""

import os
from itertools import count
from unittest.mock import DEFAULT, patch

import pytest

from kvstore.storage import files as real
from kvstore.storage import metadata_files, quarantine
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.log_files import LogFiles
from kvstore.storage.wal import Wal
from kvstore_cluster.records import Entry, Record
from tests.faults import damage
from tests.storage.test_wal import append, entry, flipped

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
@pytest.mark.parametrize("spoil", [damage.cut, damage.empty, damage.remove, zero])
def test_a_last_segment_that_is_cut_or_gone_is_damage(reopen, last, spoil, restarts):
    for _ in range(restarts):
        reopen()
    spoil(last[0])
    for _ in range(2):
        with pytest.raises(Damaged, match=last[0].name):
            reopen()


@pytest.mark.parametrize("clean_stop", [False, True])
@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize("frames", [5, 6, 7], ids=["ends a segment", "begins one", "follows"])
def test_a_flip_anywhere_in_a_synced_last_frame_is_damage(
    reopen, tmp_path, frames, restarts, clean_stop
):
    wal, files, _ = reopen()
    ends = [append(wal, entry(index, payload=b"payload%d" % index)) for index in range(frames)]
    for _ in range(restarts):
        files = reopen()[1]
    if clean_stop:
        files.note_clean_stop()
    segment = max((tmp_path / "log").iterdir())
    data = segment.read_bytes()
    for offset in range(ends[-1] - ends[0], ends[-1]):
        segment.write_bytes(flipped(data, offset))
        with pytest.raises(Damaged, match=segment.name):
            reopen()
        assert segment.read_bytes().startswith(flipped(data, offset))


def test_the_mark_takes_no_second_sync(reopen):
    append(wal := reopen()[0], entry(1))
    with (
        patch.object(metadata_files, "sync_data") as of_end,
        patch.object(real, "sync_data") as of_log,
    ):
        append(wal, entry(2))
    assert (of_log.call_count, of_end.call_count) == (1, 0)


@pytest.mark.parametrize("size", [1, SEGMENT_BYTES], ids=["in a segment", "at the start of one"])
def test_a_torn_frame_is_dropped_and_logged_and_its_bytes_are_kept(reopen, tmp_path, caplog, size):
    append(reopen()[0], entry(1, payload=b"x" * size))
    assert reopen()[2] == [1] and not caplog.text  # The zeros that were allocated are no tail.
    write = reopen()[0].prepare([entry(2)])
    write.frame = write.frame[:-4]
    write.write()
    assert reopen()[2] == reopen()[2] == [1]
    (kept,) = (tmp_path / "torn").iterdir()
    assert kept.read_bytes() == write.frame
    (line,) = caplog.messages
    assert f"dropped {len(write.frame)} bytes" in line and f"torn/{kept.name}" in line


def test_a_mark_that_a_power_cut_lost_is_not_damage(reopen, tmp_path):
    append(wal := reopen()[0], entry(1))
    durable = (tmp_path / "LOG_END").read_bytes()
    append(wal, entry(2))
    (tmp_path / "LOG_END").write_bytes(durable)
    assert reopen()[2] == [1, 2]


def test_an_intact_record_of_a_later_release_is_refused_but_is_not_damage(reopen):
    append(reopen()[0], ["of a later release"])
    with pytest.raises(StorageError, match="unknown record") as raised:
        reopen()
    assert not isinstance(raised.value, Damaged)


def damage(data, text):
    (data / "log").mkdir(parents=True)
    (data / "FORMAT").touch()
    (data / "log/file").write_text(text)
    quarantine.move_files(data, "why")
    return kept_in(data)


def kept_in(data):
    return sorted(file.read_text() for file in data.glob("**/file"))


def test_two_sets_of_damaged_files_are_kept_at_most_and_the_first_until_a_repair(tmp_path):
    assert [damage(tmp_path, text) for text in "abc"] == [["a"], ["a", "b"], ["a", "c"]]
    quarantine.mark_repaired(tmp_path)
    assert damage(tmp_path, "d") == ["d"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("call", ["rename", "unlink", "rmdir"])
def test_a_kill_while_files_are_set_aside_loses_none_of_them(tmp_path, call):
    for calls in count():
        damage(data := tmp_path / str(calls), "old")
        quarantine.mark_repaired(data)
        steps = [DEFAULT] * calls + [Killed]
        try:
            with patch.object(os, call, side_effect=steps, wraps=getattr(os, call)):
                damage(data, "new")
            break
        except Killed:
            quarantine.move_files(data, "why")
        assert kept_in(data) == ["new"]
        assert [kept_in(kept) for kept in quarantine.unrepaired(data)] == [["new"]]
    assert calls
