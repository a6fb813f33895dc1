"""How the end of a range is written in the log, and in calls between nodes.

There, 512 bytes of 0xff stand for no end. Release 0.2.0 wrote it so, and the form has to stay: old
entries are replayed, and an idempotency key's fingerprint is a hash of the encoded command. A range
that really ends at those bytes is written with `END`, which no real bound can equal. So the two
values trade places, and one function converts in both directions.
"""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple

from kvstore.api.operations import END, Add, Delete, Get, KeyCondition, Put, Range

T = TypeVar("T")

WRITTEN_END = b"\xff" * 512  # `END` starts with it, so an encoding without it has neither.

_SWAPS = {END: WRITTEN_END, WRITTEN_END: END}
_HOLD_NO_RANGE = {bytes, int, Put, Get, Delete, Add, KeyCondition}  # Only to save time.
_encode = msgspec.msgpack.Encoder().encode


def encode(message: object) -> bytes:
    """A message that may hold ranges, as MessagePack."""
    encoded = _encode(message)
    return _encode(_swapped(message)) if len(encoded) > 512 and _has_end(encoded) else encoded


def restored(decoded: T, encoded: bytes | msgspec.Raw) -> T:
    """The message that `encode` was given, from what a plain decoder made of its result."""
    return _swapped(decoded) if _has_end(bytes(encoded)) else decoded


def _has_end(encoded: bytes) -> bool:
    return 0xFF in encoded and WRITTEN_END in encoded  # A search for one byte is far quicker.


def _swapped(part: Any) -> Any:
    kind = type(part)
    if kind is Range:
        return Range(part.start, _SWAPS.get(part.end, part.end))
    if kind is list or kind is tuple:
        return kind([it if type(it) in _HOLD_NO_RANGE else _swapped(it) for it in part])
    if isinstance(part, msgspec.Struct):
        return kind(*_swapped(astuple(part)))
    return part
