"""The backup file.

After a first line that names the format, it is a run of frames. Each has a length, a kind, and a
checksum that is seeded with the one before; so a frame that is changed, missing or out of place is
caught. The first line is `kvstore backup format N`, the length has 4 bytes, the checksum is 8 bytes
of XXH3, and each body is compressed with Zstandard. The kinds come in this order:

    M   the manifest, as JSON
    K   the ordered state's LMDB file, compacted, 1 MiB to a frame
    S   likewise for the sessions
    T   a session message to apply to that
    E   the end

The states are LMDB images and not rows, so copying them runs no Python for each key, and memory
does not grow with the data. A file of the archive's log starts with `kvstore log format 2`, and has
the same frames. Its M holds the file's own name and the state's digest after its last entry, and L
frames hold the entries.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import IO

import msgspec
import zstandard
from xxhash import xxh3_64_intdigest

from kvstore.backup.manifest import Manifest
from kvstore_cluster import levels

PIECE_BYTES = 1 << 20

_TITLE = b"kvstore backup format "
_HEADER = struct.Struct("<IcQ")
_FRAME_BYTES_MAX = 32 << 20
# A small hash table takes 40% less CPU than level 1's own on the benchmark's `backup-1m`. The file
# is 1% larger there, and about 15% larger for source code.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(1, hash_log=11)


class BadBackup(Exception):
    pass


class Kind(bytes, Enum):
    MANIFEST = b"M"
    KEYS = b"K"
    SESSIONS = b"S"
    MESSAGE = b"T"
    ENTRIES = b"L"  # Only in the archive's log files.
    END = b"E"


class Packer:
    def __init__(self) -> None:
        self._checksum = 0
        self._compress = zstandard.ZstdCompressor(compression_params=_COMPRESSION).compress

    def frame(self, kind: Kind, data: bytes) -> bytes:
        body = self._compress(data)
        self._checksum = _checksum(self._checksum, kind.value, body)
        return _HEADER.pack(len(body), kind.value, self._checksum) + body


def first_line(version: int) -> bytes:
    """A backup's format version is the feature level of its cluster."""
    return b"%s%d\n" % (_TITLE, version)


def read(file: IO[bytes]) -> tuple[Manifest, Iterator[tuple[Kind, bytes]]]:
    """The manifest, and the other frames. The file is whole only if those run out with no error."""
    manifest, frames = read_packed(file)
    return manifest, map(_decompress, frames)


def read_frames(file: IO[bytes], at: int) -> Iterator[tuple[Kind, bytes]]:
    """The frames that follow a first line of `at` bytes."""
    return map(_decompress, _frames(file, at))


def verify(file: IO[bytes]) -> Manifest:
    """Check every byte against the checksums, without unpacking."""
    manifest, frames = read_packed(file)
    for _ in frames:
        pass
    return manifest


def read_packed(file: IO[bytes]) -> tuple[Manifest, Iterator[tuple[bytes, bytes]]]:
    """Like `read`, but the frames stay compressed."""
    line = file.readline(64)
    if line not in map(first_line, range(levels.FIRST, levels.NEWEST + 1)):
        version = line.removeprefix(_TITLE).strip()
        if line.startswith(_TITLE) and version.isdigit() and int(version) > levels.NEWEST:
            raise BadBackup(
                f"it has format {int(version)}, and this release reads up to {levels.NEWEST}; "
                "use a later release"
            )
        raise BadBackup("it is not a kvstore backup")
    frames = _frames(file, len(line))
    try:
        return msgspec.json.decode(_decompress(next(frames))[1], type=Manifest), frames
    except (StopIteration, ValueError, RecursionError):
        raise BadBackup("it has no manifest") from None


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes its name only once it is complete and synced."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(os.open(partial, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        with suppress(ImportError):  # Windows has neither that module nor a sync of a directory.
            from kvstore.storage.files import sync_path

            sync_path(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _frames(file: IO[bytes], at: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each frame's kind and compressed body, checked. `at` is the offset, for errors."""
    checksum = 0
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        length, kind, expected = _HEADER.unpack(header)
        body = file.read(min(length, _FRAME_BYTES_MAX))
        if len(body) < length <= _FRAME_BYTES_MAX:
            break
        if (checksum := _checksum(checksum, kind, body)) != expected or len(body) != length:
            raise BadBackup(f"it is damaged: the part at byte {at:,} fails its checksum")
        if kind == Kind.END:
            if file.read(1):
                raise BadBackup("it is damaged: more follows its end")
            return
        at += _HEADER.size + length
        yield kind, body
    raise BadBackup(f"it is cut short, or damaged, after byte {at:,}")


def _decompress(frame: tuple[bytes, bytes]) -> tuple[Kind, bytes]:
    kind, body = frame
    try:
        if not 0 <= zstandard.frame_content_size(body) <= _FRAME_BYTES_MAX:
            raise ValueError("its size is out of bounds")
        return Kind(kind), zstandard.decompress(body)
    except (ValueError, zstandard.ZstdError) as error:
        raise BadBackup(f"a part of it cannot be read: {error}") from None


def _checksum(previous: int, kind: bytes, body: bytes) -> int:
    return xxh3_64_intdigest(body, previous ^ kind[0])
