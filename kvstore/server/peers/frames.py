"""The peer port's framing: a greeting, then checksummed frames."""

import struct
from typing import NamedTuple, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from kvstore_cluster.messages import PROTOCOL_VERSION

T = TypeVar("T")

FRAME_BYTES_MAX = 128 << 20  # Above the largest command, reply or row that the limits allow.
FIRST_MESSAGE_BYTES_MAX = 64 << 10  # All that is held for a connection that is not yet identified.
MESSAGES, STATE, SESSIONS = b"M", b"S", b"C"  # What a connection is for.
RESUMABLE = {STATE: b"s", SESSIONS: b"c"}  # The same transfers, from feature level 2 on.

HEADER = struct.Struct("<IQ")  # Length, checksum.
GREETING = struct.Struct("<7sHcQQ")
_MAGIC = b"kvstore"


class BadFrame(Exception):
    pass


class Greeting(NamedTuple):
    """The first bytes from the node that dialed."""

    purpose: bytes
    sender: int
    receiver: int

    def pack(self) -> bytes:
        return GREETING.pack(_MAGIC, PROTOCOL_VERSION, *self)

    @classmethod
    def unpack(cls, data: bytes | bytearray) -> "Greeting":
        magic, version, purpose, sender, receiver = GREETING.unpack_from(data)
        if magic != _MAGIC or purpose not in (MESSAGES, *RESUMABLE, *RESUMABLE.values()):
            raise BadFrame("it is not a kvstore node; clients belong on the --listen port")
        if version != PROTOCOL_VERSION:
            raise BadFrame(f"it speaks protocol {version}, and this node {PROTOCOL_VERSION}")
        return cls(purpose, sender, receiver)


def pack(body: bytes) -> bytes:
    return HEADER.pack(len(body), xxh3_64_intdigest(body)) + body


def decode(decoder: msgspec.msgpack.Decoder[T], body: bytes) -> T:
    try:
        return decoder.decode(body)
    except (ValueError, RecursionError) as error:
        raise BadFrame(f"it sent a frame of the wrong shape: {str(error)[:200]!r}") from None


class Unpacker:
    """Cuts a stream into frames."""

    def __init__(self, first_bytes_max: int = FRAME_BYTES_MAX) -> None:
        self._bytes_max = first_bytes_max
        self._pieces: list[bytes] = []
        self._missing = 0  # How many more bytes the frame or header in `_pieces` needs.

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the bodies of the frames that `data` completes, and keeps the rest."""
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return []
            data, self._pieces = b"".join(self._pieces), []
        bodies, at, size = [], 0, len(data)
        while at < size:
            start = end = at + HEADER.size
            if start <= size:
                length, checksum = HEADER.unpack_from(data, at)
                if length > self._bytes_max:
                    raise BadFrame(f"it sent a frame of {length:,} bytes")
                end += length
            if end > size:
                self._pieces, self._missing = [data[at:]], end - size
                break
            if xxh3_64_intdigest(body := data[start:end]) != checksum:
                raise BadFrame("it sent a frame that fails its checksum")
            bodies.append(body)
            at, self._bytes_max = end, FRAME_BYTES_MAX
        return bodies
