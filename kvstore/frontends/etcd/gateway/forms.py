"""Read protobuf's JSON as etcd does: names have two spellings, and nulls count as absent."""

import json
import re
from binascii import a2b_base64
from collections.abc import Sequence
from typing import Any

import orjson

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.api.rest import outline

Form = dict[str, Any]

_MESSAGES_MAX = 1000  # In the body of a stream.
_PARTS_MAX = 25 * limits.OPERATIONS_MAX  # Brackets and commas: each makes the parser build a thing.
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_SPACE = re.compile(r"[ \t\r\n]*")
_NAMES = """
    cancel_request count_only create_request create_revision ignore_lease ignore_value keys_only
    max_create_revision max_mod_revision min_create_revision min_mod_revision mod_revision prev_kv
    progress_notify progress_request range_end request_delete_range request_put request_range
    request_txn sort_order sort_target start_revision watch_id
"""
_SNAKE = {re.sub("_(.)", lambda found: found[1].upper(), name): name for name in _NAMES.split()}
_decode_next = json.JSONDecoder().raw_decode
_all_snake = _SNAKE.keys().isdisjoint


def read(body: bytes) -> Form:
    _check_size(body)
    try:
        return form_of(orjson.loads(body), "the body")
    except orjson.JSONDecodeError as error:
        if body.strip():
            raise InvalidRequest(f"the body is not JSON: {error}") from None
        return {}


def read_stream(body: bytes) -> list[Form]:
    """The messages of a body that has them one after another."""
    _check_size(body)
    forms: list[Form] = []
    try:
        text, end = body.decode(), 0
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            if len(forms) == _MESSAGES_MAX:
                raise TooLarge(f"a body holds at most {_MESSAGES_MAX:,} requests")
            value, end = _decode_next(text, space.end())
            forms.append(form_of(value, "a request"))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the body is not JSON: {error}") from None
    return forms


def form_of(value: object, name: str) -> Form:
    if not isinstance(value, dict):
        raise _wrong(name, "an object", value)
    return value if _all_snake(value) else {_SNAKE.get(key) or key: value[key] for key in value}


def items(form: Form, name: str) -> list[Any]:
    if (value := form.get(name)) is None:
        return []
    if not isinstance(value, list):
        raise _wrong(name, "a list", value)
    return value


def data(form: Form, name: str) -> bytes:
    if (value := form.get(name)) is None:
        return b""
    try:
        if "\n" in value:  # As the `base64` command wraps it.
            value = value.replace("\n", "").replace("\r", "")
        return a2b_base64(value, strict_mode=True)
    except (ValueError, TypeError, AttributeError):
        raise InvalidRequest(f"{name} must be standard base64, with its padding") from None


def integer(form: Form, name: str) -> int:
    if (value := form.get(name)) is None:
        return 0
    if type(value) is str and _INTEGER.fullmatch(value):
        value = int(value)
    if type(value) is not int or not limits.INTEGER_MIN <= value <= limits.INTEGER_MAX:
        raise _wrong(name, "a 64-bit integer", value)
    return value


def flag(form: Form, name: str) -> bool:
    if (value := form.get(name)) is not None and type(value) is not bool:
        raise _wrong(name, "true or false", value)
    return value is True


def choice(value: object, name: str, names: Sequence[str]) -> int:
    if value is None:
        return 0
    if type(value) is str and value in names:
        return names.index(value)
    if type(value) is not int or not 0 <= value < len(names):
        raise _wrong(name, f"one of {', '.join(names)}", value)
    return value


def _check_size(body: bytes) -> None:
    if len(body) > _PARTS_MAX and sum(map(body.count, (b"{", b"[", b","))) > _PARTS_MAX:
        raise outline.too_many_parts()


def _wrong(name: str, wanted: str, value: object) -> InvalidRequest:
    shown = "a list or an object" if isinstance(value, list | dict) else quoted(json.dumps(value))
    return InvalidRequest(f"{name} must be {wanted}, not {shown}")
