"""Keep a node's damaged files, in `damaged/N/`, which is laid out as a data directory.

There are two sets at most: the newest, and the oldest that no repair has made up for. That one may
hold the last copy of a write.
"""

import shutil
from pathlib import Path

from kvstore.storage.files import sync_path
from kvstore.storage.log_files import END

DAMAGED_FOLDER, MARKER = "damaged", "DAMAGED"

_REPAIRED = "REPAIRED"


def mark_damaged(data: Path, reason: str) -> None:
    (data / MARKER).write_text(reason + "\n")
    for path in (data / MARKER, data):
        sync_path(path)


def move_files(data: Path, reason: str, keep_sessions: bool = False) -> Path:
    """Leave the directory with no log or state. After a crash the marker has this run again.

    Sessions that are kept stay where they are, and the set gets a copy if there is room to spare.
    """
    if not (data / MARKER).exists():
        mark_damaged(data, reason)
    partial, discarded = data / DAMAGED_FOLDER / "partial", data / DAMAGED_FOLDER / "discarded"
    ours = (data / "log", data / END, data / "sessions", *data.glob("state-*"))
    left = [path for path in ours if path.exists()]
    if keep_sessions:
        left.remove(data / "sessions")
    if left or partial.exists() or not _sets(data):
        _finish_set(data, partial, left)
    *earlier, kept = _sets(data)
    for path in (kept, kept.parent, data):
        sync_path(path)
    needed = unrepaired(data)[:1]
    discarded.mkdir(exist_ok=True)
    for old in earlier:
        if old not in needed:
            old.rename(discarded / old.name)  # Half deleted, it could pass for one that is needed.
    shutil.rmtree(discarded)
    (data / MARKER).unlink()
    sync_path(data)
    return kept


def _finish_set(data: Path, partial: Path, left: list[Path]) -> None:
    partial.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (sessions := data / "sessions").exists():
        shutil.rmtree(partial / "sessions", ignore_errors=True)  # A copy that a crash cut short.
        size = sum(path.stat().st_size for path in sessions.rglob("*"))
        if sessions not in left and shutil.disk_usage(data).free > 2 * size:
            shutil.copytree(sessions, partial / "sessions")
    for path in left:
        path.rename(partial / path.name)
    for name in ("FORMAT", MARKER):
        shutil.copy(data / name, partial)
    earlier = _sets(data)
    partial.rename(partial.with_name(str(int(earlier[-1].name) + 1 if earlier else 1)))


def unrepaired(data: Path) -> list[Path]:
    return [path for path in _sets(data) if not (path / _REPAIRED).exists()]


def mark_repaired(data: Path) -> None:
    for path in unrepaired(data):
        (path / _REPAIRED).touch()


def _sets(data: Path) -> list[Path]:
    found = (path for path in data.glob(f"{DAMAGED_FOLDER}/*") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))
