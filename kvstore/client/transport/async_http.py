"""Send requests with aiohttp: once each, on connections that belong to one event loop.

Invariant: a connection is used again only if the whole of its last request's reply came back, and
no other reply has come since.
"""

import asyncio
import select
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from kvstore.client.core.credentials import Credentials
from kvstore.client.core.effects import NoAnswer, Response, Send, TransportFailure
from kvstore.client.transport import request_ids


class _Dropped(Exception):
    pass


class Connections:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._pooled = _session(credentials, _Connector(), [])
        trace = aiohttp.TraceConfig()
        trace.on_connection_create_end.append(_check_time)
        single_use = aiohttp.TCPConnector(limit=0, force_close=True)
        self._single_use = _session(credentials, single_use, [trace])

    async def send(self, send: Send) -> Response:
        session = self._single_use if send.is_in_time else self._pooled
        try:
            async with asyncio.timeout(send.timeout_s):
                response = await session.request(
                    send.method,
                    _url(send.url + send.target),
                    data=send.body,
                    headers=send.headers | {"KV-Echo": request_ids.new()},
                    allow_redirects=False,
                    ssl=self._credentials.tls if send.url.startswith("https:") else True,
                    trace_request_ctx={"send": send},
                )
                if send.streams and response.status == 200:
                    return Response(200, b"", None, None, _Stream(send.url, response))
                async with response:
                    body = await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL) as error:
            raise NoAnswer(send.url, TransportFailure.REFUSED, error) from None
        except TimeoutError:
            raise NoAnswer(send.url, TransportFailure.TIMED_OUT, "timed out") from None
        except (_Dropped, aiohttp.ClientError, OSError) as error:
            raise NoAnswer(send.url, TransportFailure.DROPPED, error) from None
        header = response.headers.get
        token, context = header("KV-Token"), header("KV-Context")
        return Response(response.status, body, token, context, time=header("KV-Time"))

    async def close(self) -> None:
        await self._pooled.close()
        await self._single_use.close()


class _Connector(aiohttp.TCPConnector):
    """aiohttp does not look at what has come on a connection while it lay idle."""

    def __init__(self) -> None:
        # No limit: with every connection waiting for a lock, its holder could not commit.
        super().__init__(limit=0)
        self._used = WeakSet[ResponseHandler]()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        while True:
            connection = await super().connect(*arguments, **options)
            protocol = connection.protocol
            assert protocol is not None
            if protocol not in self._used or _has_nothing_unread(protocol):
                self._used.add(protocol)
                return connection
            connection.close()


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
    unread = select.poll()
    unread.register(sock.fileno(), select.POLLIN)
    return not unread.poll(0)


def _session(
    credentials: Credentials, connector: aiohttp.TCPConnector, traces: list[aiohttp.TraceConfig]
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=credentials.headers,
        middlewares=(_never_resend,),
        response_class=_Reply,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        timeout=aiohttp.ClientTimeout(),
        trace_configs=traces,
    )


async def _check_time(_session: object, context: SimpleNamespace, _event: object) -> None:
    context.trace_request_ctx["send"].check_time()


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
