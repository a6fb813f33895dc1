"""Values are opaque bytes with a type. These are the few things the store understands of them."""

import re
from array import array
from base64 import b64encode
from collections.abc import Generator
from itertools import accumulate
from typing import Any

import msgspec

from kvstore.api.errors import InvalidRequest, TooLarge
from kvstore.api.limits import INTEGER_MAX, INTEGER_MIN, JSON_DEPTH_MAX, VALUE_BYTES_MAX

TYPE_NAMES = ("text", "json", "bytes")

_PIECE_BYTES = 64 << 10
_INTEGER = re.compile(rb"\s*([+-]?[0-9]{1,19})\s*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


def is_utf8(data: bytes) -> bool:
    try:
        data.isascii() or data.decode()
    except UnicodeDecodeError:
        return False
    return True


def check_size(value: bytes) -> bytes:
    if len(value) > VALUE_BYTES_MAX:
        raise TooLarge(f"the value is {len(value):,} bytes; the limit is {VALUE_BYTES_MAX:,}")
    return value


def check_json(value: bytes) -> bytes:
    """Check, without building it, that a value is JSON that every node can parse."""
    if _may_be_deep(value):
        for _ in _check_depth(value):
            pass
    return _check_text(value)


def check_json_with_pauses(value: bytes) -> Generator[int, None, None]:
    """Each `yield` reports work, as in `kvstore.state.steps`."""
    if _may_be_deep(value):
        yield from _check_depth(value)
    _check_text(value)
    yield len(value) // 512


def _check_text(value: bytes) -> bytes:
    if not is_utf8(value):
        raise InvalidRequest("the JSON value is not UTF-8")
    try:
        _check_syntax(value)
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"the value is not JSON: {why_not_json(value, error)}") from None
    return value


def why_not_json(text: bytes, error: Exception) -> str:
    if text.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "it starts with a byte order mark; save it as UTF-8 without one"
    return str(error) if text.strip() else "it is empty"


def to_integer(value: bytes) -> int | None:
    if len(value) < 19 and value.isdigit():
        return int(value)
    match = _INTEGER.fullmatch(value)
    return number if match and INTEGER_MIN <= (number := int(match[1])) <= INTEGER_MAX else None


def text_or_base64(name: str, data: bytes) -> dict[str, Any]:
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": b64encode(data).decode()}


def _may_be_deep(text: bytes) -> bool:
    """`replace` finds a byte about three times as fast as `count`, and can stop early."""
    enough = JSON_DEPTH_MAX + 1
    return len(text) - len(text.replace(b"[", b"", enough).replace(b"{", b"", enough)) >= enough


def _check_depth(text: bytes) -> Generator[int, None, None]:
    for escape in (b"\\\\", b'\\"'):
        yield len(text) // 2048
        text = text.replace(escape, b"")
    depth = quotes = 0  # Before the piece.
    for start in range(0, len(text), _PIECE_BYTES):
        piece = text[start : start + _PIECE_BYTES]
        parts = piece.translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        steps = b"".join(parts[quotes % 2 :: 2])  # Those outside strings.
        if max(accumulate(array("b", steps), initial=depth)) > JSON_DEPTH_MAX:
            raise TooLarge(f"the JSON value is nested more than {JSON_DEPTH_MAX} deep")
        depth += 2 * steps.count(1) - len(steps)
        quotes += len(parts) - 1
        yield len(piece) // 128
