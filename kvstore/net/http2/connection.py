"""What the calls on one HTTP/2 connection share."""

import asyncio
from abc import abstractmethod
from typing import Protocol

from kvstore.net.http2.session import Session
from kvstore.net.server import Server


class Sender(Protocol):
    def on_written(self) -> bool:
        """Returns whether to be called after the next write too."""


class Connection(asyncio.BufferedProtocol):
    """Its subclass, `Http2Protocol`, reads and writes the socket."""

    transport: asyncio.Transport

    def __init__(self, server: Server) -> None:
        self.server = server
        self.memory = server.memory
        self.session = Session()
        self.request_bytes = 0  # What its calls hold of the memory budget,
        self.reply_bytes = 0  # and what they have queued.
        self.senders: dict[Sender, None] = {}  # Streams whose queues the next write may empty.
        self._write_is_due = False
        self._call_soon = asyncio.get_running_loop().call_soon

    def write_soon(self) -> None:
        """All that is queued in one turn of the event loop goes out in one write."""
        if not self._write_is_due:
            self._write_is_due = True
            self._call_soon(self._write)

    @abstractmethod
    def _write(self) -> None: ...
