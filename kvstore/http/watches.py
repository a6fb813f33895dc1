"""Handlers for `/v1/watch` and `/v1/history`."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from aiohttp import HttpVersion11, web
from msgspec import Meta

from kvstore.api import limits, requests
from kvstore.api.errors import InvalidRequest, Unavailable, quoted
from kvstore.api.operations import END, Range
from kvstore.http.bridge import Bridge, in_slices
from kvstore.http.inputs import ReadOptions, parse, query_of, take
from kvstore.http.response import COMMON_HEADERS, Response
from kvstore.service import Service
from kvstore.watches.lines import Format
from kvstore.watches.watcher import Subject, Watcher

_CONTENT_TYPES = {Format.LINES: "application/x-ndjson", Format.EVENT_STREAM: "text/event-stream"}
_EVENT_STREAM = b"Content-Type: text/event-stream\r\n"


class _Watch(requests.Keys, kw_only=True):
    after: requests.Natural | None = None
    initial: bool = False
    previous: bool = False


class _HistoryOptions(ReadOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None


class _TimeOptions(ReadOptions, frozen=True, kw_only=True):
    at: Annotated[float, Meta(ge=0, le=1e11)]


class _Connection:
    """A watcher's sink. The hub writes straight to the socket: no task wakes for an event."""

    def __init__(self, request: web.BaseRequest, service: Service) -> None:
        self._service = service
        self._protocol = request.protocol
        self._chunked = request.version >= HttpVersion11
        self.attention = asyncio.Event()
        self.ended = False

    def send(self, data: bytes) -> bool:
        transport = self._protocol.transport
        if transport is None or transport.is_closing():
            self.end()
            return False
        transport.write(b"%x\r\n%s\r\n" % (len(data), data) if self._chunked else data)
        if self._protocol.writing_paused:
            self.attention.set()
            return False
        return True

    def end(self) -> None:
        self.ended = True
        self.attention.set()
        protocol = self._protocol
        if self._service.closing and protocol.writing_paused and protocol.transport:
            protocol.transport.abort()  # Or a reader that has stalled would hold up the shutdown.


class WatchHandlers:
    def __init__(self, bridge: Bridge, wake: Callable[[], None]) -> None:
        self._bridge = bridge
        self._service = bridge.service
        self._wake = wake

    async def watch(self, request: web.BaseRequest, _: bytes) -> web.StreamResponse:
        query = query_of(request)
        options, form = take(query, ReadOptions), parse(query, _Watch)
        if last := request.headers.get("Last-Event-ID"):
            if not (last.isascii() and last.isdigit() and len(last) <= 18):
                raise InvalidRequest(f"Last-Event-ID is a revision, not {quoted(last)}")
            form.after, form.initial = int(last), False
        as_events = "text/event-stream" in request.headers.get("Accept", "")
        span = form.to_key() or form.to_range() or Range(b"", END)
        subject = Subject(span, form.previous, Format.EVENT_STREAM if as_events else Format.LINES)
        sink = _Connection(request, self._service)
        try:
            await self._bridge.catch_up(options, self._bridge.seen_by(request), form.after)
            after = self._service.revision if form.after is None else form.after
            # It counts as full until the headers are out, so that a refusal can still be a status.
            self._service.watch(watcher := Watcher(subject, sink, after, form.initial, full=True))
        except Unavailable as error:
            if not as_events:
                raise
            # A browser tries again when a stream ends, but never after any other status.
            return Response(200, _EVENT_STREAM, subject.format.error(error))

        response = web.StreamResponse(headers=COMMON_HEADERS)
        response.content_type = _CONTENT_TYPES[subject.format]
        try:
            await response.prepare(request)
            while not sink.ended and request.method != "HEAD":
                await request.writer.drain()
                sink.attention.clear()
                self._service.hub.resume(watcher)
                self._wake()
                if not sink.ended:
                    await sink.attention.wait()
        except ConnectionError:
            pass
        finally:
            self._service.hub.remove(watcher)
        return response

    async def history(self, request: web.BaseRequest, key: bytes) -> Response:
        options, seen = parse(query_of(request), _HistoryOptions), self._bridge.seen_by(request)
        requests.check_key(key)
        await self._bridge.catch_up(options, seen)
        page = self._service.history(
            key, min(options.limit, limits.PAGE_ENTRIES_MAX), options.cursor
        )
        return self._bridge.respond(await in_slices(page), seen)

    async def revision_at(self, request: web.BaseRequest, _: bytes) -> Response:
        options, seen = parse(query_of(request), _TimeOptions), self._bridge.seen_by(request)
        await self._bridge.catch_up(options, seen)
        return self._bridge.respond(self._service.revision_at(options.at * 1000), seen)
