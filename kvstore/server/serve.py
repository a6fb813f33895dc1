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
from urllib.parse import urlsplit

import uvloop

from kvstore.api import addresses
from kvstore.api.errors import InvalidRequest
from kvstore.api.version import __version__
from kvstore.frontends.etcd.grpc.router import GrpcRouter
from kvstore.frontends.responses import error_response
from kvstore.frontends.router import Router
from kvstore.net.file_shares import FILES_MIN, file_shares
from kvstore.net.http1.protocol import HttpProtocol
from kvstore.net.http1.response import STARTS, date_header
from kvstore.net.http2.protocol import Http2Protocol
from kvstore.net.preface import PrefaceDetector
from kvstore.net.server import Server
from kvstore.net.tls import TlsEndpoint, TlsTransport
from kvstore.server import stderr
from kvstore.server.disk.disk import Disk
from kvstore.server.driver import Driver
from kvstore.server.listening import Factory, listen
from kvstore.server.settings import Settings, SettingsError
from kvstore.storage.errors import Damaged, StorageError
from kvstore_cluster.handover import DRAIN, LEAVING_GRACE

log = logging.getLogger("kvstore")

# From a terminal that closes or has the node in its background, a log rotator, or a "reload".
_IGNORED_SIGNALS = signal.SIGHUP, signal.SIGTTOU, signal.SIGUSR1, signal.SIGUSR2
_DRAIN_S = 6  # A little over a request's default timeout.


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. Raises `SettingsError` if the node cannot start."""
    stderr.install()
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # The writer processes inherit this.
    settings.check()
    os.umask(0o077)  # Whatever this process and its writers make is private.
    _raise_file_limit()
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


def _raise_file_limit() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # Each client and watcher takes one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files < FILES_MIN:
        raise SettingsError(f"a node needs {FILES_MIN} open files, and `ulimit -n` allows {files}")


async def _run(settings: Settings, make_driver: Callable[[], Driver]) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    driver = make_driver()
    http, router = Server(), Router(driver, settings.host_names, settings.allowed_hosts)
    driver.node.traffic.read_totals = http.metrics.traffic
    http2 = partial(Http2Protocol, http, GrpcRouter(driver).handle)

    def new_connection() -> PrefaceDetector:
        return PrefaceDetector(HttpProtocol(http, router.handle, error_response), http2)

    clients = await listen(
        _for_clients(new_connection, settings),
        settings.listen,
        urlsplit(settings.url).hostname or "",
        file_shares().accepts_per_turn,
    )
    try:
        own_name = addresses.parse(settings.own_peer).host
        await listen(driver.peers.accept, settings.peer_address, own_name)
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


def _for_clients(http: Factory, settings: Settings) -> Factory:
    """Add TLS, if the node has it. A client that sends plain HTTP is then told to use HTTPS."""
    if not (certificates := settings.certificates):
        return http
    refusal = error_response(InvalidRequest("this port uses TLS: start the URL with https://"))
    head = b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(refusal.body)
    start, rest = STARTS[refusal.status] + refusal.headers, head + refusal.body
    port = TlsEndpoint(
        lambda: certificates.current.for_clients,
        lambda: start + date_header() + rest,
        lambda: certificates.current.for_browsers,
        ends_at_expiry=True,
    )
    return lambda: TlsTransport(port, http())


async def _hand_over_role(driver: Driver, settings: Settings) -> None:
    member = driver.node.member
    member.start_leaving()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout((LEAVING_GRACE + 2 * DRAIN) * settings.timers.timeout_ms / 1000):
            while member.is_needed_for_handover():
                await asyncio.sleep(0.005)
