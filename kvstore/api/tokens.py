"""The opaque strings that clients hand back: `KV-Token`, and cursors.

They name their cluster, so that a revision of one is never mistaken for a revision of another.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
from msgspec.structs import replace

from kvstore.api.errors import ForeignToken, InvalidRequest, Unavailable, quoted
from kvstore.api.operations import END, Range

_TOKEN = re.compile(r"([0-9a-f]{1,16})\.([0-9]{1,16})")


class Cursor(msgspec.Struct, array_like=True):
    cluster: int
    revision: Annotated[int, msgspec.Meta(ge=0)]
    remaining: Range
    reverse: bool


def write_token(cluster: int, revision: int) -> bytes:
    return b"%x.%d" % (cluster, revision)


def read_token(text: str, cluster: int, what: str = "KV-Token") -> int:
    """The revision that a token covers."""
    if not (match := _TOKEN.fullmatch(text)):
        raise InvalidRequest(f"{what} {quoted(text)} is not one that a reply gave")
    check_cluster(what, int(match[1], 16), cluster)
    return int(match[2])


def write_cursor(cursor: Cursor) -> str:
    if cursor.remaining.end == END:  # Spares the cursor half a kilobyte.
        cursor = replace(cursor, remaining=Range(cursor.remaining.start, b""))
    return urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")


def read_cursor(text: str, cluster: int) -> Cursor:
    try:
        cursor = msgspec.msgpack.decode(urlsafe_b64decode(text + "=="), type=Cursor)
    except (ValueError, RecursionError):
        raise InvalidRequest(f"cursor {quoted(text)} is not one that a reply gave") from None
    check_cluster("cursor", cursor.cluster, cluster)
    return replace(cursor, remaining=Range(cursor.remaining.start, cursor.remaining.end or END))


def write_history_cursor(cluster: int, serial: int) -> str:
    return write_token(cluster, serial).decode()


def read_history_cursor(text: str, cluster: int) -> int:
    return read_token(text, cluster, "cursor")


def check_cluster(what: str, theirs: int, ours: int) -> None:
    if not ours:
        raise Unavailable("this node has not joined a cluster yet")
    if theirs != ours:
        raise ForeignToken(f"this {what} is from another cluster; drop it and read again")
