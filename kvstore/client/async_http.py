"""Send requests with aiohttp: once each, on connections that belong to one event loop."""

import asyncio
from functools import lru_cache

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from kvstore.client.credentials import Credentials
from kvstore.client.effects import NoAnswer, Response, Send, Silence


class _Dropped(Exception):
    pass


class Connections:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._session = aiohttp.ClientSession(
            # No limit: with every connection waiting for a lock, its holder could not commit.
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=credentials.headers,
            middlewares=(_never_resend,),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            timeout=aiohttp.ClientTimeout(),
        )

    async def send(self, send: Send) -> Response:
        try:
            async with asyncio.timeout(send.timeout_s):
                response = await self._session.request(
                    send.method,
                    _url(send.url + send.target),
                    data=send.body,
                    headers=send.headers,
                    allow_redirects=False,
                    ssl=self._credentials.tls if send.url.startswith("https:") else True,
                )
                if send.streams and response.status == 200:
                    return Response(200, b"", None, None, _Stream(send.url, response))
                async with response:
                    body = await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL) as error:
            raise NoAnswer(send.url, Silence.REFUSED, error) from None
        except TimeoutError:
            raise NoAnswer(send.url, Silence.TIMED_OUT, "timed out") from None
        except (_Dropped, aiohttp.ClientError, OSError) as error:
            raise NoAnswer(send.url, Silence.DROPPED, error) from None
        header = response.headers.get
        token, context = header("KV-Token"), header("KV-Context")
        return Response(response.status, body, token, context, time=header("KV-Time"))

    async def close(self) -> None:
        await self._session.close()


class _Stream:
    def __init__(self, url: str, response: aiohttp.ClientResponse) -> None:
        self.url = url
        self._response = response

    async def read(self, timeout_s: float) -> bytes:
        try:
            async with asyncio.timeout(timeout_s):
                return await self._response.content.readany()
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise NoAnswer(self.url, Silence.DROPPED, error) from None

    def close(self) -> None:
        self._response.close()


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
