"""Open a socket for `Client`, so that neither a hung lookup nor a dead address holds up a call.

The addresses of a name are tried side by side, each a moment after the last, as in RFC 8305.
"""

import os
import selectors
import socket
from contextlib import suppress
from typing import Any, Protocol

from kvstore.client.transport.threads import ThreadJob

_STAGGER_S = 0.25

AddressInfo = tuple[Any, ...]  # As `getaddrinfo` gives it.


class Wait(Protocol):
    slice_s: float

    def on_silence(self) -> None:
        """Call this after `slice_s` in which nothing happened. It raises to end the wait."""


def resolve(host: str, port: int, wait: Wait) -> list[AddressInfo]:
    # Given a `str`, Python would import the IDNA codec and Unicode's tables, even for ASCII.
    name = host.encode() if host.isascii() else host

    def look_up(flags: int = 0) -> list[AddressInfo]:
        return list(socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=flags))

    if ":" in host or host.replace(".", "").isdigit():
        with suppress(socket.gaierror):
            return look_up(socket.AI_NUMERICHOST)
    try:
        lookup = ThreadJob(lambda _: look_up(), set())  # The system's call takes no timeout.
    except RuntimeError:  # No thread can start while Python exits.
        return look_up()
    while not lookup.wait(wait.slice_s):
        wait.on_silence()
    found: list[AddressInfo] = lookup.result()
    return found


def connect(addresses: list[AddressInfo], wait: Wait) -> tuple[socket.socket, str]:
    """The first connection that is made, and its address. Raises the last `OSError` if none is."""
    untried, failure = addresses[::-1], OSError("the name has no address")
    stagger_s = min(_STAGGER_S, wait.slice_s / max(len(addresses), 1))
    with selectors.DefaultSelector() as pending:
        try:
            while untried or pending.get_map():
                try:
                    if untried:
                        _start(untried.pop(), pending)
                except OSError as error:
                    failure = error
                    continue
                ready = pending.select(stagger_s if untried else wait.slice_s)
                for key, _ in ready:
                    sock, address = pending.unregister(key.fileobj).data
                    if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                        return sock, address
                    sock.close()
                    failure = OSError(code, os.strerror(code))
                if not (ready or untried):
                    wait.on_silence()
        finally:
            for key in pending.get_map().values():
                key.data[0].close()
    raise failure


def _start(info: AddressInfo, pending: selectors.BaseSelector) -> None:
    family, kind, protocol, _, address = info
    sock = socket.socket(family, kind, protocol)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setblocking(False)
        with suppress(BlockingIOError):
            sock.connect(address)
        pending.register(sock, selectors.EVENT_WRITE, (sock, address[0]))
    except BaseException:
        sock.close()
        raise
