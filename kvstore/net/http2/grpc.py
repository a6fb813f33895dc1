"""What gRPC adds to HTTP/2: status codes, timeouts, and the prefix of each message."""

import struct
import zlib
from contextlib import suppress
from enum import IntEnum
from urllib.parse import quote

from kvstore.api import limits
from kvstore.api.errors import quoted
from kvstore.net.http2.session import Fields


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class GrpcError(Exception):
    """A handler raises this to end its call with a status other than OK."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


# The HTTP status that means the same as each code, in the codes' order.
HTTP_STATUSES = (200, 499, 500, 400, 504, 404, 409, 403, 429,
                 400, 409, 400, 501, 500, 503, 500, 401)  # fmt: skip

PREFIX = struct.Struct(">BI")  # Whether the message is compressed, and its size.
PREFIX_BYTES = PREFIX.size
HEADERS: Fields = ((b":status", b"200"), (b"content-type", b"application/grpc"))
OK_TRAILERS: Fields = ((b"grpc-status", b"0"),)

_UNITS_MS = {b"H": 3_600_000, b"M": 60_000, b"S": 1000, b"m": 1, b"u": 1e-3, b"n": 1e-6}
_TIMEOUT_DIGITS_MAX = 8
_GZIP = 16 + zlib.MAX_WBITS
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_STATUS_MESSAGE_BYTES_MAX = 2000  # Escaped, it stays under the 8 KiB of trailers that clients take.


def is_grpc(headers: dict[bytes, bytes]) -> bool:
    kind = headers.get(b"content-type", b"")
    is_ours = kind == b"application/grpc" or kind[:17] in (
        b"application/grpc+",
        b"application/grpc;",
    )
    return is_ours and headers[b":method"] == b"POST"


def timeout_ms(header: bytes) -> float:
    digits, unit_ms = header[:-1], _UNITS_MS.get(header[-1:])
    if not (unit_ms and digits.isdigit() and len(digits) <= _TIMEOUT_DIGITS_MAX):
        raise GrpcError(Code.INTERNAL, f"malformed grpc-timeout: {quoted(header)}")
    return int(digits) * unit_ms


def message_end(data: bytes | bytearray) -> int:
    """Where the first message ends, which may be beyond the bytes that have come."""
    if len(data) < PREFIX_BYTES:
        return PREFIX_BYTES
    prefix: tuple[int, int] = PREFIX.unpack_from(data)
    compressed, size = prefix
    if compressed > 1:
        raise GrpcError(Code.INTERNAL, f"grpc: received unexpected payload format {compressed}")
    if size > limits.BODY_BYTES_MAX:
        why = f"grpc: received message larger than max ({size} vs. {limits.BODY_BYTES_MAX})"
        raise GrpcError(Code.RESOURCE_EXHAUSTED, why)
    return PREFIX_BYTES + size


def decompress(message: bytes, headers: dict[bytes, bytes], bytes_max: int) -> bytes:
    """Like etcd, we take gzip. Replies are never compressed, which every client must allow."""
    if (encoding := headers.get(b"grpc-encoding", b"identity")) == b"identity":
        raise GrpcError(Code.INTERNAL, "grpc: compressed flag set with identity or empty encoding")
    if encoding != b"gzip":
        why = f"grpc: messages may be compressed with gzip, and not with {quoted(encoding)}"
        raise GrpcError(Code.UNIMPLEMENTED, why)
    decompressor = zlib.decompressobj(_GZIP)
    with suppress(zlib.error):
        if len(plain := decompressor.decompress(message, bytes_max + 1)) > bytes_max:
            why = f"grpc: received message after decompression larger than max ({bytes_max})"
            raise GrpcError(Code.RESOURCE_EXHAUSTED, why)
        if decompressor.eof and not decompressor.unused_data:
            return plain
    raise GrpcError(Code.INTERNAL, "grpc: failed to decompress the received message")


def trailers_of(error: GrpcError) -> Fields:
    text = error.message.encode(errors="replace")[:_STATUS_MESSAGE_BYTES_MAX]
    escaped = quote(text.decode(errors="ignore").strip(), _UNESCAPED).encode()
    return (
        (b"grpc-status", b"%d" % error.code),
        (b"grpc-message", escaped),
        (b"grpc-accept-encoding", b"identity,gzip"),
    )
