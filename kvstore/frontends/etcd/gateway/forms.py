"""Read protobuf's JSON as etcd does: names have two spellings, and nulls count as absent.

protobuf's own `json_format` is several times slower, and passes over bad base64 in silence.
"""

import json
import re
from binascii import a2b_base64
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import orjson

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.frontends.etcd.errors import too_deep, too_many_operations
from kvstore.frontends.etcd.messages import Proto

_Reader = Callable[[Any, str], object]  # It takes a field's value and its name.

_MESSAGES_MAX = 1000  # In the body of a stream.
_PARTS_MAX = 25 * limits.OPERATIONS_MAX  # Brackets and commas: each makes the parser build a thing.
_DEPTH_MAX = 2 * limits.TXN_DEPTH_MAX + 1  # A transaction and its operation are a message each.
_EXACT_FLOAT_MAX = 1 << 53
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_SPACE = re.compile(r"[ \t\r\n]*")
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", "\r\n")  # The `base64` command wraps its lines.
_decode_next = json.JSONDecoder().raw_decode


def read(body: bytes, kind: Any) -> Proto:
    _check_size(body)
    try:
        form = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if body.strip():
            raise InvalidRequest(f"the body is not JSON: {error}") from None
        form = {}
    _fill(request := kind(), form, "the body", 0)
    return request


def read_stream(body: bytes, kind: Any) -> list[Proto]:
    """The messages of a body that has them one after another."""
    _check_size(body)
    requests: list[Proto] = []
    try:
        text, end = body.decode(), 0
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            if len(requests) == _MESSAGES_MAX:
                raise TooLarge(f"a body holds at most {_MESSAGES_MAX:,} requests")
            form, end = _decode_next(text, space.end())
            requests.append(kind())
            _fill(requests[-1], form, "a request", 0)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the body is not JSON: {error}") from None
    return requests


def _fill(message: Proto, form: object, name: str, depth: int) -> None:
    if type(form) is not dict:
        raise _wrong(name, "an object", form)
    if depth > _DEPTH_MAX:
        raise too_deep()
    fields = _fields_of(message.DESCRIPTOR)
    for spelling, value in form.items():
        if value is None or (field := fields.get(spelling)) is None:
            continue
        name, reader, is_repeated = field
        if is_repeated:
            _extend(getattr(message, name), value, name, reader, depth)
        elif reader:
            setattr(message, name, reader(value, name))
        else:
            (inner := getattr(message, name)).SetInParent()
            _fill(inner, value, name, depth + 1)


def _extend(items: Any, values: object, name: str, reader: _Reader | None, depth: int) -> None:
    if type(values) is not list:
        raise _wrong(name, "a list", values)
    if len(values) > limits.OPERATIONS_MAX:
        raise too_many_operations()
    for value in values:
        if reader:
            items.append(reader(value, name))
        else:
            _fill(items.add(), value, f"an item of {name}", depth + 1)


@cache
def _fields_of(descriptor: Any) -> dict[str, tuple[str, _Reader | None, bool]]:
    """By each spelling: the field's name, its reader unless it is a message, and if it repeats."""
    fields = {}
    for field in descriptor.fields:
        reader: _Reader | None = {
            field.TYPE_BYTES: _data,
            field.TYPE_INT64: _integer,
            field.TYPE_BOOL: _flag,
            field.TYPE_STRING: _text,
        }.get(field.type)
        if field.enum_type:
            reader = partial(_choice, [value.name for value in field.enum_type.values])
        fields[field.name] = fields[field.json_name] = field.name, reader, field.is_repeated
    return fields


def _data(value: Any, name: str) -> bytes:
    try:
        try:
            return a2b_base64(value, strict_mode=True)
        except ValueError:
            value = value.translate(_TO_STANDARD_BASE64)
            return a2b_base64(value + "=" * (-len(value) % 4), strict_mode=True)
    except (ValueError, TypeError):
        raise InvalidRequest(f"{name} must be base64") from None


def _integer(value: Any, name: str) -> int:
    is_whole_float = type(value) is float and value.is_integer() and abs(value) < _EXACT_FLOAT_MAX
    if is_whole_float or (type(value) is str and _INTEGER.fullmatch(value)):
        value = int(value)
    if type(value) is not int or not limits.INTEGER_MIN <= value <= limits.INTEGER_MAX:
        raise _wrong(name, "a 64-bit integer", value)
    return value


def _flag(value: object, name: str) -> bool:
    if type(value) is not bool:
        raise _wrong(name, "true or false", value)
    return value


def _text(value: object, name: str) -> str:
    if type(value) is not str:
        raise InvalidRequest(f"{name} must be a string")  # It may be a password, so is not shown.
    return value


def _choice(names: list[str], value: object, name: str) -> int:
    if type(value) is str and value in names:
        return names.index(value)
    if type(value) is not int or not 0 <= value < len(names):
        raise _wrong(name, f"one of {', '.join(names)}", value)
    return value


def _check_size(body: bytes) -> None:
    if len(body) > _PARTS_MAX and sum(map(body.count, (b"{", b"[", b","))) > _PARTS_MAX:
        raise too_many_operations()


def _wrong(name: str, wanted: str, value: object) -> InvalidRequest:
    shown = "a list or an object" if isinstance(value, list | dict) else quoted(json.dumps(value))
    return InvalidRequest(f"{name} must be {wanted}, not {shown}")
