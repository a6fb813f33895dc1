"""Where backups are kept: a directory, or a folder of an object store.

A file appears whole or not at all, and is never changed. Names are relative, with `/` between
folders. Every call blocks, streams in bounded memory, and raises `OSError` if it fails.
"""

import errno
import os
import re
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from kvstore.storage.files import sync_path

_ABANDONED_S = 600  # A partial file that has not grown for this long was left by a crash.
_NO_HARD_LINKS = errno.EPERM, errno.ENOTSUP, errno.ENOSYS


class Place(Protocol):
    def names(self, folder: str = "") -> list[str]:
        """The files and folders directly in a folder, sorted, without the folder's own name."""

    def open(self, name: str) -> IO[bytes]:
        """Read a file from start to end. Raises `FileNotFoundError` if there is none."""

    def create(self, name: str, pieces: Iterable[bytes]) -> None:
        """Write a file durably. Raises `FileExistsError` if there is one.

        If `pieces` raises an error, no file appears.
        """

    def delete(self, names: list[str]) -> None:
        """Delete those of the files that exist, in order."""


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]*://", text))


def open_place(text: str) -> Place:
    """This does no I/O. Raises `ValueError` for a URL that names no object store."""
    if not is_url(text):
        return Directory(Path(text))
    from kvstore.backup.object_store import ObjectStore  # Its library is slow to load.

    return ObjectStore(text)


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def names(self, folder: str = "") -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.path / folder) if name[0] != ".")
        except FileNotFoundError:
            return []

    def open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")

    def create(self, name: str, pieces: Iterable[bytes]) -> None:
        path = self.path / name
        _make_folder(path.parent)
        descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(descriptor)
            _give_name(Path(partial), path)
        finally:
            Path(partial).unlink(missing_ok=True)
        sync_path(path.parent)

    def delete(self, names: list[str]) -> None:
        """It also clears their folders of what crashes left, and removes those that are empty."""
        paths = [self.path / name for name in names]
        for path in paths:
            path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths}:
            remove_abandoned(folder)
            if folder != self.path:
                with suppress(OSError):
                    folder.rmdir()


def remove_abandoned(folder: Path, names: str = "*") -> None:
    for partial in folder.glob(f".{names}.*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_S:
                partial.unlink()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory", str(folder)) from None
        sync_path(folder.parent)


def _give_name(partial: Path, path: Path) -> None:
    """A link, unlike a rename, never replaces a file. Some shared file systems have no links."""
    try:
        os.link(partial, path)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if path.exists():
            raise FileExistsError(errno.EEXIST, "File exists", str(path)) from None
        partial.rename(path)
