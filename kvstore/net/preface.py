"""Tell HTTP/2 from HTTP/1.1 by a connection's first bytes, and then step out of its way.

Under TLS a client first chooses by ALPN. One that has chosen HTTP/2 still starts with its preface.
"""

import asyncio
from collections.abc import Callable
from typing import cast

from kvstore.net.http1.protocol import HttpProtocol

# In the server's order of preference. gRPC clients offer only `h2`. Browsers and curl offer both,
# and must get HTTP/1.1, in which the REST API and the dashboard are served.
ALPN_PROTOCOLS = ["http/1.1", "h2"]

_PREFACE_START = b"PRI "


class PrefaceDetector(asyncio.BufferedProtocol):
    """Until it knows better, the connection is `http1`'s, whose limits and timeouts apply."""

    def __init__(self, http1: HttpProtocol, http2: Callable[[], asyncio.BufferedProtocol]) -> None:
        self._http1, self._http2 = http1, http2
        self._server = http1.server
        self._start = b""  # What has come, while it is too little to tell.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if len(self._server.connections) >= self._server.connections_max:
            # It gets a 429 before it has said anything. For a gRPC client that fails the handshake,
            # so it backs off and tries another node. After a GOAWAY it would dial again at once.
            transport.set_protocol(self._http1)
        self._http1.connection_made(transport)

    def get_buffer(self, size_hint: int) -> memoryview:
        return self._server.tiny_buffer[len(self._start) :]

    def buffer_updated(self, size: int) -> None:
        buffer = self._server.tiny_buffer  # Both protocols look for their first read here.
        buffer[: len(self._start)] = self._start
        size += len(self._start)
        self._start = bytes(buffer[: min(size, len(_PREFACE_START))])
        protocol: asyncio.BufferedProtocol = self._http1
        if self._start == _PREFACE_START:
            self._http1.connection_lost(None)
            self._transport.set_protocol(protocol := self._http2())
            protocol.connection_made(self._transport)
        elif _PREFACE_START.startswith(self._start):
            return
        else:
            self._transport.set_protocol(protocol)
        protocol.buffer_updated(size)

    def connection_lost(self, error: Exception | None) -> None:
        self._http1.connection_lost(error)
