"""Copy the whole state to a node that the log no longer reaches, on a connection of its own.

The sender streams one LMDB snapshot while writes go on: chunks of rows, an empty frame, and a
trailer with each table's total. The receiver adds the rows up again before it uses them.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import msgspec

from kvstore.api.addresses import Address
from kvstore.server.peers import frames
from kvstore.server.peers.links import PeerLinks
from kvstore.storage.database import Database, Totals
from kvstore.storage.writer import encode_chunk

_STALL_S = 10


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
                async with asyncio.timeout(_STALL_S):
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


async def receive_state(
    links: PeerLinks, address: Address, greeting: frames.Greeting, cluster: int
) -> AsyncGenerator[bytes | Totals, None]:
    """Yield the chunks and then the totals, or raise `BadTransfer`."""
    try:
        reader = asyncio.StreamReader(limit=1 << 20)
        connecting = links.dial(greeting.receiver, address, asyncio.StreamReaderProtocol(reader))
        transport = await asyncio.wait_for(connecting, _STALL_S)
        with contextlib.closing(transport):
            transport.write(greeting.pack())
            unpacker, rows_ended = frames.Unpacker(), False
            while data := await asyncio.wait_for(reader.read(1 << 20), _STALL_S):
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
    except (OSError, frames.BadFrame) as error:  # A timeout is an `OSError` with no text.
        raise BadTransfer(str(error) or "it stalled") from None
    raise BadTransfer("it ended early")
