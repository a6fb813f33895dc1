"""TCP proxies between nodes, so that a test can cut the network or slow it down.

Each node has one proxy in front of it, which learns from a connection's first bytes who has dialed.
So a node has one address for everyone, and nodes that join later need nothing special.

A cut link drops no bytes and closes no connection: bytes just stop, as in a real partition.
All the connections over one link share its bandwidth, and queue for it as at a router.
"""

import asyncio
import contextlib
import re
import threading
from collections import Counter, deque
from collections.abc import Collection, Coroutine, Mapping
from functools import partial
from typing import Any, TypeVar

from kvstore.server.peers.frames import GREETING, BadFrame, Greeting

T = TypeVar("T")
Link = tuple[int, int]  # From, to.

_TLS_HANDSHAKE, _TLS_HEADER_BYTES = 0x16, 5
_TLS_DIALER = re.compile(rb"kvstore-node-([0-9]+)/peer")
_READ_BYTES, _NARROW_READ_BYTES = 1 << 18, 1 << 14
_QUEUE_S = 1  # How much a narrow link holds. Many real ones hold as much.


class Links:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers: list[asyncio.Server] = []
        self._cut: dict[Link, asyncio.Event] = {}  # Each is set when its link is healed.
        self._delays_s: Mapping[Link, float] = {}
        self._bytes_per_s: Mapping[Link, float] = {}
        self._busy_until_s: dict[Link, float] = {}
        self._sent: Counter[Link] = Counter()
        self._open: dict[asyncio.StreamWriter, Link] = {}

    def add(self, node: int, port: int) -> int:
        """Proxy the peer port of a node. Returns the port for the others to dial."""
        server = self._call(asyncio.start_server(partial(self._relay, node, port), "127.0.0.1", 0))
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    def cut_only(self, cut: Collection[Link]) -> None:
        async def switch() -> None:
            for link in self._cut.keys() - cut:
                self._cut.pop(link).set()
            for link in cut:
                self._cut.setdefault(link, asyncio.Event())

        self._call(switch())

    def delay_only(self, delays_s: Mapping[Link, float]) -> None:
        """Bytes on these links take this much longer, and stay in order."""
        self._delays_s = dict(delays_s)

    def limit_only(self, bytes_per_s: Mapping[Link, float]) -> None:
        self._bytes_per_s = dict(bytes_per_s)

    def reset(self, links: Collection[Link]) -> None:
        """Break the connections over these links, and lose what is in them."""

        async def abort() -> None:
            for writer, link in self._open.items():
                if link in links:
                    writer.transport.abort()

        self._call(abort())

    def sent_bytes(self) -> Counter[Link]:
        async def copy() -> Counter[Link]:
            return self._sent.copy()

        return self._call(copy())

    def close(self) -> None:
        async def stop() -> None:
            for server in self._servers:
                server.close()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self.delay_only({})
        self.limit_only({})
        self.cut_only(())
        self._call(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _relay(
        self, node: int, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, BadFrame):
            dialer, opening = await _read_opening(reader)
            await self._wait_while_cut(link := (dialer, node))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            far_writer.write(opening)
            await asyncio.gather(
                self._pump(link, reader, far_writer), self._pump(link[::-1], far_reader, writer)
            )

    async def _pump(
        self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        in_transit: deque[bytes] = deque()
        loop, last_s = self._loop, 0.0

        def deliver() -> None:
            data = in_transit.popleft()
            if not writer.is_closing():
                writer.write(data)

        self._open[writer] = link
        with contextlib.closing(writer):
            with contextlib.suppress(OSError):
                while data := await reader.read(self._read_bytes(link)):
                    await self._wait_while_cut(link)
                    in_transit.append(data)
                    if (transit_s := self._send(link, len(data))) or len(in_transit) > 1:
                        last_s = max(last_s, loop.time() + transit_s)
                        loop.call_at(last_s, deliver)
                        await asyncio.sleep(
                            self._busy_until_s.get(link, 0) - loop.time() - _QUEUE_S
                        )
                    else:
                        deliver()
                    await writer.drain()
            while in_transit:
                await asyncio.sleep(last_s - loop.time())
            await self._wait_while_cut(link)
        del self._open[writer]

    def _read_bytes(self, link: Link) -> int:
        return _NARROW_READ_BYTES if link in self._bytes_per_s else _READ_BYTES

    def _send(self, link: Link, size: int) -> float:
        """Count that many bytes, and return how long they will take."""
        self._sent[link] += size
        queue_s, now_s = 0.0, self._loop.time()
        if bytes_per_s := self._bytes_per_s.get(link):
            queue_s = max(self._busy_until_s.get(link, 0) - now_s, 0) + size / bytes_per_s
            self._busy_until_s[link] = now_s + queue_s
        return queue_s + self._delays_s.get(link, 0)

    async def _wait_while_cut(self, link: Link) -> None:
        if healed := self._cut.get(link):
            await healed.wait()


async def _read_opening(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    """Who has dialed, and the bytes that said so: the greeting, or the first record of TLS."""
    opening = await reader.readexactly(_TLS_HEADER_BYTES)
    if opening[0] != _TLS_HANDSHAKE:
        opening += await reader.readexactly(GREETING.size - len(opening))
        return Greeting.unpack(opening).sender, opening
    opening += await reader.readexactly(int.from_bytes(opening[3:]))
    if not (dialer := _TLS_DIALER.search(opening)):
        raise BadFrame("it is not a kvstore node")
    return int(dialer[1]), opening
