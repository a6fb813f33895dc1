"""A file of the archive's log. It has the frames of a backup file: a header, entries, an end."""

from collections.abc import Iterator
from typing import IO

import msgspec
from msgspec import Struct

from kvstore.backup.archive.layout import LogFile
from kvstore.backup.file import PIECE_BYTES, BadBackup, Kind, Packer, read_frames
from kvstore_cluster.records import Entry

_FIRST_LINE = b"kvstore log format 2\n"
_decode = msgspec.msgpack.Decoder(list[Entry]).decode


class Header(Struct):
    name: str  # So that a file that was renamed, or is another cluster's, is noticed.
    digest: int | None  # The state's, after the last entry. With it, the name's revision is exact.


def pack(file: LogFile, digest: int | None, entries: list[Entry]) -> Iterator[bytes]:
    """The entries are encoded as one list and then split, since one may be larger than a frame."""
    packer, encoded = Packer(), msgspec.msgpack.encode(entries)
    yield _FIRST_LINE + packer.frame(Kind.MANIFEST, msgspec.json.encode(Header(file.name, digest)))
    for offset in range(0, len(encoded), PIECE_BYTES):
        yield packer.frame(Kind.ENTRIES, encoded[offset : offset + PIECE_BYTES])
    yield packer.frame(Kind.END, b"")


def read(source: IO[bytes], file: LogFile) -> tuple[Header, list[Entry]]:
    """Check a whole file, already decrypted, against its name. Raises `BadBackup`."""
    if source.readline(64) != _FIRST_LINE:
        raise BadBackup("it is not a log file that this release can read")
    frames = read_frames(source, len(_FIRST_LINE))
    try:
        header = msgspec.json.decode(next(frames)[1], type=Header)
        entries = _decode(b"".join(_entry_pieces(frames)))
    except (StopIteration, ValueError, RecursionError):
        raise BadBackup("its contents cannot be read") from None
    if header.name != file.name:
        raise BadBackup(f"it is another file, which was written as {header.name}")
    indexes = range(file.after.index + 1, file.last.index + 1)
    if len(entries) != len(indexes) or [entry.index for entry in entries] != list(indexes):
        raise BadBackup("it does not hold the entries that its name says")
    return header, entries


def _entry_pieces(frames: Iterator[tuple[Kind, bytes]]) -> Iterator[bytes]:
    for kind, data in frames:
        if kind is not Kind.ENTRIES:
            raise BadBackup("it holds something other than entries")
        yield data
