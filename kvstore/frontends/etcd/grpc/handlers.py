"""Make one of etcd's calls from a gRPC call, and write its response or its stream."""

from typing import Any

from kvstore.api import limits
from kvstore.auth.authenticator import Credential
from kvstore.frontends.etcd.calls import Batch, Call
from kvstore.frontends.etcd.errors import EtcdError, too_large
from kvstore.frontends.etcd.grpc.decoding import decode
from kvstore.frontends.etcd.kv import LongRange
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.methods import PUBLIC_BYTES_MAX, Method
from kvstore.frontends.etcd.pairs import fill_event
from kvstore.frontends.route import Rule
from kvstore.net.http2.call import Call as Link
from kvstore.net.http2.grpc import Code
from kvstore.service.context import RequestContext
from kvstore.service.service import Service
from kvstore.watches.messages import Event

_TAKEN_BYTES_MAX = 16 * 1024  # Requests that have been taken no longer count against any budget.


class Handler:
    def __init__(self, method: Method) -> None:
        self._handle, self._kind = method.load()
        self._bytes_max = PUBLIC_BYTES_MAX if method.rule is Rule.PUBLIC else limits.BODY_BYTES_MAX
        self.serve = self._stream if method.streams else self._answer

    async def _answer(
        self, service: Service, context: RequestContext, link: Link, credential: Credential
    ) -> bytes | None:
        call = Call(service, context, link, credential)
        if (data := link.take(self._bytes_max)) is None:
            if (data := await link.receive(self._bytes_max)) is None:
                raise EtcdError("grpc: the call has no request", Code.INTERNAL)
            call.renew_deadline()
            context.deadline_ms = min(context.deadline_ms, link.deadline_ms)
        if len(data) > self._bytes_max:
            raise too_large()
        try:
            response = await self._handle(call, decode(data, self._kind))
        finally:
            link.began_s += context.queued_ms / 1000  # A lock's wait is not latency.
        link.only_reads = self._kind is pb.RangeRequest
        if type(response) is LongRange:
            return await _join_pages(link, response)
        encoded: bytes = response.SerializeToString()
        return encoded

    async def _stream(
        self, service: Service, context: RequestContext, link: Link, credential: Credential
    ) -> bytes | None:
        link.open_stream()
        channel = GrpcChannel(link, self._kind, self._bytes_max)
        await self._handle(Call(service, context, link, credential), channel)
        return None


class GrpcChannel:
    """A `Channel`."""

    def __init__(self, link: Link, kind: Any, bytes_max: int) -> None:
        self._link = link
        self._kind = kind
        self._bytes_max = bytes_max

    @property
    def has_ended(self) -> bool:
        return self._link.has_no_more

    def take(self) -> list[Proto]:
        requests, size = [], 0
        while size < _TAKEN_BYTES_MAX and (data := self._link.take(self._bytes_max)) is not None:
            if len(data) > self._bytes_max:
                raise too_large()
            requests.append(decode(data, self._kind))
            size += len(data)
        return requests

    def send(self, response: Proto) -> None:
        self._link.send(response.SerializeToString())

    def send_batch(self, batch: Batch, watch_id: int) -> None:
        batch.response.watch_id = watch_id
        self._link.send(batch.events, before=batch.response.SerializeToString())

    @staticmethod
    def encode_event(event: Event) -> bytes:
        fill_event((response := pb.WatchResponse()).events.add(), event)
        encoded: bytes = response.SerializeToString()
        return encoded


async def _join_pages(link: Link, pages: LongRange) -> bytes:
    """A gRPC message begins with its size, so all of it is in memory before any is sent."""
    memory, pieces = link.connection.memory, []
    try:
        while link.is_open and (piece := await pages.next_keys()) is not None:
            pieces.append(piece.SerializeToString())
            memory.hold_reply(pieces[-1])
            if memory.replies_overflow:
                raise EtcdError(
                    f"a node holds at most {limits.REPLIES_BYTES_MAX:,} bytes of replies; "
                    "read the range in parts, with a limit",
                    Code.RESOURCE_EXHAUSTED,
                )
        return b"".join([pages.head.SerializeToString(), *pieces, pages.tail().SerializeToString()])
    finally:
        for held in pieces:
            memory.free_reply(held)
