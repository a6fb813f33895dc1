"""The NTP client's socket, against a server of the test's own."""

import asyncio
import socket
import time
from random import Random

import pytest
import uvloop

from kvstore.api.addresses import Address
from kvstore.net.clock import now_ms
from kvstore.server.ntp import follow
from kvstore_cluster.clocks.ntp import NtpClient
from tests.cluster.clocks.packets import answer
from tests.wire import PATIENCE_S, Http, eventually


@pytest.fixture
def server(request):
    host = getattr(request, "param", "127.0.0.1")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as server:
        server.bind((host, 0))
        server.settimeout(PATIENCE_S)
        yield server


def test_a_kiss_of_death_slows_the_very_next_request_or_ends_them(server):
    address, asked_ms = Address(*server.getsockname()), []
    server.setblocking(False)

    class Client(NtpClient):
        def request(self, name, now_ms):
            asked_ms.append(now_ms)
            return super().request(name, now_ms)

    def kiss():
        request, sender = server.recvfrom(48)
        code = b"RATE" if len(asked_ms) == 1 else b"DENY"
        server.sendto(packet := answer(request, 0, stratum=0, code=code), sender)
        client.on_packet(str(address), packet, now_ms())  # In time, however busy the machine.

    async def run():
        asyncio.get_running_loop().add_reader(server, kiss)
        await asyncio.wait_for(follow(client, address), PATIENCE_S)

    client = Client([str(address)], 100, Random(0))
    uvloop.run(run())
    assert asked_ms[1] - asked_ms[0] >= 199


@pytest.mark.parametrize("server", ["127.0.0.1", "::1"], indirect=True)
def test_a_node_follows_the_server_that_it_is_given(server, launch):
    flags = ["--ntp", str(Address(*server.getsockname()[:2])), "--ntp-poll", "200ms"]
    node = Http(launch(1, flags=flags).url(1))

    def follows():
        request, sender = server.recvfrom(48)
        server.sendto(answer(request, (time.time() + 500) * 1000), sender)
        told = node.request("GET", "/v1/time").ok
        return told["source"] == "ntp" and told

    assert eventually(follows)["latest"] > time.time() + 400
