"""The sockets of the NTP client."""

import asyncio
import contextlib
import logging

from kvstore.api.addresses import Address
from kvstore.net.clock import now_ms
from kvstore_cluster.clocks.ntp import NtpClient

log = logging.getLogger("kvstore")

_LOOK_MS = 1000


class _Answers(asyncio.DatagramProtocol):
    def __init__(self, client: NtpClient, name: str) -> None:
        self._client = client
        self._name = name

    def datagram_received(self, data: bytes, _: object) -> None:
        self._client.on_packet(self._name, data, now_ms())


async def follow(client: NtpClient, address: Address) -> None:
    """Poll one server until it refuses us. Each poll uses a new port, to hinder forgers."""
    name, loop = str(address), asyncio.get_running_loop()
    remote: tuple[str, int] = address
    while True:
        with contextlib.ExitStack() as stack:
            transport = None
            with contextlib.suppress(OSError, UnicodeError):  # It then counts as unanswered.
                transport, _ = await loop.create_datagram_endpoint(
                    lambda: _Answers(client, name), remote_addr=remote
                )
                stack.callback(transport.close)
            packet = client.request(name, sent_ms := now_ms())
            if packet and transport:
                transport.sendto(packet)
                # A pool's name gives another server each time, so keep to one while it answers.
                remote = transport.get_extra_info("peername")[:2]
            # The answer can lengthen the pause, or end a back-off.
            while packet and (left_ms := sent_ms + client.pause_ms(name) - now_ms()) > 0:
                await asyncio.sleep(min(left_ms, _LOOK_MS) / 1000)
        while client.notes:
            log.warning(client.notes.pop(0))
        if not packet:
            return
        if not client.is_using(name):
            remote = address
