"""Make one of etcd's calls from an HTTP request, and write its response or its stream."""

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, KVError
from kvstore.api.rest import large_bodies
from kvstore.frontends.contexts import context_of, credential_of
from kvstore.frontends.etcd import watches
from kvstore.frontends.etcd.calls import Batch, Call
from kvstore.frontends.etcd.gateway import failures, forms
from kvstore.frontends.etcd.gateway.shapes import encode, shape, shape_in_steps
from kvstore.frontends.etcd.kv import LongRange
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.methods import PUBLIC_BYTES_MAX, Method
from kvstore.frontends.etcd.pairs import fill_event
from kvstore.frontends.responses import JSON
from kvstore.frontends.route import Rule
from kvstore.net import tcp
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.futures import in_slices, pause
from kvstore.service.service import Service
from kvstore.watches.messages import Event

_SMALL_BYTES = 64 * 1024  # A response of this size needs no pause while it is written.


class Handler:
    def __init__(self, method: Method) -> None:
        self._handle, self._kind = method.load()
        self._is_public = method.rule is Rule.PUBLIC
        self._bytes_max = PUBLIC_BYTES_MAX if self._is_public else limits.BODY_BYTES_MAX
        self.serve = self._stream if method.streams else self._answer
        if method.streams and self._kind is pb.Lease:
            self.serve = self._keep_alive

    async def _answer(self, service: Service, request: Request) -> Response | None:
        body = await request.read(self._bytes_max)
        message = forms.read(body, self._kind)
        if len(body) >= large_bodies.BYTES_MIN:
            await pause()
        call = self._call(service, request)
        try:
            response = await self._handle(call, message)
        finally:
            request.began_s += call.context.queued_ms / 1000  # A lock's wait is not latency.
        if type(response) is LongRange:
            await _send_pages(call, request, response)
            return None
        if response.ByteSize() < _SMALL_BYTES:
            return Response(200, JSON, encode(shape(response)))
        return Response(200, JSON, encode(await in_slices(shape_in_steps(response))))

    async def _stream(self, service: Service, request: Request) -> Response | None:
        messages = forms.read_stream(await request.read(), self._kind)
        call, channel = self._call(service, request), JsonChannel(request, messages)
        if self._kind is pb.WatchRequest:
            _check_watches(call, messages)
        tcp.probe_when_idle(request.connection.transport)
        try:
            await self._handle(call, channel)
        except KVError as error:
            if not channel.has_begun:
                raise
            request.connection.send(encode(failures.in_stream(error)) + b"\n")
        return None if channel.has_begun else Response(200, JSON, b"")

    async def _keep_alive(self, service: Service, request: Request) -> Response | None:
        """This stream ends at once, and one write costs much less than several."""
        channel = _GatheringChannel(request, forms.read_stream(await request.read(), self._kind))
        await self._handle(self._call(service, request), channel)
        return Response(200, JSON, b"".join(channel.lines))

    def _call(self, service: Service, request: Request) -> Call:
        credential = credential_of(request) if self._is_public else b""
        return Call(service, context_of(request), request.connection, credential)


class JsonChannel:
    """A `Channel`. Each response is a line in a chunk of its own, since clients parse by chunks."""

    def __init__(self, request: Request, messages: list[Proto]) -> None:
        self._request = request
        self._messages = messages
        self.has_begun = False  # Until it has, an error can still be the reply's status.

    @property
    def has_ended(self) -> bool:
        return not self._messages

    def take(self) -> list[Proto]:
        taken, self._messages = self._messages, []
        return taken

    def send(self, response: Proto) -> None:
        if not self.has_begun:
            self.has_begun = True
            self._request.open_stream(JSON)
        self._request.connection.send(_line(response))

    def send_batch(self, batch: Batch, watch_id: int) -> None:
        if not batch.whole or batch.whole[0] != watch_id:
            batch.response.watch_id = watch_id
            fields, events = encode(shape(batch.response))[:-1], memoryview(batch.events)[1:]
            batch.whole = watch_id, b'{"result":%s,"events":[%s]}}\n' % (fields, events)
        self._request.connection.send(batch.whole[1])

    @staticmethod
    def encode_event(event: Event) -> bytes:
        fill_event(shown := pb.Event(), event)
        return b"," + encode(shape(shown))


class _GatheringChannel(JsonChannel):
    def __init__(self, request: Request, messages: list[Proto]) -> None:
        super().__init__(request, messages)
        self.lines: list[bytes] = []

    def send(self, response: Proto) -> None:
        self.lines.append(_line(response))


def _line(response: Proto) -> bytes:
    return b'{"result":%s}\n' % encode(shape(response))


def _check_watches(call: Call, messages: list[Proto]) -> None:
    """Refuse these with a status, since clients of the gateway overlook `canceled` and hang."""
    if not (messages and all(message.WhichOneof("kind") for message in messages)):
        raise InvalidRequest("a watch takes create_request, cancel_request or progress_request")
    for message in messages:
        if message.HasField("create_request"):
            call.context.caller.check_read(watches.span_in(message.create_request))


async def _send_pages(call: Call, request: Request, pages: LongRange) -> None:
    """One reply of many pages, so that a range of any size costs one page of memory."""
    connection, comma = request.connection, b""
    request.open_stream(JSON, limits.STALL_S)
    connection.send(encode(shape(pages.head))[:-1] + b',"kvs":[')
    while connection.is_open and (piece := await pages.next_keys()) is not None:
        connection.send(comma + encode((await in_slices(shape_in_steps(piece)))["kvs"])[1:-1])
        comma = b","
        await call.drain()
    connection.send(b"]," + encode(shape(pages.tail()))[1:])
