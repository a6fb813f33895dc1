"""Who may be a peer: `Peers` on one event loop, with good and bad certificates."""

import asyncio
import os
import socket
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import uvloop

from kvstore.api.addresses import Address
from kvstore.server.peers import frames, state_stream
from kvstore.server.peers.connections import PeerConnections
from kvstore.server.peers.links import PeerLinks
from kvstore.setup.authority import Authority
from kvstore.storage.writer import encode_chunk
from kvstore_cluster.messages import Envelope, PrimaryReply
from kvstore_cluster.timers import Timers
from tests.wire import PATIENCE_S

TUNING = Timers(heartbeat_ms=5, timeout_ms=60_000)


class Peer:
    def __init__(self, node, certificates, addresses=None, serve_state=None):
        self.heard = []
        listener = SimpleNamespace(
            cluster=7,
            level=1,
            on_messages=lambda _, envelopes: self.heard.extend(it.message for it in envelopes),
            on_disconnected=lambda _: None,
            dialable=lambda: addresses,
            serve_state=serve_state,
        )
        self.links = PeerLinks(certificates)
        self.peers = PeerConnections(node, TUNING, listener, self.links)

    async def listen(self, host="127.0.0.1", port=0):
        self.server = await asyncio.get_running_loop().create_server(self.peers.accept, host, port)
        return Address(*self.server.sockets[0].getsockname())

    def say(self, node, data=b""):
        self.peers.send([(node, Envelope(7, 1, 1, PrimaryReply(1, data)))])

    def close(self):
        self.peers.close()
        self.server.close()


@asynccontextmanager
async def pair(first, second, serve_state=None):
    """Node 2 keeps dialing node 1."""
    one = Peer(1, first, serve_state=serve_state)
    one.address = await one.listen()
    two = Peer(2, second, {1: one.address})
    dialing = asyncio.create_task(two.peers.keep_connected())
    try:
        yield one, two
    finally:
        dialing.cancel()
        two.peers.close()
        one.close()


async def chat(one, two, until):
    while not until():
        one.say(2)
        two.say(1)
        await asyncio.sleep(0.005)


def run(work):
    return uvloop.run(asyncio.wait_for(work, PATIENCE_S))


def unchecked(issuer, files):
    """What a node would have if it did not check its own certificate."""
    accepting = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    dialing = ssl.create_default_context(cafile=issuer.ca)
    for context in (accepting, dialing) if files else ():
        context.load_cert_chain(*files)
    return SimpleNamespace(current=SimpleNamespace(for_peers=accepting, dialing=dialing))


BAD = {
    "another CA's": lambda it, node: unchecked(it, it.files(node, by=Authority.create())),
    "expired": lambda it, node: unchecked(it, it.files(node, days=-0.5)),
    "another node's": lambda it, node: it.certificates(3),
    "a client's": lambda it, node: unchecked(it, it.client_files(node)),
    "none": lambda it, node: unchecked(it, None),
    "no TLS": lambda it, node: None,
}


@pytest.mark.parametrize(
    ("bad_node", "fault", "reason"),
    [
        (2, "another CA's", "unable to get local issuer"),
        (2, "expired", "certificate has expired"),
        (2, "another node's", "it says it is node 2, and its certificate does not"),
        (2, "a client's", "it says it is node 2, and its certificate does not"),
        (2, "none", "did not return a certificate"),
        (2, "no TLS", "it does not use TLS"),
        (1, "another CA's", "unable to get local issuer"),
        (1, "expired", "certificate has expired"),
        (1, "another node's", "not valid for 'kvstore-node-1'"),
        (1, "a client's", "certificate purpose"),
        (1, "no TLS", "this node has no --tls-cert"),
    ],
)
def test_a_bad_certificate_is_refused_at_either_end(issuer, caplog, bad_node, fault, reason):
    ends = [BAD[fault](issuer, n) if n == bad_node else issuer.certificates(n) for n in (1, 2)]

    async def talk():
        async with pair(*ends) as (one, two):
            await chat(one, two, lambda: reason in caplog.text or one.heard or two.heard)
            await asyncio.sleep(0.03)
            assert one.heard == two.heard == []

    run(talk())
    assert "Traceback" not in caplog.text


def test_messages_and_the_state_arrive_whole_but_only_for_the_node_itself(issuer):
    large = os.urandom(3 << 20)
    rows = [(b"key", large)]
    snapshot = SimpleNamespace(chunks=lambda: [(0, rows)] * 4, totals=dict, close=lambda: None)
    sending = []

    def serve_state(_, transport):
        database = SimpleNamespace(snapshot=lambda: snapshot)
        pieces = state_stream.state_frames(database, 7)
        sending.append(asyncio.create_task(state_stream.send_state(pieces, transport)))

    async def copy(links, address):
        greeting = frames.Greeting(frames.STATE, 2, 1)
        stream = state_stream.receive_plain(lambda: state_stream.connect(links, address, greeting))
        parts = state_stream.receive_state(stream, 7)
        return [part async for part in parts]

    async def talk():
        async with pair(issuer.certificates(1), issuer.certificates(2), serve_state) as (one, two):
            await chat(one, two, lambda: one.heard and two.heard)
            for _ in range(4):
                two.say(1, large)
            await chat(one, two, lambda: one.heard.count(PrimaryReply(1, large)) == 4)
            for fault in BAD.values():
                with pytest.raises(state_stream.BadTransfer):
                    await copy(PeerLinks(fault(issuer, 2)), one.address)
            assert not sending
            assert (await copy(two.links, one.address))[:-1] == [encode_chunk(0, rows)] * 4

    run(talk())


def test_a_name_is_looked_up_at_each_dial_and_each_answer_is_tried(issuer, monkeypatch):
    answers = []
    real = socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host == "db1.test" and not answers:
            raise socket.gaierror(socket.EAI_NONAME, "not known")
        places = answers if host == "db1.test" else [(host, arguments[0])]
        return [info for place in places for info in real(*place, type=socket.SOCK_STREAM)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)  # Which uvloop would not call.

    async def talk():
        two = Peer(2, issuer.certificates(2), {1: Address("db1.test", 1)})
        dialing = asyncio.create_task(two.peers.keep_connected())
        await asyncio.sleep(0.03)
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            for _ in range(2):
                one = Peer(1, issuer.certificates(1))
                answers[:] = deaf.getsockname(), await one.listen()
                await chat(one, two, lambda one=one: one.heard)
                one.close()
        dialing.cancel()
        two.peers.close()

    asyncio.run(asyncio.wait_for(talk(), PATIENCE_S))
