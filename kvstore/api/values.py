"""Values are opaque bytes with a type. These are the few things the store understands of them."""

import re
from array import array
from base64 import b64encode
from itertools import accumulate
from typing import Any

import msgspec

from kvstore.api.errors import InvalidRequest, TooLarge
from kvstore.api.limits import INTEGER_MAX, INTEGER_MIN, JSON_DEPTH_MAX, VALUE_BYTES_MAX

TYPE_NAMES = ("text", "json", "bytes")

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
    brackets = value.count(b"[") + value.count(b"{")
    if brackets > JSON_DEPTH_MAX and _depth(value) > JSON_DEPTH_MAX:
        raise TooLarge(f"the JSON value is nested more than {JSON_DEPTH_MAX} deep")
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


def _depth(text: bytes) -> int:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_DEPTH_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)), default=0)
