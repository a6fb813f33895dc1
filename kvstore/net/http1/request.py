"""Cut a connection's bytes into requests. llhttp, through httptools, does the parsing."""

import re
from collections import deque
from contextlib import suppress
from itertools import pairwise
from math import inf
from time import monotonic
from typing import Any
from urllib.parse import quote_from_bytes

import httptools
from msgspec import Struct, field

from kvstore.api import limits
from kvstore.api.errors import (
    HeadTooLarge,
    InvalidRequest,
    KVError,
    TargetTooLong,
    TooLarge,
    UnknownMethod,
    quoted,
)
from kvstore.net.http1.connection import Connection
from kvstore.net.http1.response import STARTS

Headers = dict[bytes, bytes]  # Names are in lower case.

_SLICE_BYTES = 4096  # Parsed at once. A parsed request is many times the size of its bytes.
_SMALL_HEAD_BYTES = min(limits.TARGET_BYTES_MAX, limits.HEADER_BYTES_MAX) - _SLICE_BYTES

_PART_HEADERS = (b"content-range", b"range", b"x-update-range")
_PLAIN_CODINGS = {
    b"content-encoding": (b"identity", b""),
    b"content-transfer-encoding": (b"binary", b"8bit", b"7bit"),
    b"transfer-encoding": (b"chunked",),
}
_BODY_HEADERS = frozenset((*_PART_HEADERS, *_PLAIN_CODINGS))

# Tell proxies to pass each piece on as it comes. nginx reads the first, and HAProxy the second.
_UNBUFFERED = b"X-Accel-Buffering: no\r\nCache-Control: no-transform\r\n"
_REQUEST_LINE = re.compile(rb"\s*([\w-]+) \S+ HTTP/1\.")
_START_OF_TARGET = re.compile(rb"\s*(?:[A-Z-]* +)?")
_REST_OF_TARGET = re.compile(rb"[!-~\x80-\xff]*")
_ASCII = bytes(range(128))
# What may be a target with bytes beyond ASCII, and the space before it. The bytes may end early.
_RAW_TARGET = re.compile(rb" (?:/|\w+://)[!-~]*+[\x80-\xff]\S*+(?= +HTTP/1\.|.{0,8}\Z)")


class Request(Struct, eq=False):
    """A handler gets it as soon as its head has come. `path` and `query` are still escaped."""

    connection: Connection
    method: bytes
    path: bytes
    query: bytes
    headers: Headers
    keep_alive: bool = False
    is_http_10: bool = False
    began_s: float = field(default_factory=monotonic)
    body: bytes | None = None  # None until all of it has come.
    error: KVError | None = None  # Why the rest of the request will never come.
    route: str = ""  # Its path in the table of routes, once it is found there.
    caller: Any = None  # Who sent it. The handler sets this, and the server never reads it.

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    @property
    def length(self) -> int:
        """Of the body, if the head says."""
        return int(self.headers.get(b"content-length", b"").lstrip(b"0") or 0)

    async def read(self, bytes_max: int = limits.BODY_BYTES_MAX) -> bytes:
        headers = self.headers
        if not _BODY_HEADERS.isdisjoint(headers):
            _check_body_headers(headers)
        if self.body is None:
            if self.length > bytes_max:
                raise _too_large(bytes_max)
            if headers.get(b"expect", b"").lower() == b"100-continue" and not self.is_http_10:
                self.connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while self.body is None:
            if self.error:
                raise self.error
            await self.connection.change
        if len(self.body) > bytes_max:
            raise _too_large(bytes_max)
        return self.body

    def open_stream(self, headers: bytes, stall_s: float = inf) -> None:
        """Begin a reply of unknown length. The handler then calls `connection.send` for each
        piece, and returns None."""
        if self.is_http_10:
            self.keep_alive = False
        else:
            headers += b"Transfer-Encoding: chunked\r\n"
        self.connection.server.metrics.count(self.route, self.method, 200, self.began_s)
        head = b"%s%s%s%s\r\n" % (STARTS[200], _UNBUFFERED, headers, self.reply_headers())
        self.connection.start_stream(head, not self.is_http_10 and self.method != b"HEAD", stall_s)

    def reply_headers(self) -> bytes:
        """The `Date`, `KV-Echo` and `Connection` headers. This also settles `keep_alive`."""
        server = self.connection.server
        headers = server.date_header
        # The echo lets a client check that a reply is to the request that it has just sent.
        if (echo := self.headers.get(b"kv-echo")) and echo.isalnum():
            headers = b"%sKV-Echo: %s\r\n" % (headers, echo)
        # If the body has not come, the client may never send it. So we could not tell whether the
        # next bytes are that body or a new request.
        if self.keep_alive and self.body is not None and not server.closing:
            return headers + b"Connection: keep-alive\r\n" if self.is_http_10 else headers
        self.keep_alive = False
        return headers + b"Connection: close\r\n"


