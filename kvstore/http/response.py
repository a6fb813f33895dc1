"""Replies, as bytes that go out in one write."""

from http import HTTPStatus

import orjson
from msgspec import Struct

from kvstore.api.errors import KVError, Unavailable
from kvstore.api.operations import ValueType

JSON = b"Content-Type: application/json\r\n"
CONTENT_TYPES = {
    ValueType.TEXT: b"Content-Type: text/plain; charset=utf-8\r\n",
    ValueType.JSON: JSON,
    ValueType.BYTES: b"Content-Type: application/octet-stream\r\n",
}

# A stored value is someone's input: a browser must neither guess its type nor run it.
_ALWAYS = (
    b"Cache-Control: no-store\r\n"
    b"X-Content-Type-Options: nosniff\r\n"
    b"Content-Security-Policy: sandbox\r\n"
)
STARTS = {
    status.value: b"HTTP/1.1 %d %s\r\n%s" % (status, status.phrase.encode(), _ALWAYS)
    for status in HTTPStatus
}


class Response(Struct, gc=False):
    status: int
    headers: bytes  # Whole lines. They must hold no user's text.
    body: bytes


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, JSON, orjson.dumps(value))


def error_response(error: KVError, headers: bytes = b"") -> Response:
    if isinstance(error, Unavailable):
        headers += b"Retry-After: 1\r\n"
    return Response(error.status, JSON + headers, orjson.dumps(error.to_json()))
