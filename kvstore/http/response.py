"""Responses that go out in one write, from bytes.

aiohttp's own `Response` builds a header dict, a date and a payload writer for each reply, which is
a quarter of a small request's cost. This overrides the three members that its server calls.
"""

from http import HTTPStatus

import orjson
from aiohttp import HttpVersion11, web

from kvstore.api.errors import KVError, Unavailable
from kvstore.api.operations import ValueType

JSON = b"Content-Type: application/json\r\n"
CONTENT_TYPES = {
    ValueType.TEXT: b"Content-Type: text/plain; charset=utf-8\r\n",
    ValueType.JSON: JSON,
    ValueType.BYTES: b"Content-Type: application/octet-stream\r\n",
}

# A stored value is someone's input: a browser must neither guess its type nor run it.
COMMON_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox",
}
_ALWAYS = "".join(f"{name}: {value}\r\n" for name, value in COMMON_HEADERS.items()).encode()
_STARTS = {
    status.value: b"HTTP/1.1 %d %s\r\n%s" % (status, status.phrase.encode(), _ALWAYS)
    for status in HTTPStatus
}


class Response(web.StreamResponse):
    keep_alive = True

    def __init__(self, status: int, headers: bytes, body: bytes) -> None:
        """`headers` are whole lines, and must hold no user's text."""
        self._parts = status, headers, body

    async def prepare(self, request: web.BaseRequest) -> None:
        status, headers, body = self._parts
        if not (request.keep_alive and self.keep_alive):
            self.keep_alive = False
            headers += b"Connection: close\r\n"
        elif request.version != HttpVersion11:
            headers += b"Connection: keep-alive\r\n"
        length = len(body)
        if request.method == "HEAD" or status == 304:
            body = b""
        protocol = request.protocol
        if (transport := protocol.transport) is None or transport.is_closing():
            raise ConnectionResetError
        transport.write(
            b"%s%sContent-Length: %d\r\n\r\n%s" % (_STARTS[status], headers, length, body)
        )
        if protocol.writing_paused:
            await request.writer.drain()

    async def write_eof(self, data: bytes = b"") -> None:
        pass


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, JSON, orjson.dumps(value))


def error_response(error: KVError, headers: bytes = b"") -> Response:
    if isinstance(error, Unavailable):
        headers += b"Retry-After: 1\r\n"
    return Response(error.status, JSON + headers, orjson.dumps(error.to_json()))
