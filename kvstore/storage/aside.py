"""Keep a node's damaged files, in `damaged/N/`, which is laid out as a data directory.

There are two sets at most: the newest, and the oldest that no repair has made up for. That one may
hold the last copy of a write.
"""

import shutil
from pathlib import Path

from kvstore.storage.files import sync_path
from kvstore.storage.log_files import END

ASIDE, MARKER = "damaged", "DAMAGED"

_REPAIRED = "REPAIRED"


def mark_damaged(data: Path, reason: str) -> None:
    (data / MARKER).write_text(reason + "\n")
    for path in (data / MARKER, data):
        sync_path(path)


def set_aside(data: Path, reason: str) -> Path:
    """Leave the directory with no log or state. After a crash the marker has this run again."""
    if not (data / MARKER).exists():
        mark_damaged(data, reason)
    (partial := data / ASIDE / "partial").mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in (data / "log", data / END, data / "sessions", *data.glob("state-*")):
        if path.exists():
            path.rename(partial / path.name)
    for name in ("FORMAT", MARKER):
        shutil.copy(data / name, partial)
    earlier = _sets(data)
    kept = partial.with_name(str(int(earlier[-1].name) + 1 if earlier else 1))
    partial.rename(kept)
    for path in (kept, kept.parent, data):
        sync_path(path)
    needed = unrepaired(data)[:1]
    for old in earlier:
        if old not in needed:
            shutil.rmtree(old)
    (data / MARKER).unlink()
    sync_path(data)
    return kept


def unrepaired(data: Path) -> list[Path]:
    return [path for path in _sets(data) if not (path / _REPAIRED).exists()]


def mark_repaired(data: Path) -> None:
    for path in unrepaired(data):
        (path / _REPAIRED).touch()


def _sets(data: Path) -> list[Path]:
    found = (path for path in data.glob(f"{ASIDE}/*") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))
