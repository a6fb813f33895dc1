"""Make the data directory of a new one-member cluster, from a backup, a stopped node or etcd.

It is built in a scratch folder and moved when it is whole, so a failure leaves nothing behind.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from random import SystemRandom
from typing import IO, Generic, NamedTuple, TypeVar

import lmdb
import msgspec

from kvstore.api.errors import KVError
from kvstore.api.secrets import new_token, token_hash
from kvstore.backup import copied
from kvstore.backup import file as backup_file
from kvstore.backup.file import Kind
from kvstore.backup.manifest import Manifest, time_text
from kvstore.backup.new_cluster import rewind, start_new_cluster
from kvstore.backup.replay import At, replay
from kvstore.sessions.apply_loop import Delivered, recover_after
from kvstore.sessions.state import SessionState
from kvstore.state import history
from kvstore.state.access import Access, AccessToken
from kvstore.state.machine import Machine
from kvstore.state.steps import Steps
from kvstore.storage import writer
from kvstore.storage.database import Database
from kvstore.storage.directory import CLUSTER, DataDirectory, VolumeDirectory, check_format
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.files import sync_path
from kvstore.storage.log_files import END, TORN, LogFiles, LostEnd
from kvstore.storage.lost import LOST
from kvstore.storage.quarantine import DAMAGED_FOLDER
from kvstore.storage.settings import StorageSettings
from kvstore.storage.tables import Snapshot
from kvstore.storage.wal import Wal
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.messages import Stamped
from kvstore_cluster.records import Entry, HardState, Record
from kvstore_cluster.total_order.log import Log, LogGap

S = TypeVar("S", Machine, SessionState)

# The file checksum, `SEAL`, is left out so that every row is audited.
_NOT_COPIED = "lost+found", "incoming", "SEAL", TORN, CLUSTER, DAMAGED_FOLDER, LOST


class RestoreError(Exception):
    pass


class Tokens(Enum):
    """What becomes of the access tokens, any of which may have been revoked since."""

    KEEP = auto()
    NEW = auto()


class Restored(NamedTuple):
    cluster: str
    old_revision: int  # The keys are as they were at this revision of the old cluster.
    revision: int
    tokens: list[AccessToken]  # Those that work in the new cluster.
    admin_token: str | None  # The secret, if one was made.


def from_backup(
    file: IO[bytes], target: Path, node: int, at: At | None = None, tokens: Tokens | None = None
) -> Restored:
    """Raises `BadBackup` or `RestoreError`."""
    manifest, frames = backup_file.read(file)
    _check_reach(at, manifest.revision, manifest.taken_ms)
    with _building(target) as directory:
        messages = _unpack_audited(manifest, frames, directory)
        with _Editor(directory.sessions, SessionState) as sessions:
            for message in messages:
                sessions.run(sessions.state.apply(message))
            sessions.state.saved.index = 0
        with _Editor(directory.ordered, Machine) as keys:
            return _bootstrap(keys, directory, node, at, tokens)


def audit(file: IO[bytes], scratch: Path) -> Manifest:
    """Unpack a backup in an empty directory, and check every row and LMDB's structure."""
    manifest, frames = backup_file.read(file)
    with closing(DataDirectory(scratch)) as directory:
        directory.open_volumes()
        _unpack_audited(manifest, frames, directory)
    return manifest


def _unpack_audited(
    manifest: Manifest, frames: Iterable[tuple[Kind, bytes]], directory: DataDirectory
) -> list[Stamped]:
    """The file's checksums only show that it has what the node sent, which may be damaged."""
    messages = _unpack(frames, directory)
    try:
        _audit(directory)
    except StorageError as error:
        raise backup_file.BadBackup(f"in the data that it holds, {error}") from None
    with closing(Database(directory.ordered.state)) as database:
        revision = Machine(database.snapshot()).revision
    if revision != manifest.revision:
        raise backup_file.BadBackup(
            f"it holds revision {revision}, but its manifest says {manifest.revision}"
        )
    return messages


def _audit(directory: DataDirectory) -> None:
    """A writer audits a state that has no file checksum when it starts. Raises `Damaged`."""

    def audit_one(volume: VolumeDirectory) -> None:
        writer.Writer(volume.state, directory.writer_lock).close()

    with ThreadPoolExecutor() as pool:
        list(pool.map(audit_one, (directory.ordered, directory.sessions)))


def from_directory(
    source: Path, target: Path, node: int, at: At | None = None, tokens: Tokens | None = None
) -> Restored:
    """Applies the log, committed or not. The source is only read. Raises `RestoreError`."""
    if not (source / "FORMAT").exists():
        raise RestoreError(f"{source} is not a kvstore data directory")
    if source.resolve() in target.resolve().parents:
        raise RestoreError(f"{target} is inside {source}, which a restore only reads")
    with _building(target, copy_of=source) as directory:
        _audit(directory)
        with (
            _Editor(directory.sessions, SessionState) as sessions,
            _log_of(directory.sessions, directory.path) as log,
        ):
            wal = Wal(log, 0, Delivered, Delivered)
            for record in recover_after(wal, sessions.state.saved.index):
                for message in record.messages:
                    sessions.run(sessions.state.apply(message))
            sessions.state.saved.index = 0
        with _Editor(directory.ordered, Machine) as keys:
            with _log_of(directory.ordered, directory.path) as log:
                _replay(Wal(log, 0, Entry, Record), keys, at)
            return _bootstrap(keys, directory, node, at, tokens)


