"""`Links` for nodes that use TLS, which hides the greeting. The first record names the dialer."""

import asyncio
import contextlib
import re

from kvstore.testing.links import Links

_DIALER = re.compile(rb"kvstore-node-([0-9]+)/peer")


class TlsLinks(Links):
    async def _relay(
        self, node: int, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            header = await reader.readexactly(5)
            hello = await reader.readexactly(int.from_bytes(header[3:]))
            if not (dialer := _DIALER.search(hello)):
                return
            await self._cross(link := (int(dialer[1]), node))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            far_writer.write(header + hello)
            await asyncio.gather(
                self._pump(link, reader, far_writer), self._pump(link[::-1], far_reader, writer)
            )
