"""Whether a stored value `equals` another: the same bytes, or the same JSON value.

`1.0` is `1`, and neither is `true`. The order of an object's members makes no difference, and of
two with one name the last counts. Two documents are equal if they have the same canonical form.

Parsing a large document in one call would hold the event loop. So it is cut, at commas, into
pieces. Within a piece, the brackets that have no partner open or close a large container, and
between those lie runs of whole members, which `json` parses. Each `yield` is a chance to pause, and
reports work as in `kvstore.state.steps`.
"""

import json
import re
from collections.abc import Generator, Iterator
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, InvalidOperation
from heapq import merge
from itertools import islice

import msgspec

from kvstore.api.operations import ValueType

_PIECE_BYTES = 16 << 10
_BYTES_PER_ROW = 16
_SORT_MAX = 4096  # Names that are sorted between pauses.
_INT_DIGITS_MAX = 18
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_MANY_DIGITS = re.compile(rb"[0-9]{%d}" % (_INT_DIGITS_MAX + 1))
_FLAT = rb'(?:[^"\[\]{}]++|"[^"]*+")'
# All up to the next bracket, passing over the containers that hold no other.
_TO_BRACKET = re.compile(rb"(?:%b|[\[{]%b*+[\]}])*+(?:([\[{])|([\]}])|\Z)" % (_FLAT, _FLAT))
_encode = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def equal(
    stored: bytes, stored_type: ValueType, value: bytes, value_type: ValueType
) -> Generator[int, None, bool]:
    if stored == value:
        return True
    if stored_type is not ValueType.JSON or value_type is ValueType.BYTES:
        return False
    if value_type is ValueType.TEXT:
        return stored.lstrip().startswith(b'"') and json.loads(stored.decode()) == value.decode()
    try:
        return (yield from _canonical(stored)) == (yield from _canonical(value))
    except InvalidOperation:  # An exponent of more than 18 digits.
        return False


class _Array:
    def __init__(self) -> None:
        self._runs: list[bytes] = []

    def add_run(self, run: bytes) -> None:
        if run:
            self._runs.append(_encode(_parse(b"[%b]" % run))[1:-1])

    def add_large(self, member: bytes) -> None:
        self._runs.append(member)

    def close(self) -> Generator[int, None, bytes]:
        yield 1
        return b"[%b]" % b",".join(self._runs)


class _Object:
    def __init__(self) -> None:
        self._members: dict[str, bytes] = {}
        self._name = ""  # Of the member whose large value comes next.

    def add_run(self, run: bytes) -> None:
        """It ends with a name if a large value comes next."""
        if ends_with_name := run.endswith(b":"):
            run += b"0"
        members = _parse(b"{%b}" % run)
        assert isinstance(members, dict)
        self._members.update(zip(members, map(_encode, members.values()), strict=True))
        if ends_with_name:
            before_name = _masked(run).rsplit(b'"', 2)[0]
            self._name = json.loads(run[len(before_name) : -2].decode())

    def add_large(self, member: bytes) -> None:
        self._members[self._name] = member

    def close(self) -> Generator[int, None, bytes]:
        members, names, runs = self._members, iter(self._members), []
        while run := sorted(islice(names, _SORT_MAX)):
            runs.append(run)
            yield len(run) // 8
        in_order, parts = merge(*map(_giving_up, runs)), []
        while run := list(islice(in_order, _SORT_MAX)):
            parts.append(b",".join([b"%b:%b" % (_encode(it), members.pop(it)) for it in run]))
            yield len(run) // 2
        return b"{%b}" % b",".join(parts)


def _canonical(text: bytes) -> Generator[int, None, bytes]:
    """The document with no spaces, with sorted names, and with one spelling for each scalar."""
    if len(text) <= _PIECE_BYTES:
        yield len(text) // _BYTES_PER_ROW
        return _encode(_parse(text))
    yield len(text) // 1024
    masked = _masked(text)
    yield len(text) // 1024
    containers: list[_Array | _Object] = [_Array()]  # Those that are open, around the document.
    start = 0
    while start < len(text):
        end = _next_comma(masked, start, start + _PIECE_BYTES)
        for stop in [*_unpaired_brackets(masked, start, end), end]:
            containers[-1].add_run(text[start:stop].strip(b" \t\r\n,"))
            yield 1 + (stop - start) // _BYTES_PER_ROW
            start, mark = stop + 1, text[stop : stop + 1]
            if mark in (b"[", b"{"):
                containers.append(_Array() if mark == b"[" else _Object())
            elif mark in (b"]", b"}"):
                closed = yield from containers.pop().close()
                containers[-1].add_large(closed)
                yield len(closed) // 2048
    return (yield from containers.pop().close())[1:-1]


def _masked(text: bytes) -> bytes:
    """Text of the same length, in which every quote begins or ends a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _next_comma(masked: bytes, start: int, least: int) -> int:
    """The first comma from `least` on that is in no string, or the end. `start` is in none."""
    while (comma := masked.find(b",", least)) >= 0:
        if masked.count(b'"', start, comma) % 2 == 0:
            return comma
        start = least = masked.index(b'"', comma) + 1
    return len(masked)


def _unpaired_brackets(masked: bytes, start: int, end: int) -> list[int]:
    closing: list[int] = []
    opening: list[int] = []
    for match in _TO_BRACKET.finditer(masked, start, end):
        if match.lastindex == 1:
            opening.append(match.end() - 1)
        elif match.lastindex and opening:
            opening.pop()
        elif match.lastindex:
            closing.append(match.end() - 1)
    return closing + opening


def _giving_up(names: list[str]) -> Iterator[str]:
    """In order, and letting go of each, so that they are not all freed at once."""
    names.reverse()
    while names:
        yield names.pop()


def _number(text: str) -> int | Decimal:
    number = Decimal(text).normalize(_EXACT)
    if 0 <= number.adjusted() < _INT_DIGITS_MAX and number == (whole := int(number)):
        return whole
    return number


_parse_short = json.JSONDecoder(parse_float=_number).decode
_parse_long = json.JSONDecoder(parse_float=_number, parse_int=_number).decode


def _parse(text: bytes) -> object:
    return (_parse_long if _MANY_DIGITS.search(text) else _parse_short)(text.decode())
