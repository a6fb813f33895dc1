"""Ports for the programs that a test must tell where to listen.

A port that is chosen and then released may be taken by another test before its program starts. So
these stay bound until this process ends. Linux lets a server listen beside such a socket.
"""

import atexit
import socket
import sys
from contextlib import ExitStack, suppress

from kvstore.api.addresses import PEER_PORT_OFFSET

_PORTS = range(20_000, 30_000)  # The system hands out only higher ones.


def reserve_ports(count=1):
    """The first of `count` ports in a row. Those that nodes would use for peers come with them."""
    for first in _PORTS[::count]:
        with suppress(OSError), ExitStack() as holders:
            for port in range(first, first + count):
                for offset in 0, PEER_PORT_OFFSET:
                    holder = holders.enter_context(socket.socket())
                    holder.bind(("127.0.0.1", port + offset))
                    # Only now, so that the bind fails if another test has reserved the port.
                    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if sys.platform == "linux":
                atexit.register(holders.pop_all().close)
            return first
    raise AssertionError("no ports are free")
