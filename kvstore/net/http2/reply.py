"""The sending side of a gRPC call: its messages and its status."""

from time import monotonic

from kvstore.api import limits
from kvstore.net.http2 import grpc
from kvstore.net.http2.connection import Connection
from kvstore.net.http2.grpc import HEADERS, HTTP_STATUSES, OK_TRAILERS, Code, GrpcError
from kvstore.net.http2.send_queue import SendQueue
from kvstore.net.memory_budget import SMALL_BYTES
from kvstore.service.futures import Wakeup

_OK = Code.OK.value  # Looking it up is slow.
_pack_prefix = grpc.PREFIX.pack


class Reply:
    """Its subclass, `Call`, adds the receiving side."""

    __slots__ = ("_last_bytes", "_queue", "_stream_id", "began_s", "blocked", "change",
                 "connection", "is_open", "is_stream", "only_reads", "route")  # fmt: skip

    def __init__(self, connection: Connection, stream_id: int) -> None:
        self.connection = connection
        self.is_open = True  # False once the call has a status, or its client has given up.
        self.is_stream = False
        self.blocked = False  # The client must take some of what was sent before more is.
        # Await this until a message arrives, sending is unblocked, the call ends, or `notify`.
        self.change = Wakeup()
        self.route = ""  # The method's name in the metrics. The handler sets it, if it knows one.
        self.only_reads = False  # The handler may set this, if the call is safe to repeat.
        self.began_s = monotonic()
        self._stream_id = stream_id
        # A small last message, which is all that most calls send, needs no queue to count it.
        self._queue: SendQueue | None = None
        self._last_bytes = 0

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
            self.is_stream, metrics = True, self.connection.server.metrics
            metrics.count(self.route, b"GRPC", HTTP_STATUSES[_OK], self.began_s)

    def send(self, message: bytes, before: bytes = b"") -> bool:
        """Send `before + message` as one message. Returns whether the client is ready for more.

        A large `message` is not copied, so many watches can share it.
        """
        if not self.is_open:
            return False
        connection, queue = self.connection, self._queue or self._begin()
        queue.add(message, before)
        connection.senders[self] = None
        connection.write_soon()
        if queue.held_bytes >= SMALL_BYTES:
            overflow = connection.memory.replies_overflow
            if overflow and len(message) >= SMALL_BYTES:
                self.abort()
            elif overflow or queue.held_bytes >= limits.STREAM_BUFFER_BYTES:
                self.blocked = True
        return self.is_open and not self.blocked

    def fail(self, error: GrpcError) -> None:
        """End the call with that status, after the messages that have been sent."""
        if self.is_open:
            session, trailers = self.connection.session, grpc.trailers_of(error)
            if self._queue:
                session.send(self._stream_id, None, b"", trailers)
            else:
                session.respond(self._stream_id, (*HEADERS, *trailers))
            self._end(error.code)

    def abort(self) -> None:
        """End the call at once, and drop what the client has yet to take."""
        self.connection.session.reset(self._stream_id)
        self.connection.write_soon()
        if self.is_open:
            self._end(Code.INTERNAL)

    # What the protocol uses.

    @property
    def has_begun(self) -> bool:
        """Whether the client has been sent a message or a status."""
        return not self.is_open or self._queue is not None

    def finish(self, message: bytes | None) -> None:
        """End the call with OK, after one more message if there is one."""
        if not self.is_open:
            return
        connection, stream_id = self.connection, self._stream_id
        session = connection.session
        headers = None if self._queue else HEADERS
        if message is None:
            session.send(stream_id, headers, b"", OK_TRAILERS)
        elif (size := len(message)) < SMALL_BYTES:
            session.send(stream_id, headers, _pack_prefix(0, size) + message, OK_TRAILERS)
            self._last_bytes = size
            connection.reply_bytes += size
            connection.memory.reply_bytes += size
        elif connection.memory.replies_overflow:
            why = "too many large replies are waiting for their clients on this node"
            if self.only_reads:  # Clients send the call again after this code.
                return self.fail(GrpcError(Code.UNAVAILABLE, why))
            return self.fail(GrpcError(Code.RESOURCE_EXHAUSTED, f"{why}; the call did take effect"))
        else:
            (self._queue or self._begin()).add(message, b"")
            session.send(stream_id, None, b"", OK_TRAILERS)
        self._end(_OK)

    def on_written(self) -> bool:
        connection, queue = self.connection, self._queue
        if not queue:
            return False
        queue.free(unsent := connection.session.unsent_bytes(self._stream_id))
        if self.blocked:
            overflow = connection.memory.replies_overflow
            if queue.held_bytes < (SMALL_BYTES if overflow else limits.STREAM_BUFFER_BYTES // 2):
                self.blocked = False
                self.notify()
        # One that has no window is brought back by `on_window`.
        return bool(unsent) and connection.session.has_window(self._stream_id)

    def on_window(self) -> None:
        if self._queue and self._queue.held_bytes:
            self.connection.senders[self] = None

    def _begin(self) -> SendQueue:
        """As in etcd, the headers wait for the first message. That saves a write to the socket."""
        self.connection.session.send(self._stream_id, HEADERS, b"", None)
        self._queue = queue = SendQueue(self.connection, self._stream_id)
        return queue

    def _end(self, code: int) -> None:
        connection, self.is_open, self.blocked = self.connection, False, False
        if not self.is_stream:
            connection.server.metrics.count(self.route, b"GRPC", HTTP_STATUSES[code], self.began_s)
        if self.change.job:
            self.notify()
        connection.write_soon()
