"""A write-ahead log: records in append-only segment files. Numbered ones can be read back.

All that one sync covers is one checksummed frame, and the next is written only after that sync has
returned. So a power cut can tear the last frame alone, in whatever order its pages land. A bad
frame with a good one after it is damage. A bad last frame is cut off as torn, unless the files know
that it was synced and refuse (see `log_files`).

Each segment begins with the last `HardState`, so that deleting old ones loses no promise.
"""

import re
import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from msgspec.msgpack import Decoder, Encoder
from xxhash import xxh3_64_intdigest

from kvstore.storage.errors import Damaged, StorageError
from kvstore.storage.files import Files
from kvstore_cluster.records import HardState

_MAGIC = b"\xf5kv\x01"
_HEADER = struct.Struct("<4sIIQ")  # Magic, the frame's own offset, body length, checksum.
_NAME = re.compile(r"\d{10}\.log")
_encode = Encoder().encode


class Numbered(Protocol):
    @property
    def index(self) -> int: ...


N = TypeVar("N", bound=Numbered)


@dataclass(slots=True)
class _Segment:
    number: int
    name: str
    size: int = 0
    highest: int = 0  # Of all the entries in it, replaced ones too.
    first: int = 0  # The index of the entry that `offsets` starts with.
    offsets: "array[int]" = field(default_factory=lambda: array("I"))

    def note(self, index: int, offset: int) -> None:
        """Record which frame holds an entry. It replaces any entries from that index on."""
        if not self.first <= index <= self.first + len(self.offsets):
            self.first = index
        del self.offsets[index - self.first :]
        self.offsets.append(offset)
        self.highest = max(self.highest, index)

    def frame(self, offset: int, body: bytes) -> bytes:
        # Seeded with its place, so that a value holding a copy of a frame is not taken for one.
        checksum = xxh3_64_intdigest(body, self.number << 32 | offset)
        return _HEADER.pack(_MAGIC, offset, len(body), checksum) + body

    def body_at(self, offset: int, data: bytes, at: int) -> bytes | None:
        """The body of the frame for `offset`, which starts at `data[at]`, if it is whole."""
        if len(data) - at < _HEADER.size:
            return None
        magic, own_offset, length, checksum = _HEADER.unpack_from(data, at)
        if magic != _MAGIC or own_offset != offset:
            return None
        body = data[at + _HEADER.size : at + _HEADER.size + length]
        whole = len(body) == length
        seed = self.number << 32 | offset
        return body if whole and xxh3_64_intdigest(body, seed) == checksum else None


@dataclass(slots=True)
class Write:
    """One frame on its way to the disk. It may run on any thread; if it fails, never retry it."""

    files: Files
    name: str
    offset: int
    frame: bytes
    obsolete: list[str]

    def write(self) -> None:
        self.files.write(self.name, self.offset, self.frame)

    def sync(self) -> None:
        self.files.sync(self.name)
        if not self.offset:
            self.files.sync_names()
        delete_segments(self.files, self.obsolete)


def delete_segments(files: Files, names: list[str]) -> None:
    for name in names:
        files.delete(name)
        files.sync_names()  # One by one, so that a crash leaves no gap.


