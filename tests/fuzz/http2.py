"""Targets for HTTP/2's frames and gRPC's messages. A whole connection runs, with no socket."""

import asyncio
from unittest import mock

from kvstore.net.http2 import protocol
from kvstore.net.server import Server
from tests.fuzz.stored import CUT
from tests.net import http2_wire as wire
from tests.net.http2_wire import frame, message

_TURNS = 4  # Enough for a handler to run and for its reply to be written.


class _Transport(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.written, self.has_eof, self.is_aborted = bytearray(), False, False

    def write(self, data):
        assert not self.has_eof
        self.written += data

    def write_eof(self):
        self.has_eof = True

    def abort(self):
        self.is_aborted = True

    def is_closing(self):
        return self.is_aborted

    def get_write_buffer_size(self, **_):
        return 0

    set_write_buffer_limits = pause_reading = resume_reading = get_write_buffer_size


async def _converse(pieces):
    """Return what the server wrote. After an empty piece, the socket stalls for six seconds."""
    server, transport, errors = Server(), _Transport(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    connection = protocol.Http2Protocol(server, wire.handle)

    async def turn(count=_TURNS):
        for _ in range(count):
            await asyncio.sleep(0)

    connection.connection_made(transport)
    for piece in (wire.PREFACE, *pieces):
        if piece:
            connection.get_buffer(-1)[: len(piece)] = piece
            connection.buffer_updated(len(piece))
            connection.resume_writing()
        else:
            connection.pause_writing()
            for _ in range(6):
                server.check()
        await turn()
    await turn(50)
    transport.abort()
    connection.connection_lost(None)
    while server.calls and not errors:
        await turn()
    assert (server.memory.request_bytes, server.memory.reply_bytes, errors) == (0, 0, [])
    return transport.written


def _frames_for(pieces):
    with mock.patch.object(protocol.log, "exception", side_effect=AssertionError):
        written = asyncio.run(_converse(pieces))
    found = list(wire.frames_in(written))
    assert sum(9 + len(payload) for _, _, payload in found) == len(written)
    return found


_NO_WINDOW = frame(wire.SETTINGS, 0, b"\0\4\0\0\0\0")
_CHAT = wire.request(1, b"/chat") + frame(wire.DATA, 1, message(b"one") + message(b"two")[:6])
FRAME_SEEDS = [
    CUT.join(pieces)
    for pieces in (
        [wire.call(1, b"/echo", b"hi", (b"grpc-timeout", b"5S")), wire.call(3, b"/other", b"")],
        [_CHAT, frame(wire.PING, 0, bytes(8)), frame(wire.DATA, 1, b"wo", wire.END_STREAM)],
        [_NO_WINDOW + _CHAT, b"", frame(wire.WINDOW, 1, b"\0\0\0\5"), b"", wire.reset(1)],
        [wire.request(1, b"/wait") + wire.reset(1), frame(wire.GOAWAY, 0, bytes(8))],
        [wire.request(1, b"/echo", (b":method", b"HEAD")), frame(wire.HEADERS, 1, b"", 5)],
    )
]
MESSAGE_SEEDS = [b"\3" + message(b"one") + message(b"") + message(bytes(300))]


def http2_frames(data):
    """Whatever comes, only whole frames go out, nothing raises, and all memory is given back."""
    _frames_for(data.replace(b"/zeros", b"/zero?").split(CUT))  # That one returns what it is told.


def grpc_messages(data):
    """However a stream is cut into frames, its messages arrive whole, up to the first bad one."""
    piece_bytes, stream = 1 + int.from_bytes(data[:1]), data[1:]
    starts = range(0, len(stream), piece_bytes)
    pieces = [frame(wire.DATA, 1, stream[at : at + piece_bytes]) for at in starts]
    reads = [b"".join(pieces[at : at + 7]) for at in range(0, len(pieces), 7)]
    found = _frames_for([wire.request(1, b"/chat"), *reads, frame(wire.DATA, 1, b"", 1)])
    good = 0
    while stream[good : good + 1] == b"\0":
        if (end := good + 5 + int.from_bytes(stream[good + 1 : good + 5])) > len(stream):
            break
        good = end
    assert b"".join(payload for kind, _, payload in found if kind == wire.DATA) == stream[:good]
    fails_at_once = stream and not good  # Then the status is in the headers, with no trailers.
    assert [kind for kind, _, _ in found].count(wire.HEADERS) == (1 if fails_at_once else 2)
