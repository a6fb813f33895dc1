"""One client's connection: answer its requests in order, and let it hold nothing for long."""

import asyncio
from math import inf
from typing import TYPE_CHECKING, cast

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, OutcomeUnknown, Overloaded
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request, RequestParser
from kvstore.net.http1.response import STARTS, Response, error_response
from kvstore.service.futures import Future, pause

if TYPE_CHECKING:
    from kvstore.net.http1.server import Server

_SMALL_BYTES = 16 * 1024  # A request or reply below this is never refused for its size.


class Connection(asyncio.BufferedProtocol):
    def __init__(self, server: "Server") -> None:
        self.server = server
        self.accepted_ms = now_ms()
        self._parser = RequestParser(self)
        self._request: Request | None = None  # Being answered.
        self._change: Future[None] | None = None
        self.is_open = True
        self.blocked = False  # The client has yet to take some of what was written.
        self._streaming = False
        self._stall_s: float = limits.STALL_S
        self._has_answered = False
        self._reading = True
        self._buffer = server.small_buffer
        self._held_bytes = 0
        self._unsent: bytes | None = None
        self._unsent_bytes = 0  # At the last check.
        self._quiet_s = 0

    # What handlers use.

    def change(self) -> Future[None]:
        """Wait for bytes, for room to write, for the connection's end, or for `poke`."""
        self._change = Future()
        return self._change

    def is_closed(self) -> bool:
        return not self.is_open

    def notify(self) -> None:
        if change := self._change:
            self._change = None
            change.set_result(None)

    def write(self, data: bytes, before: bytes = b"", after: bytes = b"") -> None:
        if not self.is_open or self.transport.is_closing():
            return
        if len(data) < _SMALL_BYTES:
            self.transport.write(before + data + after)
            return
        self.transport.writelines((before, data, after))  # Watchers share `data`: no copy.
        if self.blocked and self._unsent is None:
            self._unsent = data
            self.server.memory.hold_reply(data)

    def open_stream(self, headers: bytes, stall_s: float = inf) -> None:
        """Begin a reply of unknown length. Its handler then calls `send`, and returns None."""
        request = self._request
        assert request
        if request.is_http_10:
            request.keep_alive = False
        else:
            headers += b"Transfer-Encoding: chunked\r\n"
        self._streaming, self._stall_s = True, stall_s
        self.server.metrics.count(request, 200)
        self.write(
            b"%s%s%s\r\n"
            % (STARTS[200], headers + _echo(request), self._connection_header(request))
        )

    def send(self, data: bytes) -> bool:
        """Send one chunk of a stream. Returns whether there is room for more."""
        assert self._request
        if self._request.is_http_10:
            self.write(data)
        elif data:
            self.write(data, b"%x\r\n" % len(data), b"\r\n")
        if self._unsent is data and self.server.memory.replies_overflow:
            self.abort()
        return self.is_open and not self.blocked

    def abort(self) -> None:
        self.is_open = False
        self.transport.abort()

    # What the server uses.

    def close_if_idle(self) -> None:
        if not (self._request or self._parser.requests or self._parser.partial):
            self.transport.close()

    def check(self, overloaded: bool) -> None:
        """Called each second. While others are being refused, there is less patience."""
        self._quiet_s += 1
        stall_s = limits.CROWDED_STALL_S if overloaded else self._stall_s
        if self.blocked:
            if (unsent := self.transport.get_write_buffer_size()) != self._unsent_bytes:
                self._unsent_bytes, self._quiet_s = unsent, 0
            elif self._quiet_s > stall_s:
                self.abort()
        elif self._is_waiting_for_us:
            self._quiet_s = 0
        elif self._quiet_s > stall_s:
            if self._parser.partial:
                why = f"the request stalled for {stall_s} s"
                self._parser.stop(InvalidRequest(why, incomplete=True))
                self._quiet_s = 0
                self.notify()
            elif self._parser.stopped:
                self.abort()
            elif overloaded or not self._has_answered or self._quiet_s > limits.IDLE_S:
                self.close_if_idle()

    @property
    def _is_waiting_for_us(self) -> bool:
        asked = self._request is not None and self._request.body is not None
        return asked or self._streaming or not self._reading

    def resume_reading(self, buffer: memoryview) -> None:
        if self._parser.unparsed:
            return
        self._buffer = buffer
        if self.is_open and not self._reading and not self.transport.is_closing():
            self._reading = True
            self.transport.resume_reading()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(high=1, low=0)
        if not self.server.admit(self):
            self._parser.stop(Overloaded("this node has too many connections"))
        self.server.scheduler.run(self._serve())

    def get_buffer(self, size_hint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, size: int) -> None:
        parser, buffer, self._buffer = self._parser, self._buffer, self.server.small_buffer
        if self._held_bytes + size >= _SMALL_BYTES and self.server.memory.requests_overflow:
            why = "too many large requests are in progress on this node"
            parser.stop(Overloaded(why, large=True))
        if not parser.stopped:
            was_partial = parser.partial
            parser.feed(buffer[:size])
            if parser.partial and not was_partial:
                self._quiet_s = 0  # Until now it was idle, not stalled.
            if parser.partial or size >= _SMALL_BYTES:
                self._set_held_bytes(self._held_bytes + size)
        if len(parser.requests) > 1 and not parser.stopped:
            self._stop_reading()  # Until the last of those is taken.
        elif size >= len(self._buffer) and (parser.partial or parser.stopped):
            self._stop_reading()
            self.server.read_later(self)
        self.notify()

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked, self._quiet_s = False, 0
        if self._unsent is not None:
            self.server.memory.free_reply(self._unsent)
            self._unsent = None
        self.notify()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self._parser.stop(InvalidRequest("the body was cut short", incomplete=True))
        self.server.on_lost(self)
        self.resume_writing()

    # Answering.

    async def _serve(self) -> None:
        requests, handle = self._parser.requests, self.server.handle
        while self.is_open:
            if self.blocked or not requests:
                await self.change()
                continue
            self._request = request = requests.popleft()
            if not (self._reading or requests):  # Some of its own body may be still to come.
                self._parser.feed(memoryview(self._parser.unparsed))
                self.resume_reading(self.server.small_buffer)
            try:
                if request.error and not request.method:
                    response: Response | None = error_response(request.error)
                else:
                    response = await handle(request)
                self._finish(request, response)
            except Exception:
                self.abort()
                self._close()
                raise
            if not request.keep_alive:
                request.error = None  # Once raised, it refers back to the request.
                break
            del request, response  # An idle connection must not keep their bytes.
            if requests:
                await pause()
        self._close()

    def _finish(self, request: Request, response: Response | None) -> None:
        if response is None:
            self._streaming, self._stall_s = False, limits.STALL_S
            if not request.is_http_10 and request.method != b"HEAD":
                self.write(b"0\r\n\r\n")
        elif self._streaming:
            self.abort()  # It failed part of the way.
        else:
            self._respond(request, response)
        self._request, self._has_answered, self._quiet_s = None, True, 0
        if self._held_bytes:
            self._set_held_bytes(self._parser.held_bytes)

    def _respond(self, request: Request, response: Response) -> None:
        if len(response.body) >= _SMALL_BYTES and self.server.memory.replies_overflow:
            why = "too many large replies are waiting for their clients on this node"
            refusal = Overloaded if request.method in (b"GET", b"HEAD") else OutcomeUnknown
            response = error_response(refusal(why, large=True))
        status, body = response.status, response.body
        self.server.metrics.count(request, status)
        head = b"%s%s%s%s\r\n" % (
            response.start or STARTS[status],
            response.headers + _echo(request),
            self._connection_header(request),
            b"" if status == 304 else b"Content-Length: %d\r\n" % len(body),
        )
        self.write(b"" if request.method == b"HEAD" else body, head)

    def _connection_header(self, request: Request) -> bytes:
        """Settles whether the connection lives on, and returns the header that says so."""
        # A body that was not wanted may never be sent, and we cannot tell it from a next request.
        if request.keep_alive and request.body is not None and not self.server.closing:
            return b"Connection: keep-alive\r\n" if request.is_http_10 else b""
        request.keep_alive = False
        return b"Connection: close\r\n"

    def _close(self) -> None:
        parser = self._parser
        may_send_more = parser.stopped or parser.partial or parser.requests
        parser.stop(InvalidRequest("the connection is closing"))
        parser.requests.clear()
        self._request = None
        self._set_held_bytes(0)
        if not self.is_open or self.transport.is_closing():
            return
        if may_send_more and not self.server.closing:
            # Closing with bytes unread would reset the connection, and could lose the reply.
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self.resume_reading(self.server.small_buffer)
        else:
            self.transport.close()

    def _set_held_bytes(self, size: int) -> None:
        if size // _SMALL_BYTES != self._held_bytes // _SMALL_BYTES:
            self._quiet_s = 0  # A trickle does not count as progress.
        self.server.memory.request_bytes += size - self._held_bytes
        self._held_bytes = size

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self.transport.pause_reading()


def _echo(request: Request) -> bytes:
    """Lets a client check that a reply is to the request that it has just sent."""
    echo = request.headers.get(b"kv-echo")
    return b"KV-Echo: %s\r\n" % echo if echo and echo.isalnum() else b""
