"""The files of a lost history are moved whole, and kept for good."""

from itertools import count
from pathlib import Path

import pytest

from kvstore.storage import lost, quarantine

FILES = "log/1.log", "LOG_END", "state-1/data.mdb"
SESSIONS = "sessions/log/1.log"


class Crash(Exception):
    pass


def fill(data, text):
    for name in ("FORMAT", SESSIONS, *FILES):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text(text)


def test_no_later_fork_or_repair_removes_a_set(tmp_path):
    for number in "1234":
        fill(tmp_path, number)
        lost.mark_forked(tmp_path, lost.Loss(f"revision {number}"))
        lost.set_aside_if_forked(tmp_path)
        fill(tmp_path, "damaged")
        quarantine.move_files(tmp_path, "it is damaged")
        quarantine.mark_repaired(tmp_path)
    kept = [((it / FILES[0]).read_text(), lost.loss_in(it).what) for it in lost.sets(tmp_path)]
    assert kept == [(number, f"revision {number}") for number in "1234"]


@pytest.mark.parametrize("steps", range(len(FILES) + 2))
def test_a_crash_at_any_step_leaves_one_whole_set(tmp_path, monkeypatch, steps):
    def or_crash(change):
        def step(*arguments):
            if next(taken) == steps:
                raise Crash
            return change(*arguments)

        return step

    fill(tmp_path, "ours")
    lost.mark_forked(tmp_path, loss := lost.Loss("revisions 2 to 21", has_tokens=True))
    taken = count()
    monkeypatch.setattr(Path, "rename", or_crash(Path.rename))
    monkeypatch.setattr(Path, "unlink", or_crash(Path.unlink))
    with pytest.raises(Crash):
        lost.set_aside_if_forked(tmp_path)
    lost.set_aside_if_forked(tmp_path)

    [kept] = (tmp_path / "lost").iterdir()
    assert lost.sets(tmp_path) == [kept] and lost.loss_in(kept) == loss
    assert {(kept / name).read_text() for name in ("FORMAT", *FILES)} == {"ours"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["FORMAT", "lost", "sessions"]
    assert (tmp_path / SESSIONS).read_text() == "ours"
