"""A node's data directory. docs/internals/storage.md lists what it holds.

`FORMAT` is also the lock that keeps a second node out. A state that is fetched from a peer is built
in `incoming/`, and then renamed to the next `state-N/`.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.files import sync_path
from kvstore.storage.metadata_files import read_metadata, write_metadata
from kvstore.storage.quarantine import MARKER
from kvstore_cluster import levels

CLUSTER = "CLUSTER"

_FORMAT = "kvstore data format {}\n"
_ANY_FORMAT = re.compile(rb"kvstore data format \d+\s")
_LOCK_WAIT_S = 1  # Enough for a node that was just killed to be gone.


class ClusterInfo(Struct, array_like=True):
    """The content of `CLUSTER`."""

    node: int
    cluster: int
    addresses: dict[int, str]
    format: int = levels.FIRST


class VolumeDirectory:
    """The paths of one keyspace's log and state."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "log"
        for directory in (path, self.log):
            directory.mkdir(mode=0o700, exist_ok=True)
        for directory in (path, path.resolve().parent):
            sync_path(directory)
        self._generation = max(self._generations(), default=1)
        self.remove_unused()

    @property
    def state(self) -> Path:
        return self.path / f"state-{self._generation}"

    @property
    def has_state(self) -> bool:
        file = self.state / "data.mdb"
        return file.exists() and file.stat().st_size > 0

    @property
    def incoming(self) -> Path:
        return self.path / "incoming"

    def adopt_incoming(self) -> None:
        self.incoming.rename(self.path / f"state-{self._generation + 1}")
        sync_path(self.path)
        self._generation += 1

    def remove_unused(self) -> None:
        """Remove older states and a half-built one. A newer one is for the next start to find."""
        for generation in self._generations():
            if generation < self._generation:
                shutil.rmtree(self.path / f"state-{generation}")
        if self.incoming.exists():
            shutil.rmtree(self.incoming)

    def _generations(self) -> list[int]:
        numbers = [state.name.removeprefix("state-") for state in self.path.glob("state-*")]
        return [int(number) for number in numbers if number.isdecimal()]


class DataDirectory:
    def __init__(self, path: Path) -> None:
        """Create or open the directory, and lock it until this process ends."""
        self.path = path
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.cluster_info = read_metadata(path / CLUSTER, ClusterInfo)
        self._claim()
        with suppress(PermissionError):  # It may be a mount point that is someone else's.
            path.chmod(path.stat().st_mode & ~0o077)
        # The writer processes inherit this lock, so this waits for those of an earlier run to end.
        self.writer_lock = os.open(path, os.O_RDONLY)
        fcntl.flock(self.writer_lock, fcntl.LOCK_EX)

    def open_volumes(self) -> None:
        if (marker := self.path / MARKER).exists():
            raise Damaged(marker.read_text(errors="replace").strip() or "the data is damaged")
        self.ordered = VolumeDirectory(self.path)
        self.sessions = VolumeDirectory(self.path / "sessions")

    @staticmethod
    @contextmanager
    def lock_only(path: Path) -> Iterator[None]:
        """Keep nodes off a directory, without changing it."""
        with ExitStack() as stack:
            stack.callback(os.close, fd := os.open(path / "FORMAT", os.O_RDONLY))
            if not _try_lock(fd):
                raise StorageError(f"{path} is in use by a kvstore node; stop it first")
            stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield

    def close(self) -> None:
        os.close(self.writer_lock)
        os.close(self._node_lock)

    def raise_format(self, version: int) -> None:
        if version > self._format:
            self._write_format(version)

    def store_cluster_info(self, cluster_info: ClusterInfo) -> None:
        write_metadata(self.path / CLUSTER, cluster_info)
        self.cluster_info = cluster_info

    def _claim(self) -> None:
        """Lock `FORMAT` and check it. If it is lost or damaged, `CLUSTER` says what it held."""
        marker = self.path / "FORMAT"
        others = sorted(set(os.listdir(self.path)) - {"FORMAT", "lost+found"})
        version = self.cluster_info.format if self.cluster_info else levels.FIRST
        can_rebuild = self.cluster_info and version <= levels.NEWEST
        if others and not (marker.exists() or can_rebuild):
            raise StorageError(
                f"{self.path} holds {others[0]!r} but is not a kvstore data directory; "
                "give --data an empty one"
            )
        self._node_lock = fd = os.open(marker, os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + _LOCK_WAIT_S
        while not _try_lock(fd):
            if time.monotonic() > deadline:
                raise StorageError(f"{self.path} is in use by another kvstore node")
            time.sleep(0.05)
        is_new = not others
        if is_new or (can_rebuild and not _ANY_FORMAT.match(os.read(fd, 99))):
            self._write_format(version)
            sync_path(self.path)
        else:
            self._format = check_format(self.path)

    def _write_format(self, version: int) -> None:
        """In place, because the file is also the lock, and so that a full disk cannot stop it."""
        line = _FORMAT.format(version).encode()
        os.pwrite(self._node_lock, line, 0)
        os.ftruncate(self._node_lock, len(line))
        os.fsync(self._node_lock)
        self._format = version


def check_format(path: Path) -> int:
    """The directory's format version, if this release can read it."""
    found = (marker := path / "FORMAT").read_text(errors="replace")
    for version in range(levels.FIRST, levels.NEWEST + 1):
        if found == _FORMAT.format(version):
            return version
    raise StorageError(
        f"{marker} says {found.strip()[:60]!r}, and this release reads formats up to "
        f"{levels.NEWEST}; run the release that wrote it, or a later one"
    )


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
