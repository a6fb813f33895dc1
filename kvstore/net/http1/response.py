"""Replies, as bytes that go out in one write."""

from http import HTTPStatus

from msgspec import Struct

from kvstore.api.errors import KVError, Unauthenticated, Unavailable
from kvstore.api.operations import ValueType
from kvstore.api.rest import replies

JSON = b"Content-Type: application/json\r\n"
CONTENT_TYPES = {
    ValueType.TEXT: b"Content-Type: text/plain; charset=utf-8\r\n",
    ValueType.JSON: JSON,
    ValueType.BYTES: b"Content-Type: application/octet-stream\r\n",
}

# The dashboard runs its own files and nothing else. No string can become markup or script.
_PAGE_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types 'none'"
)


def _start(status: HTTPStatus, policy: bytes) -> bytes:
    return (
        b"HTTP/1.1 %d %s\r\n"
        b"Cache-Control: no-store\r\n"
        b"X-Content-Type-Options: nosniff\r\n"
        b"Content-Security-Policy: %s\r\n"
    ) % (status, status.phrase.encode(), policy)


# A stored value is someone's input: a browser must neither guess its type nor run it.
STARTS = {status.value: _start(status, b"sandbox") for status in HTTPStatus}
PAGE_START = _start(HTTPStatus.OK, _PAGE_POLICY)


class Response(Struct, gc=False):
    status: int
    headers: bytes  # Whole lines. They must hold no user's text.
    body: bytes
    start: bytes = b""  # In place of the one in `STARTS`.


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, JSON, replies.encode(value))


def error_response(error: KVError, headers: bytes = b"") -> Response:
    if isinstance(error, Unavailable):
        headers += b"Retry-After: 1\r\n"
    elif isinstance(error, Unauthenticated):
        headers += b"WWW-Authenticate: Bearer\r\n"
    return Response(error.status, JSON + headers, replies.encode(replies.Error.of(error)))
