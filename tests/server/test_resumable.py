"""A state copy's stream, between two `PeerConnections` and through a proxy."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest
from msgspec import msgpack

from kvstore.api.addresses import Address
from kvstore.server.peers import frames, resumable
from kvstore.server.peers.connections import PeerConnections
from kvstore.server.peers.links import PeerLinks
from kvstore.server.peers.state_stream import BadTransfer, connect
from kvstore.testing.links import Links
from kvstore_cluster.messages import Coordinator, Envelope
from kvstore_cluster.timers import Timers
from tests.wire import PATIENCE_S

DATA = Random(0).randbytes(2_000_000)
THIRD = len(DATA) // 3
GREETING = frames.Greeting(frames.RESUMABLE[frames.STATE], 2, 1)


def peer(node, **listener):
    quiet = SimpleNamespace(cluster=7, level=1, on_disconnected=lambda _: None, **listener)
    return PeerConnections(node, Timers(timeout_ms=60_000), quiet)


@asynccontextmanager
async def source():
    """Node 1, which serves `DATA` to node 2 through `links`."""
    one = SimpleNamespace(sender=resumable.Sender(4096), starts=0, sendings=[], links=Links())
    one.ready_bytes = len(DATA)

    async def pieces():
        one.starts += 1
        for at in range(0, len(DATA), 70_000):
            while at >= one.ready_bytes:
                await asyncio.sleep(0.005)
            yield DATA[at : at + 70_000]

    def serve(greeting, transport):
        one.sendings.append(asyncio.create_task(one.sender.serve(greeting, transport, pieces())))

    met = asyncio.Event()
    peers = peer(1, on_messages=lambda *_: met.set(), serve_state=serve)
    server = await asyncio.get_running_loop().create_server(peers.accept, "127.0.0.1")
    address = Address(*server.sockets[0].getsockname())
    _, channel = await connect(PeerLinks(), address, frames.Greeting(frames.MESSAGES, 2, 1))
    channel.write(frames.pack(msgpack.encode(Envelope(7, 1, 1, Coordinator()))))
    await met.wait()
    proxy = Address("127.0.0.1", one.links.add(1, address.port))
    one.dial = partial(connect, PeerLinks(), proxy, GREETING)
    with closing(server), closing(peers), closing(channel):
        try:
            yield one
        finally:
            one.links.reset({(1, 2), (2, 1)})
            await asyncio.to_thread(one.links.close)


async def fetch(one, at_each_third=None, size=None):
    """Until `at_each_third` has run, the source gets only half of a third further."""
    got, stops = b"", [THIRD, 2 * THIRD] if at_each_third else []
    if stops:
        one.ready_bytes = THIRD + THIRD // 2
    async with aclosing(resumable.receive(one.dial, lambda: False)) as stream:
        async for data in stream:
            got += data
            if stops and len(got) >= stops[0]:
                del stops[0]
                at_each_third()
                one.ready_bytes += THIRD
            if len(got) >= (size or len(DATA)):
                return got


def run(story):
    asyncio.run(asyncio.wait_for(story, PATIENCE_S))


def test_it_goes_on_where_its_connection_broke():
    async def story():
        async with source() as one:
            one.links.limit_only({(1, 2): 10_000_000})
            assert await fetch(one, lambda: one.links.reset({(1, 2), (2, 1)})) == DATA
            assert await asyncio.gather(*one.sendings) == [True, None, None]
            assert one.starts == 1

    run(story())


def test_it_goes_on_after_a_connection_was_refused():
    async def story():
        async with source() as one:
            dial, refuses = one.dial, iter([False, True, False])

            async def dial_through_a_firewall():
                if next(refuses, False):
                    raise ConnectionRefusedError
                return await dial()

            one.dial = dial_through_a_firewall
            one.links.limit_only({(1, 2): 10_000_000})
            assert await fetch(one, lambda: one.links.reset({(1, 2), (2, 1)})) == DATA
            assert one.starts == 1

    run(story())


def test_a_receiver_that_starts_again_ends_the_stream_that_was_held_for_it():
    async def story():
        async with source() as one:
            await fetch(one, size=1)
            assert await fetch(one) == DATA
            assert await asyncio.gather(*one.sendings) == [False, True]

    run(story())


def test_a_sender_that_has_lost_the_stream_does_not_splice_another_to_it():
    async def story():
        async with source() as one:

            def restart():
                one.sender = resumable.Sender(4096)
                one.links.reset({(1, 2), (2, 1)})

            one.links.limit_only({(1, 2): 10_000_000})
            with pytest.raises(BadTransfer, match="given it up"):
                await fetch(one, restart)

    run(story())
