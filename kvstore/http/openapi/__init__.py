"""The handler for `/openapi.json`. The rest of this package is loaded at its first request."""

import asyncio

import orjson

from kvstore.http.inputs import NoOptions, parse, query_of
from kvstore.http.request import Request
from kvstore.http.response import JSON, Response
from kvstore.http.turns import Seats, in_task


class OpenApiHandler:
    def __init__(self) -> None:
        self._body = b""
        self._seat = Seats(1)

    async def get(self, request: Request, _: bytes) -> Response:
        parse(query_of(request), NoOptions)
        async with self._seat:
            self._body = self._body or await in_task(asyncio.to_thread(_build))
        return Response(200, JSON, self._body)


def _build() -> bytes:
    from kvstore.http.openapi.document import build

    return orjson.dumps(build())
