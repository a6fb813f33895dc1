"""Replies, as bytes that go out in one write."""

import time
from http import HTTPStatus

from msgspec import Struct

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


def date_header() -> bytes:
    return time.strftime("Date: %a, %d %b %Y %H:%M:%S GMT\r\n", time.gmtime()).encode()


class Response(Struct, gc=False):
    status: int
    headers: bytes  # Whole lines. They must hold no user's text.
    body: bytes
    start: bytes = b""  # In place of the one in `STARTS`.
