"""Make the data directory of a new one-member cluster.

The source is a backup, an archive, a stopped node or etcd. A failure leaves nothing behind.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import Enum, auto
from pathlib import Path
from random import SystemRandom
from typing import IO, NamedTuple

from msgspec.structs import replace

from kvstore.api.secrets import new_token, token_hash
from kvstore.backup import copied
from kvstore.backup import file as backup_file
from kvstore.backup.archive import recovery
from kvstore.backup.archive.later_tokens import carry_tokens
from kvstore.backup.archive.reader import Archive
from kvstore.backup.building import Editor, RestoreError, building
from kvstore.backup.new_cluster import start_new_cluster
from kvstore.backup.replay import At, check_reach, replay, rewind_to
from kvstore.backup.unpack import audit_rows, unpack
from kvstore.sessions.apply_loop import Delivered, recover_after
from kvstore.sessions.state import SessionState
from kvstore.state.access import Access, AccessToken
from kvstore.state.machine import Machine
from kvstore.storage.directory import DataDirectory, VolumeDirectory
from kvstore.storage.errors import Damaged
from kvstore.storage.files import sync_path
from kvstore.storage.log_files import END, LogFiles, LostEnd
from kvstore.storage.settings import StorageSettings
from kvstore.storage.wal import Wal
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.records import Entry, HardState, Record
from kvstore_cluster.total_order.log import Log


class Tokens(Enum):
    """What becomes of the access tokens, any of which may have been revoked since."""

    KEEP = auto()
    KEEP_UNCHECKED = auto()  # Even if a part of the archive that may revoke some cannot be read.
    NEW = auto()


class Restored(NamedTuple):
    cluster: str
    old_revision: int  # The keys are as they were at this revision of the old cluster.
    revision: int
    tokens: list[AccessToken]  # Those that work in the new cluster.
    admin_token: str | None  # The secret, if one was made.
    sessions_ms: int | None = None  # When the backup that the sessions come from was taken.


def from_backup(
    file: IO[bytes], target: Path, node: int, at: At | None = None, tokens: Tokens | None = None
) -> Restored:
    """Raises `BadBackup` or `RestoreError`."""
    manifest, frames = backup_file.read(file)
    check_reach(at, manifest.revision, manifest.taken_ms)
    with building(target) as directory:
        unpack(manifest, frames, directory)
        with Editor(directory.ordered, Machine) as keys:
            restored = _bootstrap(keys, directory, node, at, tokens)
    return restored._replace(sessions_ms=manifest.taken_ms)


def from_archive(
    archive: Archive, target: Path, node: int, at: At | None = None, tokens: Tokens | None = None
) -> Restored:
    """Raises `RestoreError`."""
    with building(target) as directory:
        full, links = recovery.unpack_full_backup(archive, at, directory)
        with Editor(directory.ordered, Machine) as keys:
            machine = keys.state
            _check_token_choice(machine.access, tokens)  # Now, because the rest may take long.
            recovery.replay_log(archive, links, keys, at)
            for problem in carry_tokens(archive, machine, directory.path):
                if tokens is Tokens.KEEP and machine.access.tokens:
                    raise RestoreError(
                        f"{problem}. A token that was revoked there would work again; give "
                        "--new-tokens in place of --keep-tokens, or add --allow-missed-revocations"
                    )
                archive.warn(f"{problem}. Any change to tokens that was made there is missed")
            # The new revisions come from this clock, and must be above those that were left out.
            hlc = max(machine.position.hlc, hybrid.at(archive.spans[0].end_ms))
            machine.position = replace(machine.position, hlc=hlc)
            restored = _bootstrap(keys, directory, node, at, tokens)
    return restored._replace(sessions_ms=full.ms)


def from_directory(
    source: Path, target: Path, node: int, at: At | None = None, tokens: Tokens | None = None
) -> Restored:
    """Applies the log, committed or not. The source is only read. Raises `RestoreError`."""
    if not (source / "FORMAT").exists():
        raise RestoreError(f"{source} is not a kvstore data directory")
    if source.resolve() in target.resolve().parents:
        raise RestoreError(f"{target} is inside {source}, which a restore only reads")
    with building(target, copy_of=source) as directory:
        audit_rows(directory)
        with (
            Editor(directory.sessions, SessionState) as sessions,
            _log_of(directory.sessions, directory.path) as log,
        ):
            wal = Wal(log, 0, Delivered, Delivered)
            for record in recover_after(wal, sessions.state.saved.index):
                for message in record.messages:
                    sessions.run(sessions.state.apply(message))
            sessions.state.saved.index = 0
        with Editor(directory.ordered, Machine) as keys:
            with _log_of(directory.ordered, directory.path) as log:
                _replay(Wal(log, 0, Entry, Record), keys, at)
            return _bootstrap(keys, directory, node, at, tokens)


def from_copy(source: copied.Source, target: Path, node: int, tokens: Tokens | None) -> Restored:
    """Keeps the source's revision and leases. Raises `RestoreError`."""
    with building(target) as directory, Editor(directory.ordered, Machine) as keys:
        now_ms, disk = time.time() * 1000, _random_id()
        admin_token = _keep_or_replace_tokens(keys.state.access, tokens, int(now_ms))
        keys.run(copied.fill(keys.state, source, node, disk, now_ms))
        return _begin_log(keys.state, directory, node, disk, source.revision, admin_token)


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


def _replay(wal: Wal[Entry], keys: Editor[Machine], at: At | None) -> None:
    log, machine = Log(HardState(0, 0), wal.read, cache_bytes_max=0), keys.state
    for record in wal.recover():
        log.replay(record)
    if not log.hard_state.cluster:
        raise Damaged("that node never joined a cluster, or its log is missing")
    log.rest_on(machine.position)
    for index in range(machine.position.index + 1, log.tip.index + 1):
        keys.run(replay(machine, log.entry(index), at))
    check_reach(at, machine.revision, hybrid.wall_ms(machine.position.hlc))


def _check_token_choice(access: Access, choice: Tokens | None) -> None:
    if choice is None and access.seeded:
        raise RestoreError(
            "the source has access tokens, and any that was revoked since would work again; "
            "give --keep-tokens to keep and list them, or --new-tokens to end them all and get "
            "a new admin token"
        )


def _keep_or_replace_tokens(access: Access, choice: Tokens | None, now_ms: int) -> str | None:
    """Returns the new admin token, if there is one."""
    _check_token_choice(access, choice)
    if choice is not Tokens.NEW:
        return None
    for token_id in list(access.tokens):  # Revoked, so that no node's setting brings one back.
        access.revoke(token_id)
    secret = new_token()
    access.seed(bytes.fromhex(token_hash(secret)), now_ms)
    return secret


def _bootstrap(
    keys: Editor[Machine],
    directory: DataDirectory,
    node: int,
    at: At | None,
    tokens: Tokens | None,
) -> Restored:
    """Rewind the keys to `at`, make the state a new cluster's, and begin that cluster's log."""
    machine, now_ms = keys.state, time.time() * 1000
    admin_token = _keep_or_replace_tokens(machine.access, tokens, int(now_ms))
    keys.run(rewind_to(machine, at))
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
