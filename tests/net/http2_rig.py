"""A real gRPC server whose seconds are called out, and a client that reads only when told to."""

import asyncio
from collections import defaultdict
from functools import partial
from urllib.parse import unquote

import ngh2
import uvloop

from kvstore.frontends.responses import error_response
from kvstore.net.http1.protocol import HttpProtocol
from kvstore.net.http1.response import Response
from kvstore.net.http2.protocol import Http2Protocol
from kvstore.net.preface import PrefaceDetector
from kvstore.net.server import Server
from tests.net.http2_wire import fields, handle, message


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.engine = ngh2.Connection(
            ngh2.Role.CLIENT, ngh2.Configuration(auto_window_update=False)
        )
        self.engine.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 16})
        self.engine.set_local_window_size(1 << 30)
        self.headers, self.data = defaultdict(dict), defaultdict(bytearray)
        self.closed = {}  # Each stream's error code, in the order of closing.
        self.goaways = []
        self.stalled = set()  # Streams whose windows are not renewed.

    def open(self, path, *more):
        return self.engine.send_request(fields(path, *more))

    def call(self, path, body, *more):
        self.send(stream := self.open(path, *more), message(body), end=True)
        return stream

    def send(self, stream, data, end=False):
        self.engine.send_data(stream, data, end_stream=end)
        self.flush()

    def flush(self):
        self.writer.write(self.engine.data_to_send())

    async def until(self, holds):
        self.flush()
        while not holds():
            if not (data := await self.reader.read(1 << 20)):
                raise ConnectionError("the server closed the connection")
            self.engine.receive_data(data)
            for event in self.engine.events():
                self._note(event)
            self.flush()

    async def status(self, stream):
        await self.until(lambda: b"grpc-status" in self.headers[stream])
        found = self.headers[stream]
        return int(found[b"grpc-status"]), unquote(found.get(b"grpc-message", b""))

    async def settle(self):
        """A whole call, after which the server has seen all that was sent before."""
        stream = self.call(b"/echo", b"still here")
        assert await self.status(stream) == (0, "") and self.data[stream] == message(b"still here")

    def _note(self, event):
        match event:
            case ngh2.ResponseReceived(stream, headers) | ngh2.TrailersReceived(stream, headers):
                self.headers[stream].update(headers)
            case ngh2.DataReceived(stream, data):
                self.data[stream] += data
                if stream not in self.stalled and self.engine.want_read:
                    self.engine.acknowledge_received_data(len(data), stream)
            case ngh2.StreamClosed(stream, code):
                self.closed[stream] = code
            case ngh2.GoAwayReceived(last_stream):
                self.goaways.append(last_stream)


class Rig:
    def __init__(self):
        self.server, self.handle, self.writers = Server(), handle, []
        self.server._timer.cancel()

    def new_connection(self):
        async def over_http1(request):
            return Response(200, b"", request.method)

        http2 = partial(Http2Protocol, self.server, lambda call: self.handle(call))
        return PrefaceDetector(HttpProtocol(self.server, over_http1, error_response), http2)

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        return reader, writer

    async def client(self):
        await (client := Client(*await self.connect())).settle()
        return client

    async def until(self, holds):
        while not holds():
            await asyncio.sleep(0.002)

    def let_pass(self, seconds):
        for _ in range(seconds):
            self.server.check()


def with_rig(test):
    async def run():
        loop, rig, errors = asyncio.get_running_loop(), Rig(), []
        loop.set_exception_handler(lambda _, context: errors.append(context))
        listener = await loop.create_server(rig.new_connection, "127.0.0.1", 0)
        rig.port, server = listener.sockets[0].getsockname()[1], rig.server
        async with asyncio.timeout(60):
            await test(rig)
            for writer in rig.writers:
                writer.transport.abort()
            await rig.until(lambda: not server.connections and not server.calls)
        # Whatever happened, clients that have gone hold nothing.
        assert (server.memory.request_bytes, server.memory.reply_bytes, errors) == (0, 0, [])
        listener.close()

    return lambda: uvloop.run(run())
