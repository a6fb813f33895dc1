"""The handler for `/metrics`."""

import asyncio
from collections.abc import Callable

from kvstore.frontends.rest.inputs import NoOptions, parse, query_of
from kvstore.metrics.measures import Metric, gauge
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.net.scheduler import Semaphore, in_task

_TEXT = b"Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"


class MetricsHandler:
    def __init__(self, measure: Callable[[], list[Metric]]) -> None:
        self._measure = measure
        self._seat = Semaphore(1)  # Scrapes must not take the threads that the disk needs.

    async def scrape(self, request: Request, _: bytes) -> Response:
        parse(query_of(request), NoOptions)
        server = request.connection.server
        async with self._seat:
            metrics = [
                *server.traffic.measure(),
                gauge("connections", "Client connections that are open.", len(server.connections)),
                gauge("connections_max", "How many this node accepts.", server.connections_max),
                *self._measure(),
            ]
            return Response(200, _TEXT, await in_task(asyncio.to_thread(_to_text, metrics)))


def _to_text(metrics: list[Metric]) -> bytes:
    from kvstore.metrics.exposition import to_text

    return to_text(metrics)
