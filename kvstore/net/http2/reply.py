"""The sending side of a gRPC call: its messages, its status, and the memory that they hold."""

from time import monotonic

from kvstore.api import limits
from kvstore.net.http2 import grpc
from kvstore.net.http2.connection import Connection
from kvstore.net.http2.grpc import Code, GrpcError
from kvstore.net.memory_budget import SMALL_BYTES
from kvstore.service.futures import Wakeup

_pack_prefix = grpc.PREFIX.pack


class Reply:
    """Its subclass, `Call`, adds the receiving side."""

    __slots__ = ("_large", "_queued_bytes", "_small_bytes", "_stream_id", "began_s", "blocked",
                 "change", "connection", "is_open", "is_stream", "route")  # fmt: skip

    def __init__(self, connection: Connection, stream_id: int) -> None:
        self.connection = connection
        self.is_open = True  # False once the call has a status, or its client has given up.
        self.is_stream = False
        self.blocked = False  # The client must take what was sent before more is.
        # Await this until a message arrives, sending is unblocked, the call ends, or `notify`.
        self.change = Wakeup()
        self.route = ""  # The method's name in the metrics. The handler sets it, if it knows one.
        self.began_s = monotonic()
        self._stream_id = stream_id
        # What has been queued since the queue was last empty. Streams share their large pieces.
        self._queued_bytes = self._small_bytes = 0
        self._large: tuple[bytes, ...] = ()

    # What a handler uses.

    def is_closed(self) -> bool:
        return not self.is_open

    def notify(self) -> None:
        if job := self.change.job:
            self.change.job = None
            self.change.resume(job)

    def open_stream(self) -> None:
        """Begin a streaming call. Its client may then be silent, or slow, for as long as it likes.

        When the node shuts down, the call ends with `UNAVAILABLE`.
        """
        if self.is_open and not self.is_stream:
            self._count(Code.OK)
            self.is_stream = True
            self.connection.session.send(self._stream_id, grpc.HEADERS, b"")
            self.connection.session.take_turns(self._stream_id)
            self.connection.write_soon()

    def send(self, message: bytes, before: bytes = b"") -> bool:
        """Send `before + message` as one message. Returns whether the client is ready for more.

        A large `message` is not copied, so many streams can share it.
        """
        if not self.is_open:
            return False
        assert self.is_stream
        connection = self.connection
        was_behind = self._queued_bytes and self not in connection.senders
        self._queue(message, before)
        if not was_behind:
            connection.senders[self] = None
        if self._queued_bytes >= SMALL_BYTES:
            overflow = connection.server.memory.replies_overflow
            if overflow and len(message) >= SMALL_BYTES:
                self.abort()
            elif overflow or self._queued_bytes >= limits.STREAM_BUFFER_BYTES:
                self.blocked = True
        return self.is_open and not self.blocked

    def fail(self, error: GrpcError) -> None:
        """End the call with that status, after the messages that have been sent."""
        if self.is_open:
            session, trailers = self.connection.session, grpc.trailers_of(error)
            if self.is_stream:
                session.send(self._stream_id, None, b"", trailers)
            else:
                session.respond(self._stream_id, (*grpc.HEADERS, *trailers))
            self._end(error.code)

    def abort(self) -> None:
        """End the call at once, and drop what the client has yet to take."""
        self.connection.session.reset(self._stream_id)
        self._end(Code.INTERNAL)

    # What the protocol uses.

    def finish(self, message: bytes | None) -> None:
        """End the call with OK, after one more message if there is one."""
        if not self.is_open:
            return
        connection, stream_id = self.connection, self._stream_id
        session = connection.session
        headers = None if self.is_stream else grpc.HEADERS
        if message is None:
            session.send(stream_id, headers, b"", grpc.OK_TRAILERS)
        elif (size := len(message)) < SMALL_BYTES:
            session.send(stream_id, headers, _pack_prefix(0, size) + message, grpc.OK_TRAILERS)
            self._hold(size)
        elif connection.server.memory.replies_overflow:
            why = "too many large replies are waiting for their clients on this node"
            return self.fail(GrpcError(Code.UNAVAILABLE, f"{why}; a write may have been applied"))
        else:
            session.send(stream_id, headers, b"")
            session.take_turns(stream_id)
            self._queue(message, b"")
            session.send(stream_id, None, b"", grpc.OK_TRAILERS)
        self._end(0)

    def on_written(self) -> bool:
        session = self.connection.session
        if session.unsent_bytes(self._stream_id):
            return session.has_window(self._stream_id)  # If not, `on_window` brings it back.
        self._free_queue()
        if self.blocked:
            self.blocked = False
            self.notify()
        return False

    def on_window(self) -> None:
        if self._queued_bytes:
            self.connection.senders[self] = None

    def _queue(self, message: bytes, before: bytes) -> None:
        connection, size = self.connection, len(message)
        start = _pack_prefix(0, len(before) + size) + before
        if size < SMALL_BYTES:
            connection.session.send(self._stream_id, None, start + message)
            self._hold(len(start) + size)
        else:
            connection.session.send(self._stream_id, None, start)
            connection.session.send(self._stream_id, None, message)
            self._hold(len(start))
            self._large += (message,)
            self._queued_bytes += size
            connection.reply_bytes += size
            connection.server.memory.hold_reply(message)
        connection.write_soon()

    def _hold(self, size: int) -> None:
        self._queued_bytes += size
        self._small_bytes += size
        self.connection.reply_bytes += size
        self.connection.server.memory.reply_bytes += size

    def _free_queue(self) -> None:
        memory = self.connection.server.memory
        memory.reply_bytes -= self._small_bytes
        self.connection.reply_bytes -= self._queued_bytes
        self._queued_bytes = self._small_bytes = 0
        if self._large:
            for message in self._large:
                memory.free_reply(message)
            self._large = ()

    def _end(self, code: int) -> None:
        if self.is_open:
            self.is_open = self.blocked = False
            if not self.is_stream:
                self._count(code)
            self.notify()
        self.connection.write_soon()

    def _count(self, code: int) -> None:
        status = grpc.HTTP_STATUSES[code]
        self.connection.server.metrics.count(self.route, b"GRPC", status, self.began_s)
