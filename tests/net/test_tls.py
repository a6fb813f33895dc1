"""The HTTP server's limits hold under TLS, on the event loop that nodes use."""

import asyncio
import os
import shutil
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial
from random import Random

import pytest
import uvloop

from kvstore.api import limits
from kvstore.frontends.responses import error_response
from kvstore.net import tls
from kvstore.net.http1.protocol import HttpProtocol
from kvstore.net.http1.response import Response
from kvstore.net.server import Server
from kvstore.net.tls import TlsEndpoint, TlsTransport
from tests.wire import PATIENCE_S, read_reply

LARGE = os.urandom(1 << 20) * 12  # More than the kernel's buffers take.


async def handle(request):
    if request.path == b"/stream":
        request.open_stream(b"")
        request.connection.send(LARGE)
        return None
    return Response(200, b"", await request.read() or LARGE)


class Site:
    def __init__(self, issuer):
        self.certificates = issuer.certificates(1)
        self.context = ssl.create_default_context(cafile=issuer.ca)
        self.port = TlsEndpoint(lambda: self.certificates.current.for_clients)

    @asynccontextmanager
    async def serving(self):
        self.http, loop = Server(), asyncio.get_running_loop()
        http = partial(HttpProtocol, self.http, handle, error_response)
        server = await loop.create_server(lambda: TlsTransport(self.port, http()), "127.0.0.1")
        self.address = server.sockets[0].getsockname()
        async with asyncio.timeout(PATIENCE_S):
            yield self.http
        server.close()
        await self.http.shut_down(0)

    async def send(self, request):
        def send():
            link = socket.create_connection(self.address, PATIENCE_S)
            link = self.context.wrap_socket(link, server_hostname="localhost")
            link.sendall(request)
            return link

        return await asyncio.to_thread(send)


@pytest.fixture
def site(issuer, caplog):
    yield Site(issuer)
    assert not caplog.get_records("call")


async def until(look):
    while not look():
        await asyncio.sleep(0.005)


def blocked(http):
    return [connection for connection in http.connections if connection.blocked]


@pytest.mark.parametrize("path", [b"/", b"/stream"])
@pytest.mark.parametrize("fate", [b"keep-alive", b"close"])
def test_an_unread_reply_blocks_its_writer_and_then_arrives_whole(site, path, fate):
    async def work():
        async with site.serving() as http:
            with await site.send(
                b"GET %s HTTP/1.1\r\nConnection: %s\r\n\r\n" % (path, fate)
            ) as link:
                await until(lambda: blocked(http))
                transport = blocked(http)[0].transport
                assert transport.get_write_buffer_size() > 1 << 20
                assert transport._raw.get_write_buffer_size() < 1 << 17  # No copy of the rest.
                assert (await asyncio.to_thread(read_reply, link)).body == LARGE
                await until(lambda: not blocked(http))

    uvloop.run(work())


