"""Keep the files of a history that the cluster has lost, in `lost/N/`.

Each such folder is laid out as a data directory, and holds the only copy of acknowledged writes, so
nothing here ever deletes one. A running node only writes the marker file `FORKED`. The next start
moves the files, and removes the marker last, so a move that a crash cut short is taken up again.
"""

import shutil
from pathlib import Path

from msgspec import Struct

from kvstore.storage.files import sync_path
from kvstore.storage.log_files import END, TORN
from kvstore.storage.metadata_files import read_metadata, write_metadata

LOST, MARKER = "lost", "FORKED"


class Loss(Struct, array_like=True):
    what: str = "writes"  # In words, such as "revisions 4 to 9".
    has_tokens: bool = False  # If so, opening the files needs `--new-tokens`.


def mark_forked(data: Path, loss: Loss) -> None:
    write_metadata(data / MARKER, loss)


def set_aside_if_forked(data: Path) -> None:
    """Move the log and the state. The sessions stay: they may hold writes that no peer has."""
    if not (data / MARKER).exists():
        return
    partial = data / LOST / "partial"
    to_move = (data / "log", data / END, data / TORN, *data.glob("state-*"))
    partial.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in filter(Path.exists, to_move):
        path.rename(partial / path.name)
    shutil.copy(data / "FORMAT", partial)
    for path in (partial / "FORMAT", partial, partial.parent, data):
        sync_path(path)
    if (partial / "log").exists():
        write_metadata(partial / "LOSS", read_metadata(data / MARKER, Loss) or Loss())
        number = max((int(path.name) for path in sets(data)), default=0) + 1
        partial.rename(partial.with_name(str(number)))
    else:  # An earlier start moved the files, and crashed before it removed the marker.
        shutil.rmtree(partial)
    sync_path(data / LOST)
    (data / MARKER).unlink()
    sync_path(data)


def sets(data: Path) -> list[Path]:
    found = (path for path in data.glob(f"{LOST}/*") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))


def loss_in(kept: Path) -> Loss:
    return read_metadata(kept / "LOSS", Loss) or Loss()
