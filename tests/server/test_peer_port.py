"""Garbage on a peer port is dropped, and the cluster does not notice."""

import socket
from contextlib import ExitStack, suppress
from random import Random

import msgspec
import pytest

from kvstore.api import addresses
from kvstore.server.peers.frames import FRAME_BYTES_MAX, HEADER, MESSAGES, STATE, Greeting, pack
from kvstore.testing import LocalCluster
from kvstore_cluster.messages import Envelope, Heartbeat, NodeInfo
from kvstore_cluster.records import Membership
from tests.wire import PATIENCE_S, Http, eventually

# All of it goes to node 1, in the name of node 3, its primary.
HELLO = Greeting(MESSAGES, 3, 1).pack()
ASK_STATE = Greeting(STATE, 3, 1).pack()


def heartbeat(cluster, url="nowhere"):
    message = Heartbeat(True, True, True, Membership(1, {}), 0, 0, NodeInfo(url), {})
    return msgspec.msgpack.encode(Envelope(cluster, 5, 99, message))


GARBAGE = {
    "not a kvstore node": [Random(1).randbytes(4096), b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"],
    "speaks protocol 65535": [HELLO[:7] + b"\xff\xff" + HELLO[9:]],
    "meant it for node 2": [Greeting(MESSAGES, 3, 2).pack()],
    "a frame of": [HELLO + HEADER.pack(size, 0) for size in (2**32 - 1, FRAME_BYTES_MAX)],
    "fails its checksum": [HELLO + HEADER.pack(4, 0) + b"junk"],
    "belongs to cluster 0000000000000007": [HELLO + pack(heartbeat(7))],
    "an empty node 3": [HELLO + pack(heartbeat(0))],
    "wrong shape": [HELLO + pack(b"\x93\x01\x02\x03")],
}
MORE_GARBAGE = [
    HELLO + Random(2).randbytes(4096),
    HELLO + pack(b""),
    HELLO + pack(heartbeat(7).replace(b"nowhere", b"\xff" * 7)),
    HELLO + pack(b"\x95" + heartbeat(7)[1:] + b"\x91" * 50_000),
    Greeting(MESSAGES, 77, 1).pack() + pack(heartbeat(7)),
    Greeting(STATE, 77, 1).pack(),
    ASK_STATE + b"junk",
]
STALLS = [b"", HELLO[:9], HELLO, HELLO + pack(bytes(60_000))[:-1], ASK_STATE[:-1]]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(direct=True, flags=["--election-timeout", "1s"]) as cluster:
        eventually(lambda: cluster.primary() == 3 == cluster.status(1)["primary"])
        for key in "abc":  # A state that is more than the sockets' buffers take.
            assert Http(cluster.url(1)).put(key, bytes(4 << 20)).ok
        yield cluster


@pytest.fixture(autouse=True)
def nobody_notices(cluster):
    epoch, before = cluster.status(3)["epoch"], len(cluster.log(1))
    yield
    assert Http(cluster.url(1)).put("k", "v").ok
    assert cluster.status(1)["epoch"] == epoch
    logged = cluster.log(1)[before:]
    assert not any(word in logged for word in ("Traceback", "lost", "closed")), logged
    assert cluster.log(1).count("dropped a peer connection") <= 10


def send(cluster, streams, stack):
    """Each on a connection of its own."""
    address = addresses.parse(cluster.status(1)["members"][0]["peer"])
    links = []
    for stream in streams:
        links.append(stack.enter_context(socket.create_connection(address, PATIENCE_S)))
        with suppress(ConnectionError):
            links[-1].sendall(stream)
    return links


def read_until_dropped(link):
    received = 0
    with suppress(ConnectionError):
        while data := link.recv(1 << 20):
            received += len(data)
    return received


def assert_dropped(cluster, streams):
    with ExitStack() as stack:
        assert not any(map(read_until_dropped, send(cluster, streams, stack)))


@pytest.mark.parametrize("reason", GARBAGE)
def test_garbage_is_dropped_with_one_line(cluster, reason):
    before = len(cluster.log(1))
    assert_dropped(cluster, GARBAGE[reason] * 3)
    eventually(lambda: reason in cluster.log(1)[before:])  # The line may come after the drop.
    lines = cluster.log(1)[before:].splitlines()
    assert 1 <= sum(reason in line for line in lines) <= len(GARBAGE[reason]), lines


def test_hundreds_that_babble_or_stall_are_dropped(cluster):
    assert_dropped(cluster, (STALLS * 4 + MORE_GARBAGE) * 20)


def test_a_crowd_that_asks_for_the_state_and_does_not_read_gets_one_snapshot(cluster):
    def ask(stack, look):
        with suppress(ConnectionError):
            return look(*send(cluster, [ASK_STATE], stack))

    with ExitStack() as stack:
        eventually(lambda: (ask(stack, read_until_dropped) or 0) > 12 << 20)  # Once it is flushed.
        eventually(lambda: ask(stack, lambda link: link.recv(1)))
        assert_dropped(cluster, [ASK_STATE] * 300)
