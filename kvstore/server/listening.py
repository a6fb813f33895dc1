"""Open a node's listening sockets, on IPv4 and IPv6."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from kvstore.api.addresses import Address
from kvstore.server.settings import SettingsError

Factory = Callable[[], asyncio.BaseProtocol]

_BACKLOG = 4096
_LOOK_UP_S = 2


async def listen(
    protocol: Factory, address: Address, own_name: str, accepts_per_turn: int = 1
) -> list[asyncio.Server]:
    """`own_name` is the host that others are told to dial.

    libuv accepts one connection for each listener in each turn of the loop. On a busy node a burst
    of clients would then wait for a minute, so this listens on several copies of each socket.
    """
    loop, hosts = asyncio.get_running_loop(), await _interfaces(address.host, own_name)
    try:
        first = await loop.create_server(protocol, hosts, address.port, backlog=_BACKLOG)
    except OSError as error:
        raise SettingsError(f"cannot listen on {address}: {describe_error(error)}") from None
    return [first] + [
        await loop.create_server(protocol, sock=listening.dup(), backlog=_BACKLOG)
        for listening in first.sockets
        for _ in range(accepts_per_turn - 1)
    ]


def describe_error(error: OSError) -> str:
    """Why a socket failed. The event loop's own text may leave that out, and a timeout has none."""
    if error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return error.strerror or str(error) or "it does not answer"


async def _interfaces(host: str, own_name: str) -> list[str]:
    """`::` means every interface of both families. So does `0.0.0.0`, if IPv4 would be no use."""
    if host == "::" or (host == "0.0.0.0" and await _has_only_ipv6(own_name)):
        return ["0.0.0.0", "::"]  # The loop skips a family that the kernel lacks.
    return [host]


async def _has_only_ipv6(name: str) -> bool:
    with suppress(OSError, UnicodeError):
        async with asyncio.timeout(_LOOK_UP_S):
            found = await asyncio.get_running_loop().getaddrinfo(name, None)
        return all(family == socket.AF_INET6 for family, *_ in found)
    return False
