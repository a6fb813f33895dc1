"""A write that has lain in the sockets of a suspended node is not applied when the node wakes."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from kvstore.api.errors import Unavailable
from kvstore.frontends.responses import error_response
from kvstore.frontends.rest.inputs import idempotency_key_of
from kvstore.net import suspend_detector
from kvstore.net.http1 import connection
from kvstore.net.http1.protocol import HttpProtocol
from kvstore.net.http1.response import Response
from kvstore.net.server import Server


@pytest.mark.parametrize(("paused_s", "status"), [(20, 200), (700, 503)])
def test_a_keyed_write_from_before_a_long_pause_is_refused(monkeypatch, paused_s, status):
    clock = SimpleNamespace(ms=0)
    for module in (connection, suspend_detector):
        monkeypatch.setattr(module, "now_ms", lambda: clock.ms)

    async def handle(request):
        try:
            idempotency_key_of(request)
        except Unavailable as error:
            return error_response(error)
        return Response(200, b"", b"")

    async def ask(reader, writer):
        writer.write(b"POST / HTTP/1.1\r\nIdempotency-Key: k\r\n\r\n")
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])

    async def story():
        server = Server()
        factory = partial(HttpProtocol, server, handle, error_response)
        async with await asyncio.get_running_loop().create_server(factory, "127.0.0.1") as listener:
            address = listener.sockets[0].getsockname()
            earlier = await asyncio.open_connection(*address)
            assert await ask(*earlier) == 200
            clock.ms += 1000 * paused_s
            in_backlog = await asyncio.open_connection(*address)
            assert await ask(*in_backlog) == status
            clock.ms += 3000
            assert await ask(*earlier) == status
            later = await asyncio.open_connection(*address)
            assert await ask(*later) == 200
            for _, writer in (earlier, in_backlog, later):
                writer.close()
            await server.shut_down(1)

    asyncio.run(story())
