"""Targets for what is read from files: the log and the backup.

A fuzzer cannot guess a checksum. So each format has two targets: one takes the file's own bytes,
and one takes the frames' contents and seals them with the product's writer.
"""

import io
from contextlib import suppress

import msgspec
import zstandard

from kvstore.backup import file as backup
from kvstore.backup.file import BadBackup, Kind
from kvstore.backup.manifest import Manifest, NodeState
from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.wal import Wal
from kvstore_cluster.records import CommandBatch, Entry, HardState, Membership, Position, Record
from kvstore_cluster.sim.disk import Disk

CUT = b"<cut>"  # Separates the frames in an input.

_MEMBERS = Membership(1, {1: 11, 2: 22}, {1: "a:1", 2: "b:2"}, [3])
_SYNCS = [
    [HardState(1, 11, 99, 1, 2), Position(0, 0, 0, 0, _MEMBERS), Entry(1, 0, 0, 0, [], _MEMBERS)],
    [Entry(2, 1, 5, 6, [CommandBatch(1, 1, 1, 0, 0, [1, 2], [b"one", b"\xf5kv\x01"])])],
    [HardState(1, 11, 99, 2), Entry(2, 2, 7, 8, [])],
    [Entry(3, 2, 9, 9, [CommandBatch(2, 1, 2, 0, 0, [1], [bytes(40)])])],
]
_SEGMENT = "0000000001.log"


def _open_log(disk):
    wal = Wal(disk, 1 << 20, Entry, Record)
    return wal, list(wal.recover())


def _write_log(syncs):
    wal, _ = _open_log(disk := Disk())
    for records in syncs:
        wal.prepare(records).write()
    return disk.read(_SEGMENT, 0, disk.size(_SEGMENT))


_LOGS = [_write_log(_SYNCS[:count]) for count in range(1, len(_SYNCS) + 1)]
LOG_SEEDS = [*_LOGS, _LOGS[-1] + bytes(64)]
LOG_RECORD_SEEDS = [CUT.join(msgspec.msgpack.encode(r) for records in _SYNCS for r in records)]


def log_segment(data):
    """It is damaged, or gives exactly the syncs that are intact, and can be appended to."""
    intact = sum(map(data.startswith, _LOGS))
    try:
        wal, records = _open_log(disk := Disk({_SEGMENT: data}))
    except Damaged:
        assert intact < len(_SYNCS) - 1, "only a bad frame with a good one after it is damage"
        return
    assert records == [record for sync in _SYNCS[:intact] for record in sync]
    wal.prepare([later := Entry(9, 9, 9, 9, [])]).write()
    assert _open_log(disk)[1] == [*records, later]


def log_records(data):
    """Sealed frames are all read or are refused: none passes for a torn write."""
    parts = data.split(CUT)
    disk = Disk({_SEGMENT: _write_log([[msgspec.Raw(part)] for part in parts])})
    with suppress(StorageError):
        wal, records = _open_log(disk)
        assert records == [msgspec.msgpack.decode(part, type=Record) for part in parts]
        for last in [record for record in records if isinstance(record, Entry)][-1:]:
            assert wal.read(last.index) == last


_MANIFEST = Manifest("1.0", "ab", 1, 2, 3, 1, 0, [NodeState(1, 2, 3, {4: 5}, 0)], [2])
_PARTS = [(Kind.KEYS, b"key" * 30), (Kind.SESSIONS, b"session"), (Kind.MESSAGE, b"\x90")]
_FRAMES = [(Kind.MANIFEST, msgspec.json.encode(_MANIFEST)), *_PARTS, (Kind.END, b"")]


def _write_backup(frames, compressed=False):
    packer = backup.Packer()
    if compressed:
        packer._compress = bytes
    return backup.first_line(1) + b"".join(packer.frame(*frame) for frame in frames)


def _read_backup(data):
    manifest, parts = backup.read(io.BytesIO(data))
    return manifest, list(parts)


BACKUP_SEEDS = [_write_backup(_FRAMES)]
BACKUP_FRAME_SEEDS = [
    b"0" + CUT.join(body for _, body in _FRAMES[:-1]),
    b"1" + CUT.join(zstandard.compress(body) for _, body in _FRAMES[:-1]),
]


def backup_file(data):
    """Only the file that was written is accepted."""
    for read, whole in (
        (_read_backup, (_MANIFEST, _PARTS)),
        (lambda data: backup.verify(io.BytesIO(data)), _MANIFEST),
    ):
        try:
            assert read(data) == whole and data in BACKUP_SEEDS
        except BadBackup:
            assert data not in BACKUP_SEEDS


def backup_frames(data):
    """The first byte says whether the rest is compressed already."""
    compressed = data.startswith(b"1")
    frames = list(zip([kind for kind, _ in _FRAMES[:-1]], data[1:].split(CUT), strict=False))
    with suppress(BadBackup):
        _, parts = _read_backup(_write_backup([*frames, _FRAMES[-1]], compressed))
        inflate = zstandard.decompress if compressed else bytes
        assert parts == [(kind, inflate(body)) for kind, body in frames[1:]]
