"""A long stream of bytes that outlives its connection, and leaves room on a slow link.

The receiver dials. The sender says which stream it still holds for it, if any, and the receiver
names the stream that it wants and how much of it it has. It then repeats that after each read, as a
receipt. The sender keeps what has no receipt yet, which its `Window` bounds.
"""

import asyncio
import secrets
import struct
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from typing import NamedTuple

from kvstore.net.clock import now_ms
from kvstore.server.peers.frames import Greeting
from kvstore.server.peers.state_stream import STALL_S, BadTransfer, Dial
from kvstore_cluster.total_order.replication import COPY_PATIENCE_MS
from kvstore_cluster.window import Window

_HELD = struct.Struct("<Q")  # The stream's id, or 0.
_RECEIPT = struct.Struct("<QQ")  # The stream's id, and how many bytes of it have come.
_REDIAL_S = 0.2
_RIVAL_AFTER_MS = 5000  # How long to wait for a lost sender when another could start afresh.


class _Receipts(asyncio.Protocol):
    """The sender's end of one connection."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.changed = asyncio.Event()
        self.stream = self.count = 0
        self._unread = b""
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        end = len(data) - len(data) % _RECEIPT.size
        self._unread = data[end:]
        if end:
            self.stream, self.count = _RECEIPT.unpack_from(data, end - _RECEIPT.size)
            self.changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.changed.set()

    async def wait(self, seconds: float) -> bool:
        """Returns whether anything happened in that time."""
        try:
            async with asyncio.timeout(seconds):
                await self.changed.wait()
        except TimeoutError:
            return False
        self.changed.clear()
        return True


class _Write(NamedTuple):
    end: int
    in_flight: int
    sent_ms: float


class _Stream:
    def __init__(self, peer: _Receipts, bytes_min: int) -> None:
        self.id = peer.stream
        self._peer = peer
        self._window = Window(bytes_min)
        self._kept = bytearray()  # From the first byte that has no receipt.
        self._writes: deque[_Write] = deque()
        self._is_abandoned = False

    def resume(self, peer: _Receipts) -> None:
        window = self._window
        if not window.received <= peer.count <= window.received + len(self._kept):
            peer.transport.abort()
            return
        self._hang_up()
        del self._kept[: peer.count - window.received]
        window.sent = window.received = peer.count
        self._writes.clear()
        self._peer = peer

    def abandon(self) -> None:
        self._is_abandoned = True
        self._hang_up()

    async def send(self, pieces: AsyncGenerator[bytes, None]) -> bool:
        window, has_more = self._window, True
        while not self._is_abandoned:
            self._read_receipt()
            unsent = len(self._kept) - window.in_flight
            if has_more and not unsent:
                piece = await anext(pieces, None)
                self._kept += piece or b""
                has_more = piece is not None
            elif not self._kept:
                return True
            elif unsent and window.is_open and not self._peer.transport.is_closing():
                self._write(min(unsent, window.step))
            elif not await self._peer.wait(COPY_PATIENCE_MS / 1000):
                break
        return False

    def _write(self, size: int) -> None:
        window = self._window
        window.restart_if_idle(now_ms())
        self._peer.transport.write(self._kept[window.in_flight : window.in_flight + size])
        window.sent += size
        self._writes.append(_Write(window.sent, window.in_flight, now_ms()))

    def _read_receipt(self) -> None:
        while self._writes and self._writes[0].end <= self._peer.count:
            write = self._writes.popleft()
            del self._kept[: write.end - self._window.received]
            self._window.on_receipt(*write, now_ms())

    def _hang_up(self) -> None:
        self._peer.transport.abort()
        self._peer.changed.set()


class Sender:
    """Holds at most one stream of each purpose for each peer."""

    def __init__(self, window_bytes_min: int) -> None:
        self._window_bytes_min = window_bytes_min
        self._streams: dict[Greeting, _Stream] = {}

    async def serve(
        self, greeting: Greeting, transport: asyncio.Transport, pieces: AsyncGenerator[bytes, None]
    ) -> bool | None:
        """Returns whether the peer got all the pieces; None if it did not ask for a new stream."""
        if transport.is_closing():
            return None
        peer, held = _Receipts(transport), self._streams.get(greeting)
        transport.write(_HELD.pack(held.id if held else 0))
        await peer.wait(STALL_S)
        if (held := self._streams.get(greeting)) and held.id == peer.stream:
            held.resume(peer)
            return None
        if not peer.stream or peer.count:
            transport.abort()
            return None
        if held:
            held.abandon()
        stream = self._streams[greeting] = _Stream(peer, self._window_bytes_min)
        try:
            async with aclosing(pieces):
                return await stream.send(pieces)
        except ConnectionAbortedError:
            return False
        finally:
            stream.abandon()
            if self._streams.get(greeting) is stream:
                del self._streams[greeting]


async def receive(dial: Dial, has_rival: Callable[[], bool]) -> AsyncGenerator[bytes, None]:
    """Yield the stream's bytes until the caller has had enough.

    `has_rival` says whether the sender is out of touch, and another node could take its place.
    """
    stream, count, moved_ms = 1 + secrets.randbits(63), 0, now_ms()
    while True:
        try:
            reader, transport = await dial()
            with closing(transport):
                hello = await asyncio.wait_for(reader.readexactly(_HELD.size), STALL_S)
                if count and hello != _HELD.pack(stream):
                    raise BadTransfer("its sender has given it up")
                transport.write(_RECEIPT.pack(stream, count))
                while data := await asyncio.wait_for(reader.read(1 << 20), STALL_S):
                    count += len(data)
                    if not transport.is_closing():
                        transport.write(_RECEIPT.pack(stream, count))
                    yield data
                    moved_ms = now_ms()
                raise EOFError
        except (OSError, EOFError) as error:
            # A refusal may mean that the sender has ended, but a firewall or a tunnel refuses too.
            rival_after_ms = 0 if isinstance(error, ConnectionRefusedError) else _RIVAL_AFTER_MS
            patience_ms = rival_after_ms if has_rival() else COPY_PATIENCE_MS
            if not count or now_ms() - moved_ms >= patience_ms:
                raise
        await asyncio.sleep(_REDIAL_S)
