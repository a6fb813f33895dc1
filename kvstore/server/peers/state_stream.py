"""Copy the whole state to a node that the log no longer reaches, on a connection of its own.

The sender streams one LMDB snapshot while writes go on: chunks of rows, an empty frame, and a
trailer with each table's total. The receiver adds the rows up again before it uses them.

Those bytes travel by `resumable`. `send_state` and `receive_plain` are how release 0.2.0 carries
them: on one connection, as fast as it goes.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable

import msgspec

from kvstore.api.addresses import Address
from kvstore.server.peers import frames
from kvstore.server.peers.links import PeerLinks
from kvstore.storage.database import Database, Totals
from kvstore.storage.writer import encode_chunk

STALL_S = 10

Connection = tuple[asyncio.StreamReader, asyncio.Transport]
Dial = Callable[[], Awaitable[Connection]]


class BadTransfer(Exception):
    pass


class Trailer(msgspec.Struct):
    cluster: int
    totals: Totals


class _FlowControl(asyncio.Protocol):
    def __init__(self) -> None:
        self.writable = asyncio.Event()
        self.writable.set()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.writable.set()


async def state_frames(database: Database, cluster: int) -> AsyncGenerator[bytes, None]:
    with contextlib.closing(database.snapshot()) as snapshot:
        for table, rows in snapshot.chunks():
            yield frames.pack(encode_chunk(table, rows))
            await asyncio.sleep(0)
        trailer = msgspec.msgpack.encode(Trailer(cluster, snapshot.totals()))
    yield frames.pack(b"") + frames.pack(trailer)


async def send_state(pieces: AsyncGenerator[bytes, None], transport: asyncio.Transport) -> bool:
    """Send what `state_frames` yields. Returns whether the receiver stayed to the end."""
    transport.set_protocol(flow := _FlowControl())
    transport.set_write_buffer_limits(high=1 << 20)
    try:
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                async with asyncio.timeout(STALL_S):
                    await flow.writable.wait()
                if transport.is_closing():
                    return False
                transport.write(piece)
        return True
    except (TimeoutError, ConnectionAbortedError):
        transport.abort()
        return False
    finally:
        transport.close()


async def connect(links: PeerLinks, address: Address, greeting: frames.Greeting) -> Connection:
    reader = asyncio.StreamReader(limit=1 << 20)
    connecting = links.dial(greeting.receiver, address, asyncio.StreamReaderProtocol(reader))
    transport = await asyncio.wait_for(connecting, STALL_S)
    if not transport.is_closing():
        transport.write(greeting.pack())
    return reader, transport


async def receive_plain(dial: Dial) -> AsyncGenerator[bytes, None]:
    reader, transport = await dial()
    with contextlib.closing(transport):
        while data := await asyncio.wait_for(reader.read(1 << 20), STALL_S):
            yield data


async def receive_state(
    stream: AsyncGenerator[bytes, None], cluster: int
) -> AsyncGenerator[bytes | Totals, None]:
    """Yield the chunks and then the totals, or raise `BadTransfer`."""
    unpacker, rows_ended = frames.Unpacker(), False
    try:
        async with contextlib.aclosing(stream):
            async for data in stream:
                for body in unpacker.feed(data):
                    if rows_ended:
                        trailer = frames.decode(msgspec.msgpack.Decoder(Trailer), body)
                        if trailer.cluster != cluster:
                            raise BadTransfer("it is another cluster's")
                        yield trailer.totals
                        return
                    if body:
                        yield body
                    rows_ended = not body
    except EOFError:
        pass
    except (OSError, frames.BadFrame) as error:  # A timeout is an `OSError` with no text.
        raise BadTransfer(str(error) or "it stalled") from None
    raise BadTransfer("it ended early")
