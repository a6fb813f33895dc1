"""Two `Peers` on one event loop."""

import asyncio
from types import SimpleNamespace

from kvstore.api.addresses import Address
from kvstore.server.peers.connections import PeerConnections
from kvstore.server.peers.frames import FIRST_MESSAGE_BYTES_MAX
from kvstore_cluster.messages import Envelope, PrimaryReply
from kvstore_cluster.timers import Timers
from tests.wire import PATIENCE_S


def peers(node, addresses, heard):
    listener = SimpleNamespace(
        cluster=7,
        level=1,
        on_messages=lambda _, envelopes: heard.extend(it.message.number for it in envelopes),
        on_disconnected=lambda _: heard.append("disconnected"),
        dialable=lambda: addresses,
    )
    return PeerConnections(node, Timers(timeout_ms=60_000), listener)


def test_large_messages_flow_once_a_small_one_has_opened_the_way():
    large = bytes(FIRST_MESSAGE_BYTES_MAX + 1)
    burst = [
        (1, Envelope(7, 1, 1, PrimaryReply(n, data))) for n, data in enumerate([large, b"", large])
    ]

    async def talk():
        receiver = peers(1, {}, heard := [])
        server = await asyncio.get_running_loop().create_server(receiver.accept, "127.0.0.1")
        sender = peers(2, {1: Address(*server.sockets[0].getsockname())}, [])
        dialing = asyncio.create_task(sender.keep_connected())
        while len(heard) < 2:
            sender.send(burst)
            await asyncio.sleep(0.01)
        dialing.cancel()
        for each in (sender, receiver, server):
            each.close()
        return heard[:2]

    assert asyncio.run(asyncio.wait_for(talk(), PATIENCE_S)) == [1, 2]
