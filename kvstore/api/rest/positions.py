"""The opaque strings that clients hand back: `KV-Token`, `KV-Context`, and cursors.

A `KV-Token` holds a causal position, and has nothing to do with access tokens. Each string names
its cluster, so that a revision of one is never mistaken for a revision of another.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated
from zlib import crc32

import msgspec
from msgspec.structs import replace

from kvstore.api.errors import ForeignToken, InvalidRequest, Unavailable, quoted
from kvstore.api.limits import BOUND_BYTES_MAX, INTEGER_MAX
from kvstore.api.operations import END, Range

# A cluster, a number, and a vector: `cluster.number.slot-count.slot-count`.
_SHAPE = re.compile(r"([0-9a-f]{1,16})\.([0-9]{1,18})((?:\.[0-9a-f]{1,16}-[0-9]{1,18}){0,128})")

Vector = dict[int, int]


class CausalPosition(msgspec.Struct, frozen=True, gc=False):
    """What a client has seen: of the ordered keys, and of the sessions."""

    revision: int = 0
    vector: Vector = {}


class Cursor(msgspec.Struct, array_like=True):
    cluster: int
    revision: Annotated[int, msgspec.Meta(ge=0, le=INTEGER_MAX)]
    remaining: Range
    reverse: bool
    prefix: bytes = b""  # These two are for a list of one level.
    delimiter: bytes = b""


def write_position(cluster: int, revision: int, vector: Vector) -> bytes:
    text = b"%x.%d" % (cluster, revision)
    return text + b"".join([b".%x-%d" % slot for slot in vector.items()]) if vector else text


def parse_position(text: str, what: str = "KV-Token") -> tuple[int, CausalPosition]:
    """The cluster that a position is from, and the position."""
    if not (match := _SHAPE.fullmatch(text)):
        raise InvalidRequest(f"{what} {quoted(text)} is not one that a reply gave")
    vector = {}
    for slot in match[3].split(".")[1:]:
        number, _, count = slot.partition("-")
        vector[int(number, 16)] = int(count)
    return int(match[1], 16), CausalPosition(int(match[2]), vector)


def read_position(text: str, cluster: int, what: str = "KV-Token") -> CausalPosition:
    theirs, position = parse_position(text, what)
    check_cluster(what, theirs, cluster)
    return position


def write_context(cluster: int, place: bytes, vector: Vector) -> bytes:
    return write_position(cluster, crc32(place), vector)


def read_context(text: str, cluster: int, place: bytes) -> Vector:
    position = read_position(text, cluster, "KV-Context")
    if position.revision != crc32(place):
        raise InvalidRequest("this KV-Context came with a read of another key")
    return {slot: count for slot, count in position.vector.items() if count}


def narrow_context(text: str, key: bytes) -> str:
    """From the context of a session's list, make the context of one key in it."""
    cluster, position = parse_position(text, "KV-Context")
    return write_position(cluster, crc32(key, position.revision), position.vector).decode()


def write_cursor(cursor: Cursor) -> str:
    if cursor.remaining.end == END:  # An empty end stands for none.
        cursor = replace(cursor, remaining=Range(cursor.remaining.start, b""))
    return urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")


def read_cursor(text: str, cluster: int) -> Cursor:
    try:
        cursor = msgspec.msgpack.decode(urlsafe_b64decode(text + "=="), type=Cursor)
        start, end = cursor.remaining.start, cursor.remaining.end
        keys = Range(start, end or END)
        if start > keys.end or max(len(start), len(end)) > BOUND_BYTES_MAX:
            raise ValueError
        if not start.startswith(cursor.prefix) or keys.end > Range.of_prefix(cursor.prefix).end:
            raise ValueError
    except (ValueError, RecursionError):
        raise InvalidRequest(f"cursor {quoted(text)} is not one that a reply gave") from None
    check_cluster("cursor", cursor.cluster, cluster)
    return replace(cursor, remaining=keys)


def write_history_cursor(cluster: int, serial: int) -> str:
    return write_position(cluster, serial, {}).decode()


def read_history_cursor(text: str, cluster: int) -> int:
    return read_position(text, cluster, "cursor").revision


def check_cluster(what: str, theirs: int, ours: int) -> None:
    if not ours:
        raise Unavailable("this node has not joined a cluster yet")
    if theirs != ours:
        raise ForeignToken(f"this {what} is from another cluster; drop it and read again")