def test_a_large_upload_and_the_requests_behind_it_are_answered_in_order(site):
    bodies = [LARGE[: 3 << 20], b"one", b"two"]
    requests = [b"PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(it), it) for it in bodies]
    last = b"PUT / HTTP/1.1\r\nConnection: close\r\nContent-Length: 3\r\n\r\nend"

    async def work():
        async with site.serving():
            with await site.send(b"".join(requests) + last) as link, link.makefile("rb") as file:
                return (await asyncio.to_thread(file.read)).split(b"HTTP/1.1 200")[1:]

    assert [reply.partition(b"\r\n\r\n")[2] for reply in uvloop.run(work())] == [*bodies, b"end"]


@pytest.mark.parametrize("with_goodbye", [False, True])
def test_requests_are_answered_after_a_half_close(site, with_goodbye):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = site.context.wrap_bio(incoming, outgoing, server_hostname="localhost")

    async def work():
        async with site.serving():
            reader, writer = await asyncio.open_connection(*site.address)
            while not client.version():
                with suppress(ssl.SSLWantReadError):
                    client.do_handshake()
                writer.write(outgoing.read())
                if not client.version():
                    incoming.write(await reader.read(1 << 16))
            client.write(b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\nab" * 2000)
            if with_goodbye:
                with suppress(ssl.SSLWantReadError):
                    client.unwrap()
            writer.write(outgoing.read())
            writer.write_eof()
            incoming.write(await reader.read())
            writer.close()

    uvloop.run(work())
    replies = b""
    with suppress(ssl.SSLZeroReturnError):
        while piece := client.read():
            replies += piece
    assert replies.count(b"\r\n\r\nab") == 2000


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_records_may_be_cut_anywhere_and_a_goodbye_is_answered(site, version):
    site.context.maximum_version = version
    incoming, outgoing, random = ssl.MemoryBIO(), ssl.MemoryBIO(), Random(1)
    client = site.context.wrap_bio(incoming, outgoing, server_hostname="localhost")

    async def trickling(reader, writer, call):
        while True:
            with suppress(ssl.SSLWantReadError):
                return call()
            while outgoing.pending:
                writer.write(outgoing.read(random.choice([1, 1, 2, 5, outgoing.pending // 8 + 1])))
                await asyncio.sleep(0)
            incoming.write(data := await reader.read(1 << 16))
            assert data

    async def work():
        async with site.serving() as http:
            reader, writer = link = await asyncio.open_connection(*site.address)
            await trickling(*link, client.do_handshake)
            for body in b"small", LARGE[:70_000]:
                client.write(b"PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
                reply = b""
                while not reply.endswith(body):
                    reply += await trickling(*link, client.read)
            await trickling(*link, client.unwrap)
            assert await reader.read() == b""
            await until(lambda: not http.connections)
            writer.close()

    uvloop.run(work())


@pytest.mark.skipif(not shutil.which("openssl"), reason="Python cannot ask to renegotiate")
def test_a_client_that_asks_to_renegotiate_is_told_no(site, monkeypatch):
    monkeypatch.setattr(limits, "STALL_S", 2 * PATIENCE_S)  # Or that would end it, in the end.

    async def work():
        async with site.serving():
            line = "s_client", "-tls1_2", "-connect", f"127.0.0.1:{site.address[1]}"
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
            client = await asyncio.create_subprocess_exec("openssl", *line, **pipes)
            client.stdin.write(b"R\n")
            await client.wait()
            return await client.stderr.read()

    assert b"no renegotiation" in uvloop.run(work())


def test_a_stalled_reader_and_a_stalled_handshake_are_dropped(site):
    async def work():
        async with site.serving() as http:
            with await site.send(b"GET / HTTP/1.1\r\n\r\n"), socket.socket() as half:
                half.connect(site.address)
                half.send(b"\x16\x03\x01")
                await until(lambda: blocked(http) and len(http.connections) == 2)
                for _ in range(3 * limits.STALL_S):
                    http.check()
                await until(lambda: not http.connections)

    uvloop.run(work())


def test_a_client_over_the_limit_is_told_so(site):
    async def work():
        async with site.serving() as http:
            http.connections_max = 0
            with await site.send(b"GET / HTTP/1.1\r\n\r\n") as link:
                return await asyncio.to_thread(read_reply, link)

    assert uvloop.run(work()).error == (429, "overloaded")


def test_a_crowd_of_handshakes_is_spread_over_turns_of_the_loop(site, monkeypatch):
    monkeypatch.setattr(tls, "_HANDSHAKES_S_MAX", 0)
    hello = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        site.context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="localhost").do_handshake()
    hello = hello.read()

    def answered(link):
        with suppress(BlockingIOError):
            return bool(link.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return False

    async def work():
        async with site.serving() as http:
            links = [socket.create_connection(site.address) for _ in range(20)]
            await until(lambda: len(http.connections) == 20)
            for link in links:
                link.send(hello)
            counts = set()
            while 20 not in counts:
                await asyncio.sleep(0)
                counts.add(sum(map(answered, links)))
            for link in links:
                link.close()
            return counts

    assert len(uvloop.run(work())) > 5