class Wal(Generic[N]):
    def __init__(
        self, files: Files, segment_bytes: int, numbered: type[N], any_record: Any
    ) -> None:
        self._numbered = numbered
        self._decode: Callable[[bytes], list[Any]] = Decoder(list[any_record]).decode
        self._files = files
        self._segment_bytes = segment_bytes
        self._segments: list[_Segment] = []
        self._obsolete: list[str] = []
        self._hard_state: HardState | None = None
        self._last_read: tuple[tuple[int, int], dict[int, N]] = (0, 0), {}

    def recover(self) -> Iterator[Any]:
        """Yield every record, oldest first, and leave the files durable and ready to append to."""
        names = sorted(filter(_NAME.fullmatch, self._files.names()))
        for name in names:
            segment = _Segment(int(name[:10]), name)
            if self._segments and segment.number != self._segments[-1].number + 1:
                raise Damaged(f"the log segment before {name} is missing")
            self._segments.append(segment)
            data = self._files.read(name, 0, self._files.size(name))
            last_offset = 0
            while (body := segment.body_at(segment.size, data, segment.size)) is not None:
                last_offset = segment.size
                try:
                    records = self._decode(body)
                except (ValueError, RecursionError) as error:
                    # Its checksum holds, so this is no damage, and a repair must not discard it.
                    raise StorageError(
                        f"the log holds an unknown record: in {name}, {error}; "
                        "run the release that wrote it, or a later one"
                    ) from None
                yield from self._note(segment, records, _HEADER.size + len(body))
            if name != names[-1]:
                if not 0 < segment.size == len(data):
                    raise _damage(segment, segment.size)
            else:
                self._repair_tail(segment, data, last_offset)
        self._files.sync_names()

    def prepare(self, records: list[Any]) -> Write:
        """Frame records for the disk. The previous `Write` must have finished."""
        if not self._segments or self._segments[-1].size >= self._segment_bytes:
            number = self._segments[-1].number + 1 if self._segments else 1
            self._segments.append(_Segment(number, f"{number:010d}.log"))
            records = [self._hard_state, *records] if self._hard_state else records
        segment = self._segments[-1]
        offset = segment.size
        frame = segment.frame(offset, _encode(records))
        self._note(segment, records, len(frame))
        return Write(self._files, segment.name, offset, frame, self.take_obsolete())

    def read(self, index: int) -> N:
        """The newest durable entry with this index."""
        segment = next(
            s for s in reversed(self._segments) if s.first <= index < s.first + len(s.offsets)
        )
        place = _, offset = segment.number, segment.offsets[index - segment.first]
        if self._last_read[0] != place:
            header = self._files.read(segment.name, offset, _HEADER.size)
            length = min(int.from_bytes(header[8:12], "little"), segment.size)
            data = self._files.read(segment.name, offset, _HEADER.size + length)
            if (body := segment.body_at(offset, data, 0)) is None:
                raise _damage(segment, offset)
            self._last_read = (
                place,
                {r.index: r for r in self._decode(body) if isinstance(r, self._numbered)},
            )
        return self._last_read[1][index]

    def cut(self, index: int, keep_bytes: int) -> int:
        """Drop the oldest segments with no entry after `index`, but keep at least `keep_bytes`.

        Returns the highest index dropped. The next `Write` deletes the files.
        """
        size, highest = sum(segment.size for segment in self._segments), 0
        while len(self._segments) > 1:
            oldest = self._segments[0]
            if oldest.highest > index or size - oldest.size < keep_bytes:
                break
            size, highest = size - oldest.size, max(highest, oldest.highest)
            self._obsolete.append(self._segments.pop(0).name)
        return highest

    def take_obsolete(self) -> list[str]:
        """The segments that were cut. Delete them only after every `Write` so far has finished."""
        obsolete, self._obsolete = self._obsolete, []
        return obsolete

    def _note(self, segment: _Segment, records: list[Any], size: int) -> list[Any]:
        for record in records:
            if isinstance(record, self._numbered):
                segment.note(record.index, segment.size)
            elif isinstance(record, HardState):
                self._hard_state = record
        segment.size += size
        return records

    def _repair_tail(self, segment: _Segment, data: bytes, last_offset: int) -> None:
        """Cut a torn write off the last segment. If a whole frame follows it, it is damage."""
        at = segment.size
        while (at := data.find(_MAGIC, at + 1)) != -1:
            if segment.body_at(at, data, at) is not None:
                raise _damage(segment, segment.size)
        if not segment.size:
            self._files.truncate(segment.name, 0)  # So that `LogFiles` checks and keeps the bytes.
            self._files.delete(self._segments.pop().name)
            return
        # Write the last frame again. After a failed sync it may be only in the page cache, and
        # marked clean there, so a sync alone would not put it on the disk.
        self._files.write(segment.name, last_offset, data[last_offset : segment.size])
        self._files.truncate(segment.name, segment.size)
        self._files.sync(segment.name)


def _damage(segment: _Segment, offset: int) -> Damaged:
    return Damaged(f"the log is damaged: {segment.name} fails its checksum at byte {offset}")
