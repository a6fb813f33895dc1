"""A gRPC call as its handler sees it, and the limits on what its client may make it hold."""

import asyncio
from math import inf

from kvstore.api import limits
from kvstore.net.clock import now_ms
from kvstore.net.http2 import grpc
from kvstore.net.http2.connection import Connection
from kvstore.net.http2.grpc import PREFIX_BYTES, Code, GrpcError
from kvstore.net.http2.reply import Reply
from kvstore.net.memory_budget import SMALL_BYTES

_MESSAGES_PER_TURN = 64  # Then the handler must wait, so that one stream cannot hold up the loop.
_FREE_METADATA_BYTES = 1024  # Less is not charged, or idle watches would use up the budget.
_NO_ROOM = Code.UNAVAILABLE, "too many large requests are in progress on this node"
_NOT_GRPC = b"This port speaks HTTP/2 only for gRPC. Send this request with HTTP/1.1.\n"


class Call(Reply):
    """A handler gets it as soon as its headers have come."""

    __slots__ = ("_buffer", "_client_ended", "_held_bytes", "_in_a_row", "_progress", "_quiet_s",
                 "_taken_bytes", "_unacknowledged_bytes", "deadline_ms", "has_handler",
                 "has_stream", "metadata", "path")  # fmt: skip

    def __init__(self, connection: Connection, stream_id: int, headers: dict[bytes, bytes]) -> None:
        Reply.__init__(self, connection, stream_id)
        self.metadata = headers  # Names are in lower case. Of a repeated name, the last counts.
        self.path = headers.get(b":path", b"")  # Such as `/etcdserverpb.KV/Put`.
        self.deadline_ms = inf  # The client's, on the clock of `now_ms`.
        self.has_handler = self.has_stream = True  # It is forgotten once it has neither.
        self._buffer: bytes | bytearray = b""  # What has come and has not been taken.
        self._client_ended = False
        self._held_bytes = 0  # Of the memory budget: metadata, the buffer and the last message.
        self._taken_bytes = 0  # Of that message.
        self._unacknowledged_bytes = 0
        self._in_a_row = 0  # Messages taken since the handler was last made to wait.
        self._quiet_s = self._progress = 0

    # What a handler uses.

    @property
    def has_no_more(self) -> bool:
        """Whether the client has sent its last message, and that has been taken."""
        return self._client_ended and not self._buffer

    def take(self, bytes_max: int = limits.BODY_BYTES_MAX) -> bytes | None:
        """The client's next message. After None, await `change`. A bad message fails the call.

        One that is compressed may grow to `bytes_max`.
        """
        if self._taken_bytes:
            self._release(self._taken_bytes)
            self._taken_bytes = 0
        buffer = self._buffer
        if not (buffer and self.is_open):
            self._in_a_row = 0
            return None
        if self._in_a_row == _MESSAGES_PER_TURN:
            self._in_a_row = 0
            asyncio.get_running_loop().call_soon(self.notify)
            return None
        try:
            end = grpc.message_end(buffer)
            if end > len(buffer) and self._client_ended:
                raise GrpcError(Code.INTERNAL, "grpc: the stream ended within a message")
        except GrpcError as error:
            return self._refuse_message(error)
        if end > len(buffer):
            self._acknowledge()
            return None
        self._in_a_row += 1
        self._taken_bytes, self._quiet_s = end, 0
        if buffer[0]:
            return self._decompress(self._cut(end), bytes_max)
        if end == len(buffer) and type(buffer) is bytes:
            self._buffer = b""
            return buffer[PREFIX_BYTES:]
        return self._cut(end)

    async def receive(self, bytes_max: int = limits.BODY_BYTES_MAX) -> bytes | None:
        """Wait for the client's next message. None means that there will be none."""
        while (message := self.take(bytes_max)) is None and self.is_open and not self.has_no_more:
            await self.change
        return message

    # What the protocol uses.

    def accept(self) -> bool:
        """Check the headers. False means that the call has been refused."""
        headers, connection = self.metadata, self.connection
        if not grpc.is_grpc(headers):
            self._refuse_other_request()
        if (timeout := headers.get(b"grpc-timeout")) is not None:
            try:
                self.deadline_ms = now_ms() + grpc.timeout_ms(timeout)
            except GrpcError as error:
                self.fail(error)
        is_behind = connection.reply_bytes >= limits.STREAM_BUFFER_BYTES
        if is_behind and connection.memory.replies_overflow:
            why = "too many replies are waiting for their clients on this node"
            self.fail(GrpcError(Code.UNAVAILABLE, why))
        if (size := len(b"".join([*headers, *headers.values()]))) > _FREE_METADATA_BYTES:
            self._reserve(size)
        return self.is_open

    def on_data(self, data: bytes, ended: bool) -> None:
        self._client_ended, size = ended, len(data)
        if self.is_open and self._reserve(size):
            if self._buffer:
                return self._append(data)
            self._buffer = data
        self.connection.session.acknowledge(self._stream_id, size)
        if self.change.job:
            self.notify()

    def on_closed(self) -> None:
        """The stream is gone: its reply has been sent, or either side has reset it."""
        self.has_stream = False
        if self.is_open:
            self._end(Code.CANCELLED)
        if size := self._last_bytes:
            self.connection.reply_bytes -= size
            self.connection.memory.reply_bytes -= size
        if self._queue and self._queue.held_bytes:
            self._queue.free(0)
        if self._unacknowledged_bytes:
            self._acknowledge()

    def drop_request(self) -> None:
        """Its handler has returned, or it was refused and gets none."""
        self.has_handler = False
        self._buffer = self.path = b""
        self.metadata.clear()
        if self._held_bytes:
            self._release(self._held_bytes)
        self._quiet_s = 0

    def check(self, overloaded: bool) -> None:
        """Called each second, to end a call that has stalled or has passed its deadline."""
        if self.is_open and self.deadline_ms < inf and now_ms() > self.deadline_ms:
            self.fail(GrpcError(Code.DEADLINE_EXCEEDED, "context deadline exceeded"))
        stall_s = limits.OVERLOADED_STALL_S if overloaded else limits.STALL_S
        if not self.has_stream:
            return
        unsent = self.connection.session.unsent_bytes(self._stream_id)
        if unsent or not self.is_open:
            sent = (self._queue.total_bytes if self._queue else 0) - unsent
            may_wait = self.is_open and not overloaded
            if self._quiet_for(sent) > stall_s and not may_wait:
                self.abort()
        elif not self._is_waiting_for_request():
            self._quiet_s = 0
        elif self._quiet_for(len(self._buffer) // SMALL_BYTES) > stall_s:  # A trickle is a stall.
            self.fail(GrpcError(Code.UNAVAILABLE, f"the request stalled for {stall_s} s"))

    def end_if_stream(self) -> None:
        """The node is shutting down, and a stream would never end by itself."""
        if self.is_stream and self.is_open:
            self.fail(GrpcError(Code.UNAVAILABLE, "this node is shutting down"))
        elif self.is_stream and self.has_stream:  # Its client has had time to take that status.
            self.abort()

    def _append(self, data: bytes) -> None:
        """While a whole message waits for the handler, the client's window is not renewed."""
        if type(self._buffer) is bytes:
            self._buffer = bytearray(self._buffer)
        self._buffer += data
        self._unacknowledged_bytes += len(data)
        try:
            if grpc.message_end(self._buffer) > len(self._buffer):
                self._acknowledge()
                if not self._client_ended:
                    return
        except GrpcError as error:
            self.fail(error)
        self.notify()

    def _cut(self, end: int) -> bytes:
        buffer = self._buffer if isinstance(self._buffer, bytearray) else bytearray(self._buffer)
        message = bytes(memoryview(buffer)[PREFIX_BYTES:end])
        del buffer[:end]
        self._buffer = buffer or b""
        if not buffer:
            self._acknowledge()
        return message

    def _decompress(self, compressed: bytes, bytes_max: int) -> bytes | None:
        """The message counts against the memory budget at its full size."""
        try:
            message = grpc.decompress(compressed, self.metadata, bytes_max)
        except GrpcError as error:
            return self._refuse_message(error)
        if not self._reserve(len(message)):
            return self._refuse_message(GrpcError(*_NO_ROOM))
        self._taken_bytes += len(message)
        return message

    def _refuse_message(self, error: GrpcError) -> bytes | None:
        self.fail(error)
        asyncio.get_running_loop().call_soon(self.notify)  # The handler is not waiting yet.
        return None

    def _acknowledge(self) -> None:
        if self._unacknowledged_bytes:
            self.connection.session.acknowledge(self._stream_id, self._unacknowledged_bytes)
            self._unacknowledged_bytes = 0
            self.connection.write_soon()

    def _reserve(self, size: int) -> bool:
        """When the budget is spent, only small calls on connections that hold little go on."""
        connection, held = self.connection, self._held_bytes + size
        memory = connection.memory
        holds_much = held >= SMALL_BYTES or connection.request_bytes >= limits.STREAM_BUFFER_BYTES
        if holds_much and size and memory.requests_overflow:
            self.fail(GrpcError(*_NO_ROOM))
            return False
        self._held_bytes = held
        connection.request_bytes += size
        memory.request_bytes += size
        return True

    def _release(self, size: int) -> None:
        self._held_bytes -= size
        self.connection.request_bytes -= size
        self.connection.memory.request_bytes -= size

    def _is_waiting_for_request(self) -> bool:
        """Whether the next move is the client's, so that its silence is a stall."""
        if not self.change.job or self._client_ended:
            return False
        return bool(self._buffer) or not (self.is_stream or self._taken_bytes)

    def _quiet_for(self, progress: int) -> int:
        """For how many checks `progress` has been the same."""
        self._quiet_s = self._quiet_s + 1 if progress == self._progress else 1
        self._progress = progress
        return self._quiet_s

    def _refuse_other_request(self) -> None:
        headers = ((b":status", b"415"), (b"content-type", b"text/plain"))
        body = b"" if self.metadata[b":method"] == b"HEAD" else _NOT_GRPC
        self.connection.session.respond(self._stream_id, headers, body)
        self._end(Code.INVALID_ARGUMENT)
