"""Unpack a backup file into an empty data directory, and check every row of it.

The file's checksums only show that it has what the node sent, which may be damaged. A `thorough`
check also walks LMDB's pages. That takes twice as long as the rows do, and finds little more in a
compact copy, which has no free pages. So only `verify` makes one.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

import msgspec

from kvstore.backup import file as backup_file
from kvstore.backup.building import Editor, temporary
from kvstore.backup.file import BadBackup, Kind
from kvstore.backup.manifest import Manifest
from kvstore.sessions.state import SessionState
from kvstore.state.machine import Machine
from kvstore.storage import writer
from kvstore.storage.database import Database
from kvstore.storage.directory import DataDirectory, VolumeDirectory
from kvstore.storage.errors import StorageError
from kvstore_cluster.messages import Stamped
from kvstore_cluster.records import Position

Frames = Iterable[tuple[Kind, bytes]]


def unpack(
    manifest: Manifest, frames: Frames, directory: DataDirectory, *, thorough: bool = False
) -> Position:
    """Returns the last entry that the keys have. Raises `BadBackup`."""
    messages = _write_images(frames, directory)
    try:
        audit_rows(directory, thorough=thorough)
    except StorageError as error:
        raise BadBackup(f"in the data that it holds, {error}") from None
    with closing(Database(directory.ordered.state)) as database:
        machine = Machine(database.snapshot())
    if machine.revision != manifest.revision:
        raise BadBackup(
            f"it holds revision {machine.revision}, but its manifest says {manifest.revision}"
        )
    with Editor(directory.sessions, SessionState) as sessions:
        for message in messages:
            sessions.run(sessions.state.apply(message))
        sessions.state.saved.index = 0
    return machine.position


def audit(file: IO[bytes], scratch: Path) -> Manifest:
    """Check a backup on a temporary copy in `scratch`."""
    manifest, frames = backup_file.read(file)
    with temporary(scratch) as directory:
        unpack(manifest, frames, directory, thorough=True)
    return manifest


def audit_rows(directory: DataDirectory, *, thorough: bool = True) -> None:
    """A writer audits a state that has no file checksum when it starts. Raises `Damaged`."""

    def audit_one(volume: VolumeDirectory) -> None:
        writer.Writer(volume.state, directory.writer_lock, rows_only=not thorough).close()

    with ThreadPoolExecutor() as pool:
        list(pool.map(audit_one, (directory.ordered, directory.sessions)))


def _write_images(frames: Frames, directory: DataDirectory) -> list[Stamped]:
    """Write the two LMDB files. Returns the session messages that are still to be applied."""
    messages = []
    with ExitStack() as stack:
        images = {}
        for kind, volume in ((Kind.KEYS, directory.ordered), (Kind.SESSIONS, directory.sessions)):
            volume.state.mkdir(mode=0o700)
            (image := volume.state / "data.mdb").touch(mode=0o600)
            images[kind] = stack.enter_context(image.open("wb"))
        for kind, data in frames:
            if kind is Kind.MESSAGE:
                try:
                    messages.append(msgspec.msgpack.decode(data, type=Stamped))
                except (ValueError, RecursionError):
                    raise BadBackup("a session message in it cannot be read") from None
            elif kind in images:
                images[kind].write(data)
            else:
                raise BadBackup("it has two manifests")
        if missing := [kind for kind, image in images.items() if not image.tell()]:
            # LMDB would take an empty file for an empty store.
            raise BadBackup(f"it lacks its {missing[0].name.lower()}")
    return messages
