"""The handler for `/openapi.json`. The rest of this package is loaded at its first request."""

import asyncio

import orjson

from kvstore.frontends.rest.inputs import NoOptions, parse, query_of
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import JSON, Response
from kvstore.net.scheduler import Semaphore, in_task


class OpenApiHandler:
    def __init__(self) -> None:
        self._body = b""
        self._seat = Semaphore(1)

    async def get(self, request: Request, _: bytes) -> Response:
        parse(query_of(request), NoOptions)
        async with self._seat:
            self._body = self._body or await in_task(asyncio.to_thread(_build))
        return Response(200, JSON, self._body)


def _build() -> bytes:
    from kvstore.frontends.rest.openapi.document import build

    return orjson.dumps(build())
