"""Read the keys under a prefix as they were at a point, from a backup or an archive."""

from pathlib import Path
from typing import IO, NamedTuple

from kvstore.api.operations import Range
from kvstore.backup import file as backup_file
from kvstore.backup.archive import recovery
from kvstore.backup.archive.reader import Archive
from kvstore.backup.building import Editor, temporary
from kvstore.backup.replay import At, check_reach, rewind_to
from kvstore.backup.unpack import unpack
from kvstore.state.keys import Record, decode_head
from kvstore.state.machine import Machine

_CHUNK_KEYS = 512


class Past(NamedTuple):
    cluster: str
    revision: int
    records: list[Record]


def from_backup(file: IO[bytes], at: At, prefix: bytes, scratch: Path) -> Past:
    manifest, frames = backup_file.read(file)
    check_reach(at, manifest.revision, manifest.taken_ms)
    with temporary(scratch) as directory:
        unpack(manifest, frames, directory)
        with Editor(directory.ordered, Machine) as keys:
            return _read(manifest.cluster, keys, at, prefix)


def from_archive(archive: Archive, at: At, prefix: bytes, scratch: Path) -> Past:
    with temporary(scratch) as directory:
        _, links = recovery.unpack_full_backup(archive, at, directory)
        with Editor(directory.ordered, Machine) as keys:
            recovery.replay_log(archive, links, keys, at)
            return _read(archive.cluster, keys, at, prefix)


def _read(cluster: str, editor: Editor[Machine], at: At, prefix: bytes) -> Past:
    machine = editor.state
    editor.run(rewind_to(machine, at))
    records: list[Record] = []
    rest: Range | None = Range.of_prefix(prefix)
    while rest:
        rows, rest = machine.keys.scan(rest, machine.revision, False, _CHUNK_KEYS)
        heads = map(decode_head, filter(None, rows.values()))
        records += [machine.keys.record(head.serial) for head in heads if head.version]
    return Past(cluster, machine.revision, records)
