"""A client's connection as a handler sees it: write to it, and wait until it changes."""

import asyncio
from math import inf

from kvstore.api import limits
from kvstore.net.clock import now_ms
from kvstore.net.memory_budget import SMALL_BYTES
from kvstore.net.server import Server
from kvstore.service.futures import Wakeup


class Connection(asyncio.BufferedProtocol):
    """The sending side. Its subclass, `HttpProtocol`, adds the receiving side."""

    transport: asyncio.Transport

    def __init__(self, server: Server) -> None:
        self.server = server
        self.accepted_ms = now_ms()
        self.is_open = True
        self.input_has_ended = False  # The client has closed at least its sending side.
        self.blocked = False  # The client has yet to take some of what was written.
        # Await this until bytes arrive, writing is unblocked, the connection ends, or `notify`.
        self.change = Wakeup()
        self._streaming = False
        self._chunked = False
        self._stall_s: float = limits.STALL_S  # How long the client may make no progress.
        self._quiet_s = 0  # How long it has made none.
        self._unsent: bytes | None = None  # A large write that counts against the memory budget.

    def is_closed(self) -> bool:
        """Whether the client may have gone. Its closing one side looks the same as both."""
        return self.input_has_ended or not self.is_open

    def notify(self) -> None:
        if job := self.change.job:
            self.change.job = None
            self.change.resume(job)

    def write(self, data: bytes, before: bytes = b"", after: bytes = b"") -> None:
        if not self.is_open or self.transport.is_closing():
            return
        if len(data) < SMALL_BYTES:
            self.transport.write(before + data + after)
            return
        self.transport.writelines((before, data, after))  # Watchers share `data`: no copy.
        if self.blocked and self._unsent is None:
            self._unsent = data
            self.server.memory.hold_reply(data)

    def start_stream(self, head: bytes, chunked: bool, stall_s: float) -> None:
        """For `Request.open_stream`."""
        self._streaming, self._chunked, self._stall_s = True, chunked, stall_s
        self.write(head)
        self._end_if_abandoned()

    def send(self, data: bytes) -> bool:
        """Send one chunk of a stream. Returns whether the client is ready for more."""
        assert self._streaming
        if not self._chunked:
            self.write(data)
        elif data:
            self.write(data, b"%x\r\n" % len(data), b"\r\n")
        if self._unsent is data and self.server.memory.replies_overflow:
            self.abort()
        return self.is_open and not self.blocked

    def _end_if_abandoned(self) -> None:
        """A stream with no end of its own ends with its client's input."""
        if self.input_has_ended and self._streaming and self._stall_s == inf:
            if self._chunked:
                self.write(b"0\r\n\r\n")
            self.is_open, self._stall_s = False, limits.STALL_S
            self.transport.close()

    def abort(self) -> None:
        self.is_open = False
        self.transport.abort()

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked, self._quiet_s = False, 0
        if self._unsent is not None:
            self.server.memory.free_reply(self._unsent)
            self._unsent = None
        self.notify()