def from_copy(source: copied.Source, target: Path, node: int, tokens: Tokens | None) -> Restored:
    """Keeps the source's revision and leases. Raises `RestoreError`."""
    with _building(target) as directory, _Editor(directory.ordered, Machine) as keys:
        now_ms, disk = time.time() * 1000, _random_id()
        admin_token = _keep_or_replace_tokens(keys.state.access, tokens, int(now_ms))
        keys.run(copied.fill(keys.state, source, node, disk, now_ms))
        return _begin_log(keys.state, directory, node, disk, source.revision, admin_token)


class _Editor(Generic[S]):
    """A state that no node is running on. It is flushed as it fills, and at the end."""

    def __init__(self, volume: VolumeDirectory, make: Callable[[Snapshot], S]) -> None:
        self._path = volume.state
        self._database = Database(volume.state, writable=True)
        self._snapshot = self._database.snapshot()
        self.state: S = make(self._snapshot)

    def __enter__(self) -> "_Editor[S]":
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
def _building(target: Path, copy_of: Path | None = None) -> Iterator[DataDirectory]:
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


def _unpack(frames: Iterable[tuple[Kind, bytes]], directory: DataDirectory) -> list[Stamped]:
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
                    raise backup_file.BadBackup("a session message in it cannot be read") from None
            elif kind in images:
                images[kind].write(data)
            else:
                raise backup_file.BadBackup("it has two manifests")
        if missing := [kind for kind, image in images.items() if not image.tell()]:
            # LMDB would take an empty file for an empty store.
            raise backup_file.BadBackup(f"it lacks its {missing[0].name.lower()}")
    return messages


@contextmanager
def _log_of(volume: VolumeDirectory, data: Path) -> Iterator[LogFiles]:
    """The copy of an old log, which is deleted once it has been read."""
    try:
        with closing(LogFiles(volume.log, 0)) as files:
            yield files
    except LostEnd as error:
        end_file = (volume.path / END).relative_to(data)
        raise RestoreError(
            f"{str(error).replace(f'{data}/', '')}. Acknowledged writes are missing from it. To go "
            f"on without them, copy the directory, delete its {end_file}, and restore from the copy"
        ) from None
    for path in (*volume.log.iterdir(), volume.path / END):
        path.unlink()
    sync_path(volume.log)


def _replay(wal: Wal[Entry], keys: "_Editor[Machine]", at: At | None) -> None:
    log, machine = Log(HardState(0, 0), wal.read, cache_bytes_max=0), keys.state
    for record in wal.recover():
        log.replay(record)
    if not log.hard_state.cluster:
        raise Damaged("that node never joined a cluster, or its log is missing")
    log.rest_on(machine.position)
    for index in range(machine.position.index + 1, log.tip.index + 1):
        keys.run(replay(machine, log.entry(index), at))
    _check_reach(at, machine.revision, hybrid.wall_ms(machine.position.hlc))


def _check_reach(at: At | None, revision: int, newest_ms: int) -> None:
    """Refuse a point after the newest that the source holds: writes in between may be missing."""
    if at and at.revision is not None and at.revision > revision:
        wanted, newest = f"revision {at.revision}", f"revision {revision}"
    elif at and at.seconds is not None and at.ms > newest_ms:
        wanted, newest = time_text(at.ms), time_text(newest_ms)
    else:
        return
    raise RestoreError(
        f"{wanted} is ahead of the source, which holds nothing after {newest}; "
        "use a later source, or leave out --at to get all of this one"
    )


def _keep_or_replace_tokens(access: Access, choice: Tokens | None, now_ms: int) -> str | None:
    """Returns the new admin token, if there is one."""
    if choice is None and access.seeded:
        raise RestoreError(
            "the source has access tokens, and any that was revoked since would work again; "
            "give --keep-tokens to keep and list them, or --new-tokens to end them all and get "
            "a new admin token"
        )
    if choice is not Tokens.NEW:
        return None
    for token_id in list(access.tokens):  # Revoked, so that no node's setting brings one back.
        access.revoke(token_id)
    secret = new_token()
    access.seed(bytes.fromhex(token_hash(secret)), now_ms)
    return secret


def _bootstrap(
    keys: "_Editor[Machine]",
    directory: DataDirectory,
    node: int,
    at: At | None,
    tokens: Tokens | None,
) -> Restored:
    """Rewind the keys to `at`, make the state a new cluster's, and begin that cluster's log."""
    machine, now_ms = keys.state, time.time() * 1000
    admin_token = _keep_or_replace_tokens(machine.access, tokens, int(now_ms))
    if at and at.revision is not None:
        keys.run(rewind(machine, at.revision))
    elif at and at.seconds is not None:
        keys.run(rewind(machine, history.revision_at(machine.keys, at.ms)))
    old_revision, disk = machine.revision, _random_id()
    keys.run(start_new_cluster(machine, node, disk, time.time() * 1000))
    return _begin_log(machine, directory, node, disk, old_revision, admin_token)


def _random_id() -> int:
    return SystemRandom().randrange(1, 1 << 63)


def _begin_log(
    machine: Machine,
    directory: DataDirectory,
    node: int,
    disk: int,
    old_revision: int,
    admin_token: str | None,
) -> Restored:
    cluster, now_ms = _random_id(), time.time() * 1000
    directory.raise_format(machine.level)
    with closing(LogFiles(directory.ordered.log, 0)) as files:
        wal = Wal(files, StorageSettings().segment_bytes, Entry, Record)
        write = wal.prepare([HardState(node, disk, cluster), machine.position])
        write.write()
        write.sync()
    stored = sorted(machine.access.tokens.values(), key=lambda token: token.created_ms)
    live = [token for token in stored if not token.has_expired(now_ms)]
    return Restored(f"{cluster:016x}", old_revision, machine.revision, live, admin_token)
