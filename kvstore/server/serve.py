"""A node's process, from start to stop."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
from collections.abc import Callable
from functools import partial

import uvloop

from kvstore.api.addresses import Address
from kvstore.api.errors import InvalidRequest
from kvstore.api.version import __version__
from kvstore.frontends.responses import error_response
from kvstore.frontends.router import Router
from kvstore.net.http1.protocol import HttpProtocol
from kvstore.net.http1.response import STARTS
from kvstore.net.http1.server import Server
from kvstore.net.tls import TlsEndpoint, TlsTransport
from kvstore.server.disk.disk import Disk
from kvstore.server.driver import Driver
from kvstore.server.settings import Settings, SettingsError
from kvstore.storage.errors import Damaged, StorageError
from kvstore_cluster.handover import DRAIN, LEAVING_GRACE

log = logging.getLogger("kvstore")

_BACKLOG, _ACCEPTS_PER_TURN = 4096, 16
_DRAIN_S = 6  # A little over a request's default timeout.
_Factory = Callable[[], asyncio.BaseProtocol]


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Raises `SettingsError` if the node cannot start."""
    settings.check()
    os.umask(0o077)  # Whatever this process and its writers make is private.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # Each client and watcher takes one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        with contextlib.closing(Disk(settings)) as disk:
            try:
                disk.open()
                uvloop.run(_run(settings, partial(Driver, settings, disk)))
            except Damaged as error:
                disk.repair(error)
            disk.note_clean_stop()
    except (StorageError, OSError) as error:
        raise SettingsError(str(error)) from None


async def _run(settings: Settings, make_driver: Callable[[], Driver]) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    driver = make_driver()
    http, router = Server(), Router(driver, settings.host_names)
    new_connection = partial(HttpProtocol, http, router.handle, error_response)
    clients = await _listen_with_copies(_for_clients(new_connection, settings), settings.listen)
    try:
        await _listen(driver.peers.accept, settings.peer_address)
    except SettingsError as error:
        if settings.peer_listen or settings.peers or settings.join or driver.node.member.peers:
            raise
        driver.node.member.set_not_listening()
        log.warning("no other node can join this one: %s", error)
    driver.start()
    if settings.certificates:
        driver.spawn(settings.certificates.keep_fresh())
    # Start-up objects live for ever, and requests make no cycles: collect rarely.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    log.info("kvstore %s serving %s, data in %s", __version__, settings.url, settings.data)

    await stopping.wait()
    log.info("shutting down")
    await _hand_over_role(driver, settings)
    for listener in clients:
        listener.close()
    driver.service.close()
    await http.shut_down(_DRAIN_S)
    await driver.stop()


def _for_clients(http: _Factory, settings: Settings) -> _Factory:
    """Add TLS, if the node has it. A client that sends plain HTTP is then told to use HTTPS."""
    if not (certificates := settings.certificates):
        return http
    refusal = error_response(InvalidRequest("this port uses TLS: start the URL with https://"))
    head = b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(refusal.body)
    reply = STARTS[refusal.status] + refusal.headers + head + refusal.body
    port = TlsEndpoint(
        lambda: certificates.current.for_clients, reply, lambda: certificates.current.for_browsers
    )
    return lambda: TlsTransport(port, http())


async def _listen(protocol: _Factory, address: Address) -> asyncio.Server:
    try:
        return await asyncio.get_running_loop().create_server(protocol, *address, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise SettingsError(f"cannot listen on {address}: {reason}") from None


async def _listen_with_copies(protocol: _Factory, address: Address) -> list[asyncio.Server]:
    """libuv accepts one connection for each listener in each turn of the loop. On a busy node a
    burst of clients would then wait for a minute, so listen on several copies of the socket."""
    first, loop = await _listen(protocol, address), asyncio.get_running_loop()
    return [first] + [
        await loop.create_server(protocol, sock=listening.dup(), backlog=_BACKLOG)
        for listening in first.sockets
        for _ in range(_ACCEPTS_PER_TURN - 1)
    ]


async def _hand_over_role(driver: Driver, settings: Settings) -> None:
    member = driver.node.member
    member.start_leaving()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout((LEAVING_GRACE + 2 * DRAIN) * settings.timers.timeout_ms / 1000):
            while member.is_needed_for_handover():
                await asyncio.sleep(0.005)
