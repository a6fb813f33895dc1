"""Read the parts of a request: its query, value type and idempotency key."""

from binascii import b2a_base64
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec

from kvstore.api import limits, values
from kvstore.api.errors import InvalidRequest, Unavailable, quoted
from kvstore.api.operations import ValueType
from kvstore.api.rest import large_bodies, requests
from kvstore.net.http1.request import Request
from kvstore.service.futures import in_slices, pause

T = TypeVar("T")

_KEY_PARAMETERS = ("key", "prefix", "start", "end", "lock", "delimiter", "search")
_PERCENT = ord("%")
_TEXT, JSON_VALUE, _BYTES = ValueType  # Looking up a member of an enum is slow.


class NoOptions(msgspec.Struct, forbid_unknown_fields=True):
    pass


class WriteOptions(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    timeout: Annotated[float, msgspec.Meta(gt=0, le=limits.WRITE_TIMEOUT_S_MAX)] = (
        limits.TIMEOUT_S_DEFAULT
    )


class ReadOptions(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    timeout: Annotated[float, msgspec.Meta(gt=0, le=limits.READ_TIMEOUT_S_MAX)] = (
        limits.TIMEOUT_S_DEFAULT
    )
    consistency: Literal["linearizable", "causal"] = "linearizable"


def query_of(request: Request) -> dict[str, str]:
    """The parameters. Keys may be any bytes, so they come under their `_base64` names."""
    return _split(request.query) if request.query else {}


@lru_cache(maxsize=256)
def _options_of(raw: bytes, form: type[Any]) -> Any:
    return parse(_split(raw), form)


# Parse a query into a frozen form. Clients send the same few queries over and over.
options_of: Callable[[bytes, type[T]], T] = _options_of  # type: ignore[assignment]


def _split(raw: bytes) -> dict[str, str]:
    query: dict[str, str] = {}
    for pair in filter(None, raw.replace(b"+", b" ").split(b"&")):
        label, _, data = pair.partition(b"=")
        if _PERCENT in pair:
            label, data = unquote_to_bytes(label), unquote_to_bytes(data)
        name, value = label.decode("latin-1"), data.decode("latin-1")
        if name in _KEY_PARAMETERS:
            name, value = f"{name}_base64", b2a_base64(data, newline=False).decode()
        elif name == "op":  # The forms are shared with JSON, where this is their tag.
            raise InvalidRequest("in the query: unknown parameter `op`")
        elif value.lower() == "null":  # msgspec would take it as not given.
            raise InvalidRequest(f"the parameter {quoted(name)} is null; leave it out instead")
        if name in query:
            raise InvalidRequest(
                f"the parameter {quoted(name.removesuffix('_base64'))} is repeated"
            )
        query[name] = value
    return query


def parse(query: dict[str, str], form: type[T]) -> T:
    try:
        return msgspec.convert(query, form, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error)[:300].replace("Object contains unknown field", "unknown parameter")
        reason = reason.replace("Object missing required field", "missing parameter")
        raise InvalidRequest(f"in the query: {reason.replace('_base64', '')}") from None


def take(query: dict[str, str], form: type[T]) -> T:
    """Parse, and remove, the parameters that a frozen form has."""
    names = form.__struct_fields__  # type: ignore[attr-defined]
    if query.keys().isdisjoint(names):
        return options_of(b"", form)
    return parse({name: query.pop(name) for name in names if name in query}, form)


async def decode(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    """For a form that holds operations."""
    if len(body) < large_bodies.BYTES_MIN:
        return requests.decode(decoder, body)
    form = await in_slices(large_bodies.decode(decoder, body))
    await pause()
    return form


def type_of(value: bytes, content_type: bytes | None) -> ValueType:
    """If that is JSON, the value has still to pass `exchange.check_json`."""
    media_type = content_type and content_type.partition(b";")[0].strip().lower()
    if media_type == b"application/json":
        return JSON_VALUE
    is_text = media_type != b"application/octet-stream" and (
        value.isascii() or values.is_utf8(value)
    )
    return _TEXT if is_text else _BYTES


def idempotency_key_of(request: Request) -> bytes:
    if (key := request.headers.get(b"idempotency-key")) is None:
        return b""
    if not 0 < len(key) <= limits.IDEMPOTENCY_KEY_BYTES_MAX:
        raise InvalidRequest(
            f"Idempotency-Key must be 1 to {limits.IDEMPOTENCY_KEY_BYTES_MAX} bytes"
        )
    connection = request.connection
    if connection.server.suspend_detector.may_be_stale(connection.accepted_ms):
        request.keep_alive = False
        raise Unavailable("this node was suspended, and the request may be old; send it again")
    return key
