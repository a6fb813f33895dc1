"""Build a data directory that no node is running on.

It is built in a scratch folder and moved when it is whole, so a failure leaves nothing behind.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import lmdb

from kvstore.api.errors import KVError
from kvstore.sessions.state import SessionState
from kvstore.state.machine import Machine
from kvstore.state.steps import Steps
from kvstore.storage import writer
from kvstore.storage.database import Database
from kvstore.storage.directory import CLUSTER, DataDirectory, VolumeDirectory, check_format
from kvstore.storage.errors import StorageError
from kvstore.storage.files import sync_path
from kvstore.storage.log_files import TORN
from kvstore.storage.lost import LOST
from kvstore.storage.quarantine import DAMAGED_FOLDER
from kvstore.storage.settings import StorageSettings
from kvstore.storage.tables import Snapshot
from kvstore_cluster.total_order.log import LogGap

S = TypeVar("S", Machine, SessionState)

# The file checksum, `SEAL`, is left out so that every row is audited.
_NOT_COPIED = "lost+found", "incoming", "SEAL", TORN, CLUSTER, DAMAGED_FOLDER, LOST


class RestoreError(Exception):
    pass


class Editor(Generic[S]):
    """A state that no node is running on. It is flushed as it fills, and at the end."""

    def __init__(self, volume: VolumeDirectory, make: Callable[[Snapshot], S]) -> None:
        self._path = volume.state
        self._database = Database(volume.state, writable=True)
        self._snapshot = self._database.snapshot()
        self.state: S = make(self._snapshot)

    def __enter__(self) -> "Editor[S]":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with closing(self._database):
            if kind is None:
                self._flush()
        if kind is None:
            writer.store_checksum(self._path)

    def run(self, steps: Steps[object]) -> None:
        settings = StorageSettings()
        for _ in steps:
            fresh_rows, fresh_bytes = self.state.tables.fresh_rows, self.state.fresh_bytes
            if fresh_rows > settings.flush_rows or fresh_bytes > settings.flush_bytes:
                self._flush()

    def _flush(self) -> None:
        changes = self.state.freeze()
        self._snapshot.close()
        while True:
            update = self._database.begin()
            try:
                for table, rows in changes.items():
                    update.write(table, dict(rows.items()))
                update.commit()
                break
            except lmdb.MapFullError:
                update.abort()
                self._database.grow_map()
        self._snapshot = self._database.snapshot()
        self.state.tables.thaw(self._snapshot)


@contextmanager
def building(target: Path, copy_of: Path | None = None) -> Iterator[DataDirectory]:
    """Yield a scratch data directory, whose files are moved to `target` if the block succeeds."""
    try:
        if target.exists() and (not target.is_dir() or set(os.listdir(target)) - {"lost+found"}):
            raise RestoreError(f"{target} is not empty, and a restore never overwrites data")
        with ExitStack() as stack:
            new_folders = [it for it in reversed((target, *target.parents)) if not it.exists()]
            owner = (new_folders[0].parent if new_folders else target).stat()
            for path in new_folders:
                stack.callback(_remove_if_empty, path)
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Inside the target, which may be a mount point. A node refuses it while this is there.
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory("-restore", "", target)))
            if copy_of:
                with DataDirectory.lock_only(copy_of):
                    check_format(copy_of)
                    skipped = shutil.ignore_patterns(*_NOT_COPIED, scratch.name)
                    shutil.copytree(copy_of, scratch, ignore=skipped, dirs_exist_ok=True)
            with closing(DataDirectory(scratch)) as directory:
                directory.open_volumes()
                yield directory
            if os.geteuid() == 0 and owner.st_uid != 0:  # The node runs as that user, not as root.
                for path in (*scratch.rglob("*"), *reversed(new_folders)):
                    os.lchown(path, owner.st_uid, owner.st_gid)
            # FORMAT makes it a data directory, so that moves last, once the rest is durable.
            for name in sorted(os.listdir(scratch), key=lambda name: name == "FORMAT"):
                sync_path(target)
                (scratch / name).rename(target / name)
        sync_path(target)
    except (OSError, StorageError, KVError, LogGap, lmdb.Error) as error:
        raise RestoreError(str(error)) from None


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def temporary(parent: Path) -> Iterator[DataDirectory]:
    """Yield an empty data directory, which is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(dir=parent) as path,
        closing(DataDirectory(Path(path))) as directory,
    ):
        directory.open_volumes()
        yield directory
