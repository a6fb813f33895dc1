"""Send requests with aiohttp: once each, on connections that belong to one event loop.

Invariant: a connection is used again only if the whole of its last request's reply came back, and
no other reply has come since.
"""

import asyncio
import select
import socket
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import lru_cache
from math import inf
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from kvstore.client.core.credentials import Credentials
from kvstore.client.core.effects import NoAnswer, Plan, Response, Send, TransportFailure
from kvstore.client.transport import request_ids
from kvstore.client.transport.addresses import AddressOrder
from kvstore.client.transport.waiting import IDLE_S_MAX, Waiting

Run = Callable[[Plan[None]], Awaitable[None]]


class _Dropped(Exception):
    pass


class Connections:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._resolver = _Resolver()
        self._pool = _Connector(self._resolver, keepalive_timeout=IDLE_S_MAX)
        self._pooled = _session(credentials, self._pool)
        self._single_use = _session(credentials, _Connector(self._resolver, force_close=True))

    @property
    def is_closed(self) -> bool:
        return self._pooled.closed

    async def send(self, send: Send, run: Run) -> Response:
        """`run` is for the request's watchdog."""
        wait = _Wait(send, run)
        restore = _current_wait.set(wait)
        try:
            return await self._exchange(wait)
        except NoAnswer:
            if wait.address:
                self._resolver.order.note_failure(wait.address)
            if wait.is_reused:  # Whatever ended it may have ended the others that lay idle with it.
                self._pool.distrusted_at = monotonic()
            raise
        finally:
            wait.end()
            _current_wait.reset(restore)

    async def close(self) -> None:
        try:
            await self._pooled.close()
        finally:
            await self._single_use.close()

    async def _exchange(self, wait: "_Wait") -> Response:
        send = wait.send
        session = self._single_use if send.is_in_time else self._pooled
        try:
            async with wait.timeout:
                wait.response = response = await session.request(
                    send.method,
                    _url(send.url + send.target),
                    data=send.body,
                    headers=send.headers | {"KV-Echo": request_ids.new()},
                    allow_redirects=False,
                    ssl=self._credentials.tls() if send.url.startswith("https:") else True,
                )
                if send.streams and response.status == 200:
                    return Response(200, b"", None, None, _Stream(send.url, response))
                async with response:
                    body = await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL) as error:
            raise NoAnswer(send.url, TransportFailure.REFUSED, error) from None
        except TimeoutError:
            # A verdict that nothing was sent no longer holds if the request went out after it.
            verdict = wait.verdict if wait.verdict and wait.verdict.sent else None
            raise verdict or wait.link.timed_out(send.url) from None
        except (_Dropped, aiohttp.ClientError, OSError) as error:
            raise NoAnswer(send.url, TransportFailure.DROPPED, error) from None
        if wait.protocol is not None:
            self._pool.used_at[wait.protocol] = monotonic()
        status, header = response.status, response.headers.get
        token, context = header("KV-Token"), header("KV-Context")
        reply = Response(status, body, token, context, None, header("KV-Time"))
        if status != 200:
            reply.retry_after, reply.is_echoed = header("Retry-After"), bool(header("KV-Echo"))
        return reply


class _Wait(Waiting):
    """Runs the watchdog beside the request, and ends the request through its `timeout`."""

    def __init__(self, send: Send, run: Run) -> None:
        super().__init__(send)
        self.timeout = asyncio.timeout(None)
        self.verdict: NoAnswer | None = None
        self.protocol: ResponseHandler | None = None
        self.response: aiohttp.ClientResponse | None = None
        self.address = ""
        self.is_reused = False
        self._run = run
        self._unsent_bytes = self._received_bytes = 0
        self._check: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(self.slice_s, self._on_timer)

    def end(self) -> None:
        self._timer.cancel()
        if self._check:
            self._check.cancel()

    def _on_timer(self) -> None:
        if moved := self._bytes_moved():
            self.on_progress(moved)
        if (slice_s := self.next_slice_s()) <= 0:
            self._give_up()
            return
        self._timer = asyncio.get_running_loop().call_later(slice_s, self._on_timer)
        if not moved and (self._check is None or self._check.done()):
            self._check = asyncio.create_task(self._ask_watchdog())

    def _bytes_moved(self) -> int:
        """Since the last call."""
        transport = self.protocol.transport if self.protocol is not None else None
        unsent = transport.get_write_buffer_size() if transport else 0
        received = self.response.content.total_bytes if self.response else 0
        moved = max(self._unsent_bytes - unsent, 0) + received - self._received_bytes
        self._unsent_bytes, self._received_bytes = unsent, received
        return moved

    async def _ask_watchdog(self) -> None:
        link = self.link
        try:
            if watchdog := self.send.watchdog:
                await self._run(watchdog.check(self.send, link))
        except NoAnswer as verdict:
            if link is self.link:  # Or else it has connected meanwhile, and has been sent.
                self.verdict = verdict
                self._give_up()

    def _give_up(self) -> None:
        if self.timeout.when() is None:
            self.timeout.reschedule(0)