def _check_body_headers(headers: Headers) -> None:
    """Refuse a body that is partial or encoded, because it would be stored as it is."""
    for name in sorted(_BODY_HEADERS.intersection(headers)):
        header = f"{name.decode().title()}: {quoted(headers[name])}"
        if name in _PART_HEADERS:
            raise InvalidRequest(f"{header} is not supported; send the whole body in one request")
        if headers[name].lower() not in _PLAIN_CODINGS[name]:
            raise InvalidRequest(f"{header} is not supported; send the body as it is")


def _too_large(bytes_max: int) -> TooLarge:
    return TooLarge(f"the body is over the limit of {bytes_max:,} bytes")


class RequestParser:
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._llhttp = httptools.HttpRequestParser(self)
        self.requests: deque[Request] = deque()
        self.partial = False  # Some of a request has come, and not all.
        self.stopped = False
        self.unparsed = b""  # Pipelined bytes. They are fed again once `requests` is empty.
        self._target = b""
        self._fields: list[tuple[bytes, bytes]] = []
        self._request: Request | None = None  # Whose body is coming.
        self._body = bytearray()
        self._other_bytes = 0  # Fed since a head or body piece ended. llhttp may hold them all.

    @property
    def held_bytes(self) -> int:
        bodies = sum([len(request.body or b"") for request in self.requests])
        return bodies + len(self._body) + len(self.unparsed)

    def feed(self, data: memoryview) -> None:
        """Parse until two requests are waiting, and keep the rest in `unparsed`."""
        while data and len(self.requests) < 2 and not self.stopped:
            if len(data) <= _SLICE_BYTES and not self.partial:
                self.unparsed = b""
                return self._parse(data)
            size = self._request.length - len(self._body) if self._request else 0
            if size > 0:  # These bytes are all body.
                self._parse(data[:size])
            else:
                self._parse_in_pieces(data[: (size := _SLICE_BYTES)])
            data = data[size:]
        self.unparsed = bytes(data) if data and not self.stopped else b""

    def _parse_in_pieces(self, data: bytes | memoryview) -> None:
        """Cut before each target that may need escaping, so that its place is known if it does."""
        cuts = [match.start() + 1 for match in _RAW_TARGET.finditer(data)]
        for start, end in pairwise([0, *cuts, len(data)]):
            if not self.stopped:
                self._parse(data[start:end])

    def _parse(self, data: bytes | memoryview) -> None:
        was_partial, in_body = self.partial, self._request
        self._other_bytes = other_bytes = self._other_bytes + len(data)
        try:
            self._llhttp.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            # Only if no other request has a part in `data` is it known where this one's line is.
            line = data if not in_body and self._other_bytes == other_bytes else b""
            if isinstance(error, httptools.HttpParserInvalidURLError):
                if not (line or was_partial):
                    line = _from_refused_word(bytes(data))
                if self._escape_target(bytes(line)):
                    return
            self.stop(_refusal(error, line))
        if self._other_bytes > limits.HEAD_BYTES_MAX or len(self._fields) > limits.HEADERS_MAX:
            self.stop(_head_too_large(self._target))

    def stop(self, error: KVError) -> None:
        """Read no more. The request that is coming, or else the next, gets `error`."""
        if not self.stopped:
            if self._request is None:
                self._request = Request(self._connection, b"", b"", b"", {})
                self.requests.append(self._request)
            self._request.error = error.with_traceback(None)
            self.stopped, self.partial, self.unparsed = True, False, b""
            self._body.clear()
            # Break the reference cycles, because the garbage collector runs rarely.
            del self._llhttp, self._connection, self._request

    def on_message_begin(self) -> None:
        self.partial, self._target, self._fields = True, b"", []

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        parser, target, fields = self._llhttp, self._target, self._fields
        if self._other_bytes > _SMALL_HEAD_BYTES or len(fields) > limits.HEADERS_MAX:
            _check_head(target, fields)
        if parser.should_upgrade():
            return
        if len(headers := dict(fields)) < len(fields):
            headers = {name: b", ".join(v for n, v in fields if n == name) for name in headers}
        if target[0] not in b"/*":  # A whole URL, as is sent to a proxy.
            url = httptools.parse_url(target)
            target = b"%s?%s" % (url.path or b"/", url.query or b"")
            if b"host" in headers:  # The URL's own host counts in its place.
                headers[b"host"] = self._target.split(b"/")[2].partition(b"?")[0]
        path, _, query = target.partition(b"?")
        self._request = request = Request(
            self._connection,
            parser.get_method(),
            path,
            query,
            headers,
            parser.should_keep_alive(),
            parser.get_http_version() != "1.1",
        )
        if request.is_http_10 and b"transfer-encoding" in headers:
            request.keep_alive = False  # A proxy on the way may have framed it differently.
        self.requests.append(request)
        self._other_bytes = 0

    def on_body(self, piece: bytes) -> None:
        self._body += piece
        self._other_bytes = 0
        if len(self._body) > limits.BODY_BYTES_MAX:
            raise _too_large(limits.BODY_BYTES_MAX)

    def on_message_complete(self) -> None:
        if request := self._request:
            request.body = bytes(self._body) if self._body else b""
            self._body.clear()
            self._request, self.partial = None, False

    def _escape_target(self, data: bytes) -> bool:
        """llhttp refuses bytes beyond ASCII in a target, which curl sends as they were typed.

        So start it afresh at that point, with them percent-encoded. Returns False if it has none.
        """
        method, earlier = self._llhttp.get_method(), self._target
        start = 0 if earlier else _end_of(_START_OF_TARGET, data, 0)
        end = _end_of(_REST_OF_TARGET, data, start)
        if data[start:end].isascii():
            return False
        self._llhttp = httptools.HttpRequestParser(self)
        self._llhttp.feed_data(method + (b" /" if earlier else b" "))
        self._target, self._other_bytes = earlier, len(earlier)
        self._parse_in_pieces(quote_from_bytes(data[start:end], _ASCII).encode() + data[end:])
        return True

    def _decline_upgrade(self, rest: bytes | memoryview) -> None:
        """llhttp skips the body of a request with `Upgrade`, so parse it again without that."""
        method, version = self._llhttp.get_method(), self._llhttp.get_http_version().encode()
        if method == b"CONNECT":
            return self.stop(InvalidRequest("this is not a proxy"))
        lines = [b"%s: %s\r\n" % field for field in self._fields if field[0] != b"upgrade"]
        self._llhttp = httptools.HttpRequestParser(self)
        self._other_bytes = 0
        self._llhttp.feed_data(b"%s %s HTTP/%s\r\n" % (method, self._target, version))
        self._parse_in_pieces(b"%s\r\n%s" % (b"".join(lines), rest))


