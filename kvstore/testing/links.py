"""TCP proxies between nodes, so that a test can cut the network or slow it down.

Each node has one proxy in front of it, which learns from a connection's first bytes who has dialed.
So a node has one address for everyone, and nodes that join later need nothing special.

A cut link drops no bytes and closes no connection: bytes just stop, as in a real partition.
"""

import asyncio
import contextlib
import re
import threading
from collections.abc import Collection, Coroutine, Mapping
from functools import partial
from typing import Any, TypeVar

from kvstore.server.peers.frames import GREETING, BadFrame, Greeting

T = TypeVar("T")
Link = tuple[int, int]  # From, to.

_TLS_HANDSHAKE, _TLS_HEADER_BYTES = 0x16, 5
_TLS_DIALER = re.compile(rb"kvstore-node-([0-9]+)/peer")


class Links:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers: list[asyncio.Server] = []
        self._cut: dict[Link, asyncio.Event] = {}  # Each is set when its link is healed.
        self._delays_s: Mapping[Link, float] = {}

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
        """Bytes on these links take from one to two times their delay, and stay in order."""
        self._delays_s = dict(delays_s)

    def close(self) -> None:
        async def stop() -> None:
            for server in self._servers:
                server.close()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self.delay_only({})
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
            await self._delay_or_block(link := (dialer, node))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            far_writer.write(opening)
            await asyncio.gather(
                self._pump(link, reader, far_writer), self._pump(link[::-1], far_reader, writer)
            )

    async def _pump(
        self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer):
            with contextlib.suppress(OSError):
                while data := await reader.read(1 << 18):
                    await self._delay_or_block(link)
                    writer.write(data)
                    await writer.drain()
            await self._delay_or_block(link)

    async def _delay_or_block(self, link: Link) -> None:
        if delay_s := self._delays_s.get(link):
            await asyncio.sleep(delay_s)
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
