"""TCP proxies between nodes, so that a test can cut the network.

A cut link swallows nothing and closes nothing: bytes just stop, as in a real partition.
"""

import asyncio
import contextlib
import threading
from collections import defaultdict
from collections.abc import Collection, Coroutine
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Link = tuple[int, int]  # From, to.


class Links:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers: list[asyncio.Server] = []
        self._open: dict[Link, asyncio.Event] = defaultdict(asyncio.Event)

    def add(self, link: Link, port: int) -> int:
        """Proxy a link to the receiver's `port`. Returns the port for the sender to dial."""
        server = self._call(asyncio.start_server(partial(self._relay, link, port), "127.0.0.1", 0))
        self._servers.append(server)
        self._loop.call_soon_threadsafe(lambda: self._open[link].set())
        return int(server.sockets[0].getsockname()[1])

    def cut_only(self, cut: Collection[Link]) -> None:
        async def switch() -> None:
            for link, is_open in self._open.items():
                is_open.clear() if link in cut else is_open.set()

        self._call(switch())

    def close(self) -> None:
        async def stop() -> None:
            for server in self._servers:
                server.close()
            for is_open in self._open.values():
                is_open.set()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self._call(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _relay(
        self, link: Link, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await self._open[link].wait()
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                self._pump(link, reader, far_writer), self._pump(link[::-1], far_reader, writer)
            )

    async def _pump(
        self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer):
            with contextlib.suppress(OSError):
                while data := await reader.read(1 << 18):
                    await self._open[link].wait()
                    writer.write(data)
                    await writer.drain()
            await self._open[link].wait()
