"""All of a node's client connections, and what they share."""

import asyncio
import contextlib
from collections import deque
from typing import Protocol

from kvstore.net.file_shares import file_shares
from kvstore.net.http1.response import date_header
from kvstore.net.memory_budget import MemoryBudget
from kvstore.net.request_metrics import RequestMetrics
from kvstore.net.scheduler import Scheduler
from kvstore.net.suspend_detector import SuspendDetector

_BULK_READS_PER_TURN = 8


class Client(Protocol):
    """What the server asks of each connection's protocol."""

    def check(self, overloaded: bool) -> None: ...
    def resume_reading(self, buffer: memoryview) -> None: ...
    def close_if_idle(self) -> None: ...
    def abort(self) -> None: ...


class Server:
    def __init__(self) -> None:
        self.scheduler = Scheduler()
        self.memory = MemoryBudget()
        self.metrics = RequestMetrics()
        self.suspend_detector = SuspendDetector()
        self.closing = False
        self.date_header = date_header()  # Renewed each second.
        # All connections read into these, and the parser copies what it keeps.
        self.small_buffer = memoryview(bytearray(32 * 1024))
        self.tiny_buffer = self.small_buffer[:1024]  # For a first read, and for a crowded turn.
        self._bulk_buffer = memoryview(bytearray(512 * 1024))
        self.connections: set[Client] = set()
        self.calls = 0  # Of gRPC, on all of them.
        self.http2_work = 0  # What they have given the node to do in this turn.
        shares = file_shares()
        self.connections_max, self._refusals_max = shares.clients, shares.refusals
        self._loop = asyncio.get_running_loop()
        self._to_read: deque[Client] = deque()
        self._timer = self._loop.call_later(1, self._each_second)

    def admit(self, connection: Client) -> bool:
        """False means that it must be refused with a reply. Far over the limit, it gets none."""
        self.connections.add(connection)
        if len(self.connections) > self.connections_max + self._refusals_max:
            connection.abort()
        return len(self.connections) <= self.connections_max

    def on_lost(self, connection: Client) -> None:
        self.connections.discard(connection)

    def read_later(self, connection: Client) -> None:
        """Large uploads queue, so that reading them all cannot hold up the event loop."""
        self._to_read.append(connection)
        if len(self._to_read) == 1:
            self._loop.call_soon(self._read_some)

    def check(self) -> None:
        memory = self.memory
        full = len(self.connections) >= self.connections_max
        overloaded = full or memory.requests_overflow or memory.replies_overflow
        for connection in list(self.connections):
            connection.check(overloaded)

    async def shut_down(self, timeout_s: float) -> None:
        """Answer what has been asked, for that long at most."""
        self.closing = True
        self._timer.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.connections:
                    await asyncio.sleep(0.02)  # First, so that requests on their way are answered.
                    for connection in list(self.connections):
                        connection.close_if_idle()
        for connection in list(self.connections):
            connection.abort()

    def _each_second(self) -> None:
        self._timer = self._loop.call_later(1, self._each_second)
        self.date_header = date_header()
        self.suspend_detector.tick()
        self.check()

    def _read_some(self) -> None:
        for _ in range(min(len(self._to_read), _BULK_READS_PER_TURN)):
            self._to_read.popleft().resume_reading(self._bulk_buffer)
        if self._to_read:
            self._loop.call_soon(self._read_some)