def _from_refused_word(data: bytes) -> bytes:
    """httptools does not say where it failed, so parse these requests again, a word at a time."""
    parser, start = httptools.HttpRequestParser(None), 0
    with suppress(httptools.HttpParserError):
        for word in data.split(b" "):
            parser.feed_data(word + b" ")
            start += len(word) + 1
    return data[start:]


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    return match.end() if (match := pattern.match(data, start)) else start


def _refusal(error: Exception, data: bytes | memoryview) -> KVError:
    if isinstance(error.__context__, KVError):
        return error.__context__
    if isinstance(error, httptools.HttpParserInvalidMethodError) and (
        line := _REQUEST_LINE.match(data)
    ):
        return UnknownMethod(f"this server does not know the method {quoted(line[1])}")
    reason = error.__context__ or error
    return InvalidRequest(f"this is not well-formed HTTP/1.1: {str(reason)[:100]}")


def _check_head(target: bytes, fields: list[tuple[bytes, bytes]]) -> None:
    if (
        len(target) > limits.TARGET_BYTES_MAX
        or len(fields) > limits.HEADERS_MAX
        or any(len(name) + len(value) > limits.HEADER_BYTES_MAX for name, value in fields)
    ):
        raise _head_too_large(target)


def _head_too_large(target: bytes) -> TooLarge:
    kind = TargetTooLong if len(target) > limits.TARGET_BYTES_MAX else HeadTooLarge
    return kind(
        f"a request may have {limits.HEADERS_MAX} headers and {limits.HEAD_BYTES_MAX:,} bytes of "
        f"them; its path may have {limits.TARGET_BYTES_MAX:,}, and each header "
        f"{limits.HEADER_BYTES_MAX:,}"
    )
