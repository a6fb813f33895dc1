"""Quarantine a node's damaged files in `damaged/N/`, which is laid out as a data directory.

At most two such folders are kept: the newest, and the oldest whose repair never finished. That one
may hold the last copy of a write.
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
    """Move the logs and states to a new `damaged/N/`, and return it.

    The marker is removed last, so after a crash at any step the next start runs this again.
    Sessions that are kept stay where they are, and are copied too if there is plenty of space.
    """
    if not (data / MARKER).exists():
        mark_damaged(data, reason)
    partial, discarded = data / DAMAGED_FOLDER / "partial", data / DAMAGED_FOLDER / "discarded"
    node_files = (data / "log", data / END, data / "sessions", *data.glob("state-*"))
    to_move = [path for path in node_files if path.exists()]
    if keep_sessions:
        to_move.remove(data / "sessions")
    finished_before_crash = _folders(data) and not to_move and not partial.exists()
    if not finished_before_crash:
        _fill_folder(data, partial, to_move)
    *earlier, kept = _folders(data)
    for path in (kept, kept.parent, data):
        sync_path(path)
    needed = unrepaired(data)[:1]
    discarded.mkdir(exist_ok=True)
    for old in earlier:
        if old not in needed:
            # Renamed first: if a crash left it half deleted, it could pass for an unrepaired one.
            old.rename(discarded / old.name)
    shutil.rmtree(discarded)
    (data / MARKER).unlink()
    sync_path(data)
    return kept


def _fill_folder(data: Path, partial: Path, to_move: list[Path]) -> None:
    """Gather the files in `partial`, and then give it the next number."""
    partial.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (sessions := data / "sessions").exists():
        shutil.rmtree(partial / "sessions", ignore_errors=True)  # A copy that a crash cut short.
        size = sum(path.stat().st_size for path in sessions.rglob("*"))
        if sessions not in to_move and shutil.disk_usage(data).free > 2 * size:
            shutil.copytree(sessions, partial / "sessions")
    for path in to_move:
        path.rename(partial / path.name)
    for name in ("FORMAT", MARKER):
        shutil.copy(data / name, partial)
    earlier = _folders(data)
    partial.rename(partial.with_name(str(int(earlier[-1].name) + 1 if earlier else 1)))


def unrepaired(data: Path) -> list[Path]:
    return [path for path in _folders(data) if not (path / _REPAIRED).exists()]


def mark_repaired(data: Path) -> None:
    for path in unrepaired(data):
        (path / _REPAIRED).touch()


def _folders(data: Path) -> list[Path]:
    found = (path for path in data.glob(f"{DAMAGED_FOLDER}/*") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))
