"""Read one client's requests, answer them in order, and drop the client if it stalls."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, KVError, OutcomeUnknown, Overloaded
from kvstore.net.http1.connection import Connection
from kvstore.net.http1.request import Request, RequestParser
from kvstore.net.http1.response import STARTS, Response
from kvstore.net.memory_budget import SMALL_BYTES
from kvstore.net.server import Server
from kvstore.service.futures import pause


class HttpProtocol(Connection):
    def __init__(
        self,
        server: Server,
        handle: Callable[[Request], Awaitable[Response | None]],
        error_response: Callable[[KVError], Response],
    ) -> None:
        """In a node, `handle` is `Router.handle`. If it raises, the connection is dropped."""
        super().__init__(server)
        self._handle, self._error_response = handle, error_response
        self._parser = RequestParser(self)
        self._request: Request | None = None  # Being answered.
        self._has_answered = False
        self._reading = True
        self._buffer = server.small_buffer  # For the next read.
        self._held_bytes = 0  # Of requests, counted against the memory budget.
        self._unsent_bytes = 0  # At the last check.

    # What the server uses.

    def close_if_idle(self) -> None:
        if not (self._request or self._parser.requests or self._parser.partial):
            self.transport.close()

    def check(self, overloaded: bool) -> None:
        """Called each second, to end a stalled or idle connection. Overload shortens the limits."""
        self._quiet_s += 1
        stall_s = limits.OVERLOADED_STALL_S if overloaded else self._stall_s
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
        """Whether the next move is the server's, so that the client's silence is no stall."""
        has_whole_request = self._request is not None and self._request.body is not None
        return has_whole_request or self._streaming or not self._reading

    def resume_reading(self, buffer: memoryview) -> None:
        if self._parser.unparsed:  # Pipelined requests are waiting. `_serve` resumes after them.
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
        if self._held_bytes + size >= SMALL_BYTES and self.server.memory.requests_overflow:
            why = "too many large requests are in progress on this node"
            parser.stop(Overloaded(why, large=True))
        if not parser.stopped:
            was_partial = parser.partial
            parser.feed(buffer[:size])
            if parser.partial and not was_partial:
                self._quiet_s = 0  # Until now it was idle, not stalled.
            if parser.partial or size >= SMALL_BYTES:
                self._set_held_bytes(self._held_bytes + size)
        if len(parser.requests) > 1 and not parser.stopped:
            self._stop_reading()  # Requests are pipelined. Read on when the last of them is taken.
        elif size >= len(self._buffer) and (parser.partial or parser.stopped):
            self._stop_reading()  # This is a large upload, so it queues for the large buffer.
            self.server.read_later(self)
        self.notify()

    def eof_received(self) -> bool:
        """Stay open for as long as there are requests to answer."""
        parser, self.input_has_ended = self._parser, True
        self._end_if_abandoned()
        self._check_for_cut_request()
        self.notify()
        return bool(self._request or parser.requests)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self._parser.stop(InvalidRequest("the body was cut short", incomplete=True))
        self.server.on_lost(self)
        self.resume_writing()

    # Answering.

    async def _serve(self) -> None:
        requests, handle = self._parser.requests, self._handle
        while self.is_open:
            if self.blocked or not requests:
                if self.input_has_ended and not requests:
                    break
                await self.change
                continue
            self._request = request = requests.popleft()
            if not (self._reading or requests):  # Some of its own body may be still to come.
                self._parser.feed(memoryview(self._parser.unparsed))
                self._check_for_cut_request()
                self.resume_reading(self.server.small_buffer)
            try:
                if request.error and not request.method:  # Not even its head could be read.
                    response: Response | None = self._error_response(request.error)
                else:
                    response = await handle(request)
                self._finish(request, response)
            except Exception:
                self.abort()
                self._close()
                raise
            if not request.keep_alive:
                request.error = None  # Its traceback would make a reference cycle.
                break
            del request, response  # An idle connection must not keep their bytes.
            if requests:
                await pause()
        self._close()

    def _check_for_cut_request(self) -> None:
        if self.input_has_ended and self._parser.partial and not self._parser.unparsed:
            self._parser.stop(InvalidRequest("the request was cut short", incomplete=True))

    def _finish(self, request: Request, response: Response | None) -> None:
        if response is None:  # The handler has streamed its reply.
            self._streaming, self._stall_s = False, limits.STALL_S
            if self._chunked:
                self.write(b"0\r\n\r\n")
        elif self._streaming:
            self.abort()  # The handler failed after its stream had begun.
        else:
            self._respond(request, response)
        self._request, self._has_answered, self._quiet_s = None, True, 0
        if self._held_bytes:
            self._set_held_bytes(self._parser.held_bytes)

    def _respond(self, request: Request, response: Response) -> None:
        if len(response.body) >= SMALL_BYTES and self.server.memory.replies_overflow:
            why = "too many large replies are waiting for their clients on this node"
            refusal = Overloaded if request.method in (b"GET", b"HEAD") else OutcomeUnknown
            response = self._error_response(refusal(why, large=True))
        status, body = response.status, response.body
        self.server.metrics.count(request.route, request.method, status, request.began_s)
        head = b"%s%s%s%s\r\n" % (
            response.start or STARTS[status],
            response.headers,
            request.reply_headers(),
            b"" if status == 304 else b"Content-Length: %d\r\n" % len(body),
        )
        if request.method == b"HEAD":
            body = b""
        if len(body) < SMALL_BYTES and request.keep_alive and not self.input_has_ended:
            self.server.scheduler.replies.append((self.transport, head + body))
        else:  # It is counted against the memory budget, or the connection may close next.
            self.write(body, head)

    def _close(self) -> None:
        parser = self._parser
        may_send_more = parser.stopped or parser.partial or parser.requests
        parser.stop(InvalidRequest("the connection is closing"))
        parser.requests.clear()
        self._request = None
        self._set_held_bytes(0)
        if not self.is_open or self.transport.is_closing():
            return
        if may_send_more and not (self.server.closing or self.input_has_ended):
            # Closing with bytes unread would reset the connection, and could lose the reply.
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self.resume_reading(self.server.small_buffer)
        else:
            self.transport.close()

    def _set_held_bytes(self, size: int) -> None:
        if size // SMALL_BYTES != self._held_bytes // SMALL_BYTES:
            self._quiet_s = 0  # A trickle does not count as progress.
        self.server.memory.request_bytes += size - self._held_bytes
        self._held_bytes = size

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self.transport.pause_reading()
