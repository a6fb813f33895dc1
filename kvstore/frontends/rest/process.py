"""`/metrics` and `/v1/backup`, which need the process's threads and files."""

import asyncio
from collections.abc import AsyncGenerator
from typing import NoReturn, Protocol

from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest
from kvstore.frontends.contexts import context_of
from kvstore.frontends.responses import CONTENT_TYPES
from kvstore.frontends.rest.inputs import NoOptions, ReadOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.metrics.measures import Metric, gauge
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.net.scheduler import in_task
from kvstore.service.futures import Semaphore
from kvstore.service.service import Service

_METRICS_TYPE = b"Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
_BACKUP_TIMEOUT_S = 60
_STALL_S = 60  # Until its client has read it, a backup takes space on the disk.


class Process(Protocol):
    @property
    def service(self) -> Service: ...
    def measure(self) -> list[Metric]: ...
    def stream_backup(self, timeout_s: float) -> AsyncGenerator[bytes, None]: ...
    def fail(self, error: BaseException) -> NoReturn: ...


class Host:
    """The process, and the limits that keep these routes from taking the disk's threads."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.one_scrape, self.one_document = Semaphore(1), Semaphore(1)


routes = Routes[Host]()


@routes.add("GET /metrics", Rule.TOKEN, "Give metrics for Prometheus", {"text/plain": str})
async def metrics(host: Host, request: Request, _: bytes) -> Response:
    parse(query_of(request), NoOptions)
    server = request.connection.server
    async with host.one_scrape:
        measured = [
            *server.metrics.measure(),
            gauge("connections", "Client connections that are open.", len(server.connections)),
            gauge("connections_max", "How many this node accepts.", server.connections_max),
            *host.process.measure(),
        ]
        return Response(200, _METRICS_TYPE, await in_task(asyncio.to_thread(_to_text, measured)))


@routes.add("GET /v1/backup", Rule.ADMIN, "Stream a backup file",
            {"application/octet-stream": None}, query=(ReadOptions,), unused=("consistency",),
            defaults=(("timeout", _BACKUP_TIMEOUT_S),))  # fmt: skip
async def backup(host: Host, request: Request, _: bytes) -> None:
    """It needs a majority. `timeout` bounds the wait for the first byte.

    A node sends two backups at once, and then answers 429. It drops a reader that stalls for 60 s.
    A stream can break after its 200, so check what you saved with `kvstore verify`.
    """
    options = parse({"timeout": str(_BACKUP_TIMEOUT_S)} | query_of(request), ReadOptions)
    if options.consistency != "linearizable":
        raise InvalidRequest("a backup is always linearizable")
    connection, context = request.connection, context_of(request)
    pieces = host.process.stream_backup(options.timeout)
    try:
        piece = None if request.method == b"HEAD" else await in_task(_next(pieces))
        host.process.service.check_token(context)  # The first piece comes after a read barrier.
        if piece is not None:  # Logged first, because a part of a backup has keys in it too.
            host.process.service.audit(context, "began to download a backup")
        request.open_stream(CONTENT_TYPES[ops.ValueType.BYTES], _STALL_S)
        while piece is not None and connection.is_open:
            host.process.service.check_token(context)
            connection.send(piece)
            while connection.blocked:
                await connection.change
            piece = await in_task(_next(pieces))
    finally:
        await in_task(pieces.aclose())


async def _next(pieces: AsyncGenerator[bytes, None]) -> bytes | None:
    return await anext(pieces, None)


def _to_text(measured: list[Metric]) -> bytes:
    from kvstore.metrics.exposition import to_text  # It is slow to load.

    return to_text(measured)
