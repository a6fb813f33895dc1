"""Several watches on one connection, which holds one message of events however slow its reader is.

The hub sends to each watcher as if it had a connection to itself. So a watch whose message finds no
room drops it and waits its turn, and then begins again in the history at that message's revision.
A watch with nothing to say stays current, so it never falls out of the history for another's sake.
"""

import socket
from contextlib import suppress

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, KVError
from kvstore.frontends.etcd.gateway import messages
from kvstore.frontends.etcd.gateway.messages import Messages
from kvstore.net.http1.connection import Connection
from kvstore.service.service import Service
from kvstore.state.keys import Counters
from kvstore.state.spans import Span
from kvstore.watches.watcher import Subject, Watcher

_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}  # Seconds, and a count.


class Streams:
    """What all of a node's streams share."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.held_bytes = 0  # Of unfinished messages.

    @property
    def counters(self) -> Counters:
        return self.service.watches.counters

    @property
    def oldest(self) -> int:
        """Where a watch may start. Clients start at the revision they have read, trimmed or not."""
        counters = self.counters
        kept = counters.floor and min(counters.floor + 1, counters.revision)
        return max(counters.compacted, kept)


class Stream:
    def __init__(self, streams: Streams, connection: Connection) -> None:
        self.streams = streams
        self.connection = connection
        self.watches: dict[int, Watch] = {}
        self.waiting: dict[Watch, None] = {}  # For room, in order of arrival.
        self.writer: Watch | None = None  # The one that is part of the way through a message.
        self._ended = False
        _probe_when_idle(connection)

    @property
    def is_live(self) -> bool:
        return self.connection.is_open and not self._ended

    @property
    def has_room(self) -> bool:
        return not (self.writer or self.connection.blocked)

    async def run(self) -> None:
        while self.is_live and self.watches:
            # One at a time, or all would encode a message for each that is sent.
            if not (self.waiting and self.has_room) or next(iter(self.waiting)).start():
                await self.connection.change()

    def send(self, line: bytes) -> None:
        if not self._ended:
            self.connection.send(line)
            if messages.is_failure(line):
                self.end()

    def fail(self, error: KVError) -> None:
        self.send(messages.failure(error))

    def end(self) -> None:
        self._ended = True
        for watch in list(self.watches.values()):
            watch.stop()
        self.connection.notify()
        if self.streams.service.closing and self.connection.blocked:
            self.connection.abort()  # Or a reader that has stalled would hold up the shutdown.


class Watch:
    """A `Sink`. Clients parse each HTTP chunk as one message, and the hub cuts pieces anywhere."""

    def __init__(
        self, stream: Stream, span: Span, previous: bool, style: Messages, after: int
    ) -> None:
        self.style = style
        self.after = after  # It has been sent at least everything up to here.
        self._stream = stream
        self._streams = stream.streams
        self._watcher = Watcher(Subject(span, style, previous), self, after)
        self._held: list[bytes] = []
        stream.watches[style.watch_id] = self

    def start(self) -> bool:
        """Have the hub send what follows `after`. Returns False if that is gone."""
        service = self._streams.service
        self._stream.waiting.pop(self, None)
        service.watches.hub.remove(self._watcher)
        self._watcher = Watcher(self._watcher.subject, self, self.after, owed_progress=False)
        try:
            service.watches.add(self._watcher)
        except HistoryTrimmed:
            self.cancel_as_compacted()
            return False
        return True

    def stop(self) -> None:
        stream = self._stream
        stream.watches.pop(self.style.watch_id, None)
        stream.waiting.pop(self, None)
        self._streams.service.watches.hub.remove(self._watcher)
        self.stop_writing()
        stream.connection.notify()

    def cancel_as_compacted(self) -> None:
        self._stream.send(self.style.compacted(max(self._streams.oldest, self.after + 2)))
        self.stop()

    def send(self, data: bytes) -> bool:
        stream, start = self._stream, 0
        while start < len(data) and stream.is_live:
            end = data.find(b"\n", start) + 1 or len(data)
            part, start = data[start:end], end
            if not (stream.has_room or stream.writer is self):
                if (revision := messages.first_revision(part)) is not None:
                    self.after, stream.waiting[self] = revision - 1, None
                    return False
                if messages.is_progress(part):
                    continue
            if not part.endswith(b"\n"):
                self._hold(part)
                continue
            stream.send(self.stop_writing() + part if stream.writer is self else part)
            if stream.waiting:
                stream.connection.notify()
        return stream.is_live

    def end(self) -> None:
        """The hub has said why, unless it was part of the way through a message."""
        watcher = self._watcher
        if watcher.mid_line and watcher.revision < self._streams.counters.floor:
            self.after = watcher.revision
            self.cancel_as_compacted()
        else:
            self.stop()

    def stop_writing(self) -> bytes:
        """Returns the message so far."""
        if self._stream.writer is self:
            self._stream.writer = None
            self._stream.connection.notify()
        held = b"".join(self._held)
        self._held.clear()
        self._streams.held_bytes -= len(held)
        return held

    def _hold(self, part: bytes) -> None:
        self._stream.writer = self
        self._held.append(part)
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
