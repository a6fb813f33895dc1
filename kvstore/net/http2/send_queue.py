"""Count the memory of a stream's unsent messages, and give it back as they are sent.

One batch of events goes to many watches, on one stream or on many. It is not copied for each, so it
counts once. Otherwise a stream with a thousand watches would be full after every batch.
"""

from msgspec import Struct

from kvstore.net.http2.connection import Connection
from kvstore.net.http2.grpc import PREFIX
from kvstore.net.memory_budget import SMALL_BYTES

_SHARED_BYTES_MIN = 512  # A shorter message is cheaper to copy.
_OVERHEAD_BYTES = 64  # What Python needs for each piece.
_pack_prefix = PREFIX.pack


class _Run(Struct, gc=False):
    """Consecutive messages, whose memory is given back together."""

    shared: bytes  # The end of each of them, or nothing.
    own_bytes: int = 0
    end: int = 0  # The offset in the stream just after them.


class SendQueue:
    __slots__ = ("_connection", "_runs", "_stream_id", "_takes_turns", "held_bytes", "total_bytes")

    def __init__(self, connection: Connection, stream_id: int) -> None:
        self._connection, self._stream_id = connection, stream_id
        self._runs: list[_Run] = []
        self._takes_turns = False
        self.held_bytes = 0
        self.total_bytes = 0  # Of all that was ever added.

    def add(self, message: bytes, before: bytes) -> None:
        connection, runs = self._connection, self._runs
        memory = connection.memory
        own, shared = _pack_prefix(0, len(before) + len(message)) + before, message
        if len(message) < _SHARED_BYTES_MIN:
            own, shared = own + message, b""
        connection.session.send_data(self._stream_id, own, shared)
        size = own_size = len(own) + _OVERHEAD_BYTES
        if not runs or (run := runs[-1]).shared is not shared or run.own_bytes > SMALL_BYTES:
            runs.append(run := _Run(shared))
            if shared:
                memory.hold_reply(shared)
                size += len(shared)
        run.own_bytes += own_size
        run.end = self.total_bytes = self.total_bytes + len(own) + len(shared)
        self.held_bytes += size
        connection.reply_bytes += size
        memory.reply_bytes += own_size
        if not self._takes_turns and self.total_bytes >= SMALL_BYTES:
            self._takes_turns = True
            connection.session.take_turns(self._stream_id)

    def free(self, unsent_bytes: int) -> None:
        """Give back the memory of all but that many of the last bytes."""
        connection, count, sent_bytes = self._connection, 0, self.total_bytes - unsent_bytes
        memory = connection.memory
        for run in self._runs:
            if run.end > sent_bytes:
                break
            count += 1
            self.held_bytes -= (size := run.own_bytes + len(run.shared))
            connection.reply_bytes -= size
            memory.reply_bytes -= run.own_bytes
            if run.shared:
                memory.free_reply(run.shared)
        del self._runs[:count]