_current_wait = ContextVar[_Wait]("wait")  # aiohttp has no argument that reaches its connector.


class _Resolver(aiohttp.ThreadedResolver):
    def __init__(self) -> None:
        super().__init__()
        self.order = AddressOrder()
        self.counts: dict[str, int] = {}  # How many addresses each name last had.

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        self.counts[host] = len(found)
        return self.order.sort(found, lambda it: it["host"])


class _Connector(aiohttp.TCPConnector):
    """aiohttp does not look at what has come on a connection while it lay idle."""

    def __init__(self, resolver: _Resolver, **options: Any) -> None:
        # No limit: with every connection waiting for a lock, its holder could not commit.
        # No cache: it would go on giving the old address of a node that has moved.
        super().__init__(limit=0, resolver=resolver, use_dns_cache=False, **options)
        self.used_at = WeakKeyDictionary[ResponseHandler, float]()
        self.distrusted_at = -inf  # A connection that was last used before this is not used again.
        self._address_counts = resolver.counts

    async def connect(
        self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any
    ) -> Connection:
        wait = _current_wait.get()
        while True:
            connection = await super().connect(req, *arguments, **options)
            protocol = connection.protocol
            assert protocol is not None
            if (used_at := self.used_at.get(protocol)) is None:
                self.used_at[protocol] = monotonic()
                wait.on_connected(self._address_counts.get(req.url.raw_host or "", 1) > 1)
                break
            if used_at > self.distrusted_at and _has_nothing_unread(protocol):
                wait.is_reused = True
                wait.on_reused(monotonic() - used_at)
                break
            connection.close()
        peer = protocol.transport and protocol.transport.get_extra_info("peername")
        wait.protocol, wait.address = protocol, peer[0] if peer else ""
        try:
            wait.send.check_time()
        except NoAnswer:
            connection.close()
            raise
        return connection


class _Reply(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol  # `start` may put it back in the pool.
        assert protocol is not None
        await super().start(connection)
        try:
            request_ids.check(self.request_info.headers["KV-Echo"], self.headers.get("KV-Echo"))
            if self.status < 200:
                raise ConnectionError("it switched to another protocol")
        except ConnectionError:
            protocol.close()
            raise
        # These have no body whatever their headers say, and a proxy may send one all the same.
        if self.method == "HEAD" or self.status in (204, 304):
            protocol.close()
        return self


class _Stream:
    def __init__(self, url: str, response: aiohttp.ClientResponse) -> None:
        self.url = url
        self._response = response

    async def read(self, timeout_s: float) -> bytes:
        try:
            async with asyncio.timeout(timeout_s):
                return await self._response.content.readany()
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise NoAnswer(self.url, TransportFailure.DROPPED, error) from None

    def close(self) -> None:
        self._response.close()


def _has_nothing_unread(protocol: ResponseHandler) -> bool:
    """Whether nothing has come, not even bytes that the event loop has yet to read."""
    sock = protocol.transport and protocol.transport.get_extra_info("socket")
    if protocol.should_close or not sock or sock.fileno() < 0:
        return False
    if not hasattr(select, "poll"):  # Windows has none, but its `select` takes any socket.
        return not select.select([sock.fileno()], [], [], 0)[0]
    unread = select.poll()
    unread.register(sock.fileno(), select.POLLIN)
    return not unread.poll(0)


def _session(credentials: Credentials, connector: _Connector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=credentials.headers,
        middlewares=(_never_resend,),
        response_class=_Reply,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        timeout=aiohttp.ClientTimeout(),
    )


@lru_cache(maxsize=64)
def _url(text: str) -> URL:
    return URL(text, encoded=True)


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT whose connection drops, and would hide that the first was sent."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Dropped from error
