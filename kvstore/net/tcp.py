"""Socket options for connections that carry streams. A system that lacks one goes without it."""

import asyncio
import socket
from contextlib import suppress


def probe_when_idle(transport: asyncio.BaseTransport) -> None:
    """A quiet watch writes nothing, so nothing else would show that its client's host has gone."""
    _set(transport, socket.SOL_SOCKET, SO_KEEPALIVE=1)
    _set(transport, socket.IPPROTO_TCP, TCP_KEEPIDLE=60, TCP_KEEPINTVL=10, TCP_KEEPCNT=6)


def limit_unsent(transport: asyncio.BaseTransport, size: int) -> None:
    """Keep the kernel's queue short, because nothing can overtake what is in it."""
    _set(transport, socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT=size)


def _set(transport: asyncio.BaseTransport, level: int, **options: int) -> None:
    if not transport.is_closing() and (link := transport.get_extra_info("socket")):
        for name, value in options.items():
            if option := getattr(socket, name, None):
                with suppress(OSError):  # It has just been closed.
                    link.setsockopt(level, option, value)
