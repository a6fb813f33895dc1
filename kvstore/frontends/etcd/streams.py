"""Several watches on one connection, which holds one response however slow its reader is.

While the connection is full, a watch refuses the hub's message and waits its turn. The hub holds
it back, and replays from that message once it is resumed. A watch with no events to send stays
current, so it never falls out of the history because another is slow.
"""

import socket
from contextlib import suppress
from typing import Protocol

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, KVError
from kvstore.net.http1.connection import Connection
from kvstore.service.context import RequestContext
from kvstore.service.service import Service
from kvstore.watches.messages import Event, Message, Subject
from kvstore.watches.watcher import REFUSED, TAKEN, TAKEN_NOW_FULL, Delivery, Watcher

_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}  # Seconds, and a count.


class WatchCodec(Protocol):
    """Encodes etcd's `WatchResponse`. The revisions that it is given are ours."""

    def events(self, watch_id: int, message: Message) -> bytes:
        """The encodings of a revision's parts, joined, make one response."""

    def notice(self, watch_id: int, revision: int, **fields: bool | str) -> bytes: ...
    def compacted(self, watch_id: int, oldest: int) -> bytes: ...
    def failure(self, error: KVError) -> bytes: ...


class Streams:
    """What all of a node's streams share."""

    def __init__(self, service: Service, codec: WatchCodec) -> None:
        self.service = service
        self.codec = codec
        self.held_bytes = 0  # Of unfinished responses.

    @property
    def oldest(self) -> int:
        """Where a watch may start. Clients start at the revision they have read, trimmed or not."""
        counters = self.service.watches.counters
        kept = counters.floor and min(counters.floor + 1, counters.revision)
        return max(counters.compacted, kept)


class Stream:
    def __init__(self, streams: Streams, connection: Connection) -> None:
        self.streams = streams
        self.connection = connection
        self.watches: dict[int, Watch] = {}
        self.waiting: dict[Watch, None] = {}  # Those that refused a message, in that order.
        self.writer: Watch | None = None  # The one that is part of the way through a response.
        self._ended = False
        _probe_when_idle(connection)

    @property
    def is_live(self) -> bool:
        return self.connection.is_open and not self._ended

    @property
    def is_busy(self) -> bool:
        return self.writer is not None or self.connection.blocked

    async def run(self) -> None:
        while self.is_live and self.watches:
            # One at a time, or the hub would read a message for all each time that one is sent.
            if self.waiting and not self.is_busy:
                del self.waiting[watch := next(iter(self.waiting))]
                self.streams.service.watches.resume(watch.watcher)
            await self.connection.change

    def send(self, response: bytes) -> None:
        if not self._ended:
            self.connection.send(response)

    def fail(self, error: KVError) -> None:
        self.send(self.streams.codec.failure(error))
        self.end()

    def end(self) -> None:
        self._ended = True
        for watch in list(self.watches.values()):
            watch.stop()
        self.connection.notify()
        if self.streams.service.closing and self.connection.blocked:
            self.connection.abort()  # Or a reader that has stalled would hold up the shutdown.


class Watch:
    """A `Sink`. Clients parse each HTTP chunk as a response, so it joins a revision's parts."""

    def __init__(
        self, stream: Stream, watch_id: int, subject: Subject, after: int, reports_progress: bool
    ) -> None:
        self.watcher = Watcher(subject, self, after, owed_progress=False)
        self._id = watch_id
        self._reports_progress = reports_progress
        self._stream = stream
        self._streams = stream.streams
        self._parts: list[bytes] = []
        stream.watches[watch_id] = self

    def start(self, context: RequestContext) -> None:
        try:
            self._streams.service.watches.start(context, self.watcher)
        except HistoryTrimmed:
            self.cancel_as_compacted()

    def stop(self) -> None:
        stream = self._stream
        stream.watches.pop(self._id, None)
        stream.waiting.pop(self, None)
        self._streams.service.watches.close(self.watcher)
        self.stop_writing()
        stream.connection.notify()

    def cancel_as_compacted(self) -> None:
        missed = self.watcher.revision + 1
        oldest = max(self._streams.oldest, missed + 1)
        self._stream.send(self._streams.codec.compacted(self._id, oldest))
        self.stop()

    def send(self, message: Message) -> Delivery:
        stream, codec = self._stream, self._streams.codec
        if not stream.is_live:
            return TAKEN_NOW_FULL
        if message.is_first_part:
            if not message.events:
                if self._reports_progress and not stream.is_busy:
                    stream.send(codec.notice(self._id, message.revision))
                return TAKEN
            if stream.is_busy and stream.writer is not self:
                stream.waiting[self] = None
                return REFUSED
        if (data := message.encoded) is None:
            data = message.encoded = codec.events(self._id, message)
        if not message.is_last_part:
            self._hold(data)
            return TAKEN
        stream.send(data if message.is_first_part else self.stop_writing() + data)
        if stream.waiting:
            stream.connection.notify()
        return TAKEN

    def prepare(self, events: list[Event]) -> None:
        self._streams.codec.events(self._id, Message(0, events))  # Each event keeps its encoding.

    def end(self, error: KVError, mid_revision: bool) -> None:
        if isinstance(error, HistoryTrimmed):
            self.cancel_as_compacted()
        else:
            self._stream.fail(error)

    def stop_writing(self) -> bytes:
        """Return the response so far, and let the other watches write again."""
        if self._stream.writer is self:
            self._stream.writer = None
            self._stream.connection.notify()
        held = b"".join(self._parts)
        self._parts.clear()
        self._streams.held_bytes -= len(held)
        return held

    def _hold(self, part: bytes) -> None:
        self._stream.writer = self
        self._parts.append(part)
        self._streams.held_bytes += len(part)
        if self._streams.held_bytes > limits.REPLIES_BYTES_MAX:
            self.stop_writing()
            self._stream.connection.abort()


def _probe_when_idle(connection: Connection) -> None:
    """A quiet watch writes nothing, so nothing else would show that its client's host has gone."""
    if connection.is_open and (link := connection.transport.get_extra_info("socket")):
        with suppress(OSError):  # It has just been closed.
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _PROBES.items():
                if option := getattr(socket, name, None):
                    link.setsockopt(socket.IPPROTO_TCP, option, value)
