"""Tuples as keys. docs/guides/applications.md gives the encoding for other languages.

Invariants: a tuple has one key, and no two tuples share one. A part never holds a `/`, nor anything
that a URL or a shell would have to quote. Integers, times, dates, UUIDs and bytes keep their order.
Not provided: the order of text is that of its escaped form.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from enum import Enum
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.api.limits import KEY_BYTES_MAX

Part = str | int | datetime | date | UUID | bytes | Enum | None
Parts = tuple[Part, ...]

_UNSAFE = rb"[^A-Za-z0-9_.@-]"
_ODD_TEXTS = {"": ",", ".": "~2E", "..": "~2E~2E"}  # A URL's path would lose these.
_CONSTANTS = {None: ":null", False: ":false", True: ":true"}
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_NEGATE = str.maketrans(f"{_LETTERS}0123456789", f"{_LETTERS.upper()[::-1]}9876543210")
_UNDO_NEGATE = {negated: plain for plain, negated in _NEGATE.items()}


def pack_key(parts: Parts) -> str:
    """The key that a tuple stands for: `("orders", 42)` is `orders/i:b42`."""
    if not isinstance(parts, tuple):
        raise InvalidRequest(f"expected a tuple, not {parts!a:.80}")
    return "/".join(map(_pack, parts))


def pack_prefix(parts: Parts) -> str:
    """What the key of every longer tuple that begins with these parts begins with."""
    return f"{pack_key(parts)}/" if parts else ""


def unpack_key(key: str) -> tuple[Any, ...]:
    """The tuple that a key stands for. Its times are in UTC.

    Raises `InvalidRequest` if no tuple has this key.
    """
    if isinstance(key, str):
        with suppress(ValueError, LookupError):
            parts = tuple(map(_unpack, key.split("/"))) if key else ()
            if pack_key(parts) == key:  # So `_unpack` need not refuse other spellings.
                return parts
    raise InvalidRequest(f"{quoted(key)} is not the key of a tuple")


def _pack(part: Part) -> str:
    if isinstance(part, Enum):
        return _pack(part.value)
    if isinstance(part, str):
        return _pack_text(part)
    if part is None or isinstance(part, bool):
        return _CONSTANTS[part]
    if isinstance(part, int):
        if part.bit_length() > 3 * KEY_BYTES_MAX:  # Python refuses to print a much longer one.
            raise TooLarge(f"an integer in a key is at most {3 * KEY_BYTES_MAX:,} bits")
        return f"i:{_pack_natural(part) if part >= 0 else _pack_natural(-part).translate(_NEGATE)}"
    if isinstance(part, datetime):
        return f"t:{_in_utc(part).isoformat(timespec='microseconds')}Z"
    if isinstance(part, date):
        return f"d:{part.isoformat()}"
    if isinstance(part, UUID):
        return f"u:{part}"
    if isinstance(part, bytes):
        return f"b:{part.hex()}"
    raise InvalidRequest(
        "a part of a key is a str, int, bool, None, datetime, date, UUID, bytes or Enum, "
        f"not {part!a:.80}"
    )


def _pack_text(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    try:
        escaped = re.sub(_UNSAFE, lambda match: b"~%02X" % match[0][0], text.encode())
    except UnicodeError:
        raise InvalidRequest(f"a part of a key is not Unicode text: {text!a:.80}") from None
    return _ODD_TEXTS.get(text) or escaped.decode()


def _pack_natural(number: int) -> str:
    """The count of digits comes first, so that a longer number sorts later."""
    count = len(digits := f"{number:d}")
    if count < len(_LETTERS):
        return _LETTERS[count - 1] + digits
    return f"z{_pack_natural(count)}{digits}"


def _in_utc(time: datetime) -> datetime:
    if time.utcoffset() is None:
        raise InvalidRequest(f"a time in a key needs a time zone, and {time} has none")
    try:
        return time.astimezone(UTC).replace(tzinfo=None)
    except OverflowError:
        raise InvalidRequest(f"in UTC, {time} is outside the years 1 to 9999") from None


def _unpack(part: str) -> Part:
    tag, colon, rest = part.partition(":")
    if colon:
        return _UNPACKERS[tag](rest)
    return "" if part == _ODD_TEXTS[""] else unquote(part.replace("~", "%"), errors="strict")


def _unpack_integer(text: str) -> int:
    if text[0].isupper():
        return -_unpack_natural(text.translate(_UNDO_NEGATE))
    return _unpack_natural(text)


def _unpack_natural(text: str) -> int:
    return int(text[3 + _LETTERS.index(text[1]) :] if text[0] == "z" else text[1:])


_UNPACKERS: dict[str, Callable[[str], Part]] = {
    "": {text[1:]: constant for constant, text in _CONSTANTS.items()}.__getitem__,
    "i": _unpack_integer,
    "t": lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC),
    "d": date.fromisoformat,
    "u": UUID,
    "b": bytes.fromhex,
}
