"""Open the connections between nodes: plain, or with TLS on which each proves its id."""

import asyncio
import socket

from kvstore.api.addresses import Address
from kvstore.api.certificate_names import node_name
from kvstore.net.tls import TlsEndpoint, TlsTransport
from kvstore.server.certificates import Certificates

_DIAL_TIMEOUT_S = 1
_HANDSHAKE_TIMEOUT_S = 5


class PeerLinks:
    def __init__(self, certificates: Certificates | None = None) -> None:
        self._accepting = certificates and TlsEndpoint(lambda: certificates.current.for_peers)
        self._dialing = certificates and TlsEndpoint(lambda: certificates.current.dialing)

    def accept(self, protocol: asyncio.Protocol) -> asyncio.BaseProtocol:
        return TlsTransport(self._accepting, protocol) if self._accepting else protocol

    def may_be(self, node: int, transport: asyncio.Transport) -> bool:
        """Whether the other end of an accepted connection is entitled to that id."""
        if not self._accepting:
            return True
        return node_name(node) in transport.get_extra_info("peer_names")

    async def dial(
        self, node: int, address: Address, protocol: asyncio.Protocol
    ) -> asyncio.Transport:
        """Raises `OSError`. If TLS fails, the transport is closed and the protocol told why."""
        loop, link = asyncio.get_running_loop(), await _connect(address)
        if not self._dialing:
            return (await loop.create_connection(lambda: protocol, sock=link))[0]
        tls = TlsTransport(self._dialing, protocol, node_name(node))
        await loop.create_connection(lambda: tls, sock=link)
        try:
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT_S):
                await tls.handshake_ended.wait()
        except BaseException:
            tls.abort()
            raise
        return tls


async def _connect(address: Address) -> socket.socket:
    """The name is looked up each time, for as long as that takes, and each answer is tried."""
    loop, problem = asyncio.get_running_loop(), OSError(f"cannot resolve {address.host!r}")
    try:
        found = await loop.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except UnicodeError:
        found = []
    for family, kind, _, _, place in found:
        link = None
        try:
            link = socket.socket(family, kind)
            link.setblocking(False)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                await loop.sock_connect(link, place)
            return link
        except BaseException as error:
            if link:
                link.close()
            if not isinstance(error, OSError):
                raise
            problem = error
    raise problem
