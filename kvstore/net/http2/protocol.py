"""Read one client's HTTP/2 frames, run a handler for each call, and drop the client if it stalls.

A client that sends faster than the node answers, or than it reads the answers, is not read for a
while. So a flood of pings or requests costs bounded memory, and nobody is dropped for pinging.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import cast

from kvstore.api import limits
from kvstore.api.errors import quoted
from kvstore.net import tcp
from kvstore.net.http2.call import Call
from kvstore.net.http2.connection import Connection
from kvstore.net.http2.grpc import Code, GrpcError
from kvstore.net.http2.session import Fields
from kvstore.net.server import Server

log = logging.getLogger("kvstore")

# It returns the call's last message, if there is one more, or raises `GrpcError`.
Handler = Callable[[Call], Awaitable[bytes | None]]

_WRITE_BYTES_MAX = 256 * 1024  # In one turn. A new reply waits behind no more than this.
# What is read from one connection between two writes, and from all of them in one turn. Each event
# counts as one, and so does each `_WORK_BYTES`.
_WORK_MAX, _TURN_WORK_MAX, _WORK_BYTES = 1024, 8192, 512
_STREAMS_PER_RESET = 20  # Changing the windows of this many costs about as much as one reset.
_LINGER_S = 0.5  # For the client to close its side first.


class Http2Protocol(Connection):
    def __init__(self, server: Server, handle: Handler) -> None:
        super().__init__(server)
        self._handle = handle
        self._calls: dict[int, Call] = {}
        self._has_settings = False  # Whether the client has finished its preface.
        self._has_new_settings = False
        self._resets_left = limits.RESETS_MAX
        self._goaways = 0
        self._reading = True
        self._work = 0
        self._blocked = False  # The socket has yet to take some of what was written.
        self._held_bytes = 0  # Of that write, counted against the memory budget.
        self._unsent_bytes = 0  # At the last check.
        self._quiet_s = 0

    # What the server uses.

    def close_if_idle(self) -> None:
        """The first GOAWAY only warns, so that calls on their way are not refused."""
        if self._goaways == 0:
            self.session.announce_shutdown()
        elif self._goaways == 1:
            self.session.shut_down()
        self._goaways += 1
        if self.server.closing:
            for call in self._calls.values():
                call.end_if_stream()
        self.write_soon()

    def check(self, overloaded: bool) -> None:
        """Called each second, to end what has stalled or is idle. Overload shortens the limits."""
        for call in self._calls.values():
            call.check(overloaded)
        self._resets_left = min(self._resets_left + limits.RESETS_PER_S_MAX, limits.RESETS_MAX)
        self._quiet_s += 1
        stall_s = limits.OVERLOADED_STALL_S if overloaded else limits.STALL_S
        if self._blocked:
            if (unsent := self.transport.get_write_buffer_size()) != self._unsent_bytes:
                self._unsent_bytes, self._quiet_s = unsent, 0
            elif self._quiet_s > stall_s:
                self.abort()
        elif self._calls:
            self._quiet_s = 0
        elif self._quiet_s > stall_s and not self._has_settings:
            self.abort()
        elif self._quiet_s > (stall_s if overloaded else limits.IDLE_S) or self._goaways:
            self.close_if_idle()

    def resume_reading(self, buffer: memoryview) -> None:
        """The large buffer is of no use here: it could hold too many calls for one turn."""
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def abort(self) -> None:
        self.transport.abort()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(high=1, low=0)
        tcp.probe_when_idle(transport)
        tcp.limit_unsent(transport, _WRITE_BYTES_MAX)
        self.server.connections.add(self)
        self.write_soon()

    def get_buffer(self, size_hint: int) -> memoryview:
        server = self.server
        return server.tiny_buffer if server.http2_work > _TURN_WORK_MAX else server.small_buffer

    def buffer_updated(self, size: int) -> None:
        if self.session.has_ended:
            return
        if self._has_settings and not self._blocked:
            self._quiet_s = 0
        server = self.server
        work = self.session.receive(server.small_buffer[:size], self) + size // _WORK_BYTES
        self._work += work
        server.http2_work += work
        must_queue = server.http2_work > _TURN_WORK_MAX and size >= len(server.tiny_buffer)
        if (must_queue or self._work > _WORK_MAX) and self._reading:
            self._reading = False
            self.transport.pause_reading()
        self.write_soon()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked, self._quiet_s = False, 0
        self.memory.reply_bytes -= self._held_bytes
        self._held_bytes = 0
        self.write_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self.server.on_lost(self)
        self._close_streams()
        self.resume_writing()

    # What the session calls.

    def on_request(self, stream_id: int, fields: Fields, ended: bool) -> None:
        server = self.server
        # A call counts until its handler returns, so resetting streams does not make room for more.
        if len(self._calls) >= limits.STREAMS_MAX or server.calls >= limits.CALLS_MAX:
            return self.session.refuse(stream_id)
        self._calls[stream_id] = call = Call(self, stream_id, dict(fields))
        server.calls += 1
        if call.accept():
            server.scheduler.run(self._serve(stream_id, call))
        else:
            call.drop_request()
        if ended:
            call.on_data(b"", ended)

    def on_data(self, stream_id: int, data: bytes, ended: bool) -> None:
        if call := self._calls.get(stream_id):
            call.on_data(data, ended)
        else:
            self.session.acknowledge(stream_id, len(data))

    def on_reset(self, stream_id: int) -> None:
        """etcd's client resets a stream after each single renewal of a lease, so those are free."""
        if not ((call := self._calls.get(stream_id)) and call.has_begun):
            self._count_resets(1)

    def on_closed(self, stream_id: int) -> None:
        if (call := self._calls.get(stream_id)) and call.has_stream:
            call.on_closed()
            if not call.has_handler:
                self._forget(stream_id)

    def on_window(self, stream_id: int) -> None:
        if call := self._calls.get(stream_id):
            call.on_window()

    def on_settings(self) -> None:
        """Settings can change every stream's window, so their cost grows with the streams."""
        self._has_settings = self._has_new_settings = True
        self._count_resets(1 + len(self._calls) // _STREAMS_PER_RESET)

    # Answering.

    async def _serve(self, stream_id: int, call: Call) -> None:
        try:
            if call.is_open:
                call.finish(await self._handle(call))
        except GrpcError as error:
            call.fail(error)
        except Exception:
            log.exception("internal error in %s", quoted(call.path))
            call.fail(GrpcError(Code.INTERNAL, "internal error; the node's log has the details"))
        call.drop_request()
        if not call.has_stream:
            self._forget(stream_id)

    def _count_resets(self, count: int) -> None:
        self._resets_left -= count
        if self._resets_left < 0:
            self.session.end_as_over_limit("too many calls were cancelled, or settings changed")

    def _forget(self, stream_id: int) -> None:
        del self._calls[stream_id]
        self.server.calls -= 1

    def _write(self) -> None:
        self._write_is_due, self.server.http2_work = False, 0
        if self._blocked or self.transport.is_closing():
            return
        if self._has_new_settings:
            self._has_new_settings = False
            for call in self._calls.values():
                call.on_window()
        if data := self.session.output(_WRITE_BYTES_MAX, self):
            self.transport.write(data)
            if self._blocked:
                self._held_bytes = len(data)
                self.memory.reply_bytes += len(data)
            if self.senders:
                self.senders = {each: None for each in self.senders if each.on_written()}
        self._work = 0
        if not self._reading:
            self._reading = True
            self.server.read_later(self)
        if self.session.has_ended:
            self._close()
        elif len(data) == _WRITE_BYTES_MAX:
            self.write_soon()

    def _close(self) -> None:
        self._write_is_due = True  # For good: there is nothing more to write.
        self._close_streams()
        if not self.transport.is_closing():
            # Closing with bytes unread would reset the connection, and could lose the last frames.
            self.transport.write_eof()
            asyncio.get_running_loop().call_later(_LINGER_S, self.transport.close)

    def _close_streams(self) -> None:
        self.senders.clear()
        for stream_id in list(self._calls):
            self.on_closed(stream_id)
