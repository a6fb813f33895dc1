"""Read the parts of a request: its query, body and conditional headers."""

import re
from base64 import b64encode
from typing import Annotated, Literal, TypeVar
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDictProxy

from kvstore.api import limits, values
from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.api.operations import KeyCondition, ValueType

T = TypeVar("T")

_KEY_PARAMETERS = ("key", "prefix", "start", "end", "lock")
_ETAG = re.compile(r'"([0-9]{1,18})"|([0-9]{1,18})')


class WriteOptions(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    timeout: Annotated[float, msgspec.Meta(gt=0, le=limits.WRITE_TIMEOUT_S_MAX)] = (
        limits.TIMEOUT_S_DEFAULT
    )


class ReadOptions(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    timeout: Annotated[float, msgspec.Meta(gt=0, le=limits.READ_TIMEOUT_S_MAX)] = (
        limits.TIMEOUT_S_DEFAULT
    )
    consistency: Literal["linearizable", "causal"] = "linearizable"


def query_of(request: web.BaseRequest) -> dict[str, str]:
    """The parameters. Keys may be any bytes, so they come under their `_base64` names."""
    query: dict[str, str] = {}
    if not (raw := request.rel_url.raw_query_string):
        return query
    for name, value in parse_qsl(raw, keep_blank_values=True, encoding="latin-1"):
        if name in _KEY_PARAMETERS:
            name, value = f"{name}_base64", b64encode(value.encode("latin-1")).decode()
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
    """Parse, and remove, the parameters that `form` has."""
    names = form.__struct_fields__  # type: ignore[attr-defined]
    return parse({name: query.pop(name) for name in names if name in query}, form)


def ready_body(request: web.BaseRequest, bytes_max: int) -> bytes | None:
    """The body, if it has all arrived. Most have, and so are spared a coroutine."""
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise InvalidRequest("Content-Encoding is not supported; send the body as it is")
    content = request.content
    if content.is_eof() and content.total_bytes <= bytes_max and not content.exception():
        return content.read_nowait()
    return None


async def read_body(request: web.BaseRequest, bytes_max: int) -> bytes:
    too_large = TooLarge(f"the body is over the limit of {bytes_max:,} bytes")
    if (request.content_length or 0) > bytes_max:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        while chunk := await request.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > bytes_max:
                raise too_large
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise InvalidRequest("the body was cut short or malformed") from None
    return b"".join(chunks)


async def json_body(request: web.BaseRequest) -> bytes:
    body = ready_body(request, limits.BODY_BYTES_MAX)
    return await read_body(request, limits.BODY_BYTES_MAX) if body is None else body


def type_of(value: bytes, content_type: str) -> ValueType:
    media_type = content_type and content_type.partition(";")[0].strip().lower()
    if media_type == "application/json":
        values.check_json(value)
        return ValueType.JSON
    if media_type == "application/octet-stream" or not values.is_utf8(value):
        return ValueType.BYTES
    return ValueType.TEXT


def conditions_of(headers: CIMultiDictProxy[str], key: bytes) -> tuple[KeyCondition, ...]:
    conditions: tuple[KeyCondition, ...] = ()
    if (tag := headers.get("If-Match")) is not None:
        if tag == "*":
            conditions = (KeyCondition(key, exists=True),)
        elif match := _ETAG.fullmatch(tag):
            conditions = (KeyCondition(key, revision=int(match[1] or match[2])),)
        else:
            raise InvalidRequest(f'If-Match takes one revision, such as "7", or *: {quoted(tag)}')
    if (tag := headers.get("If-None-Match")) is not None:
        if tag != "*":
            raise InvalidRequest("on a write, If-None-Match takes only *")
        conditions += (KeyCondition(key, exists=False),)
    return conditions


def has_preconditions(request: web.BaseRequest) -> bool:
    return "If-Match" in request.headers or "If-None-Match" in request.headers


def refuse_preconditions(request: web.BaseRequest) -> None:
    if has_preconditions(request):
        raise InvalidRequest('If-Match and If-None-Match are for single keys; use "if" in /v1/txn')


def idempotency_key_of(headers: CIMultiDictProxy[str]) -> bytes:
    if (text := headers.get("Idempotency-Key")) is None:
        return b""
    key = text.encode(errors="surrogateescape")
    if not 0 < len(key) <= limits.IDEMPOTENCY_KEY_BYTES_MAX:
        raise InvalidRequest(
            f"Idempotency-Key must be 1 to {limits.IDEMPOTENCY_KEY_BYTES_MAX} bytes"
        )
    return key
