"""Handlers for `/v1/watch` and `/v1/history`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from msgspec import Meta

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, KVError, Unavailable, quoted
from kvstore.api.operations import END, Range
from kvstore.api.rest import requests
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.inputs import ReadOptions, parse, query_of, take
from kvstore.net.http1.connection import Connection
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.watches.lines import Format
from kvstore.watches.watcher import Subject, Watcher

_CONTENT_TYPES = {
    Format.LINES: b"Content-Type: application/x-ndjson\r\n",
    Format.EVENT_STREAM: b"Content-Type: text/event-stream\r\n",
}


class WatchOptions(requests.Keys, kw_only=True):
    after: requests.Natural | None = None
    initial: bool = False
    previous: bool = False


class HistoryOptions(ReadOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None


class TimeOptions(ReadOptions, frozen=True, kw_only=True):
    at: Annotated[float, Meta(ge=0, le=1e11)]


class _Sink:
    """The hub writes straight to the socket: no handler wakes for an event."""

    def __init__(self, connection: Connection, service: Service) -> None:
        self._connection = connection
        self._service = service
        self.send = connection.send
        self.ended = False

    def end(self) -> None:
        self.ended = True
        self._connection.poke()
        if self._service.closing and self._connection.blocked:
            self._connection.abort()  # Or a reader that has stalled would hold up the shutdown.


class WatchHandlers:
    def __init__(self, bridge: Bridge, wake: Callable[[], None]) -> None:
        self._bridge = bridge
        self._service = bridge.service
        self._wake = wake

    async def watch(self, request: Request, _: bytes) -> Response | None:
        query = query_of(request)
        options, form = take(query, ReadOptions), parse(query, WatchOptions)
        if last := request.header(b"last-event-id"):
            if not (last.isascii() and last.isdigit() and len(last) <= 18):
                raise InvalidRequest(f"Last-Event-ID is a revision, not {quoted(last)}")
            form.after, form.initial = int(last), False
        as_events = b"text/event-stream" in request.headers.get(b"accept", b"")
        span = form.to_key() or form.to_range() or Range(b"", END)
        style = Format.EVENT_STREAM if as_events else Format.LINES
        request.caller.check_read(span)
        subject = Subject(span, form.previous, style)
        connection = request.connection
        sink = _Sink(connection, self._service)
        try:
            await self._bridge.catch_up(request, options, self._bridge.seen_by(request), form.after)
            after = self._service.revision if form.after is None else form.after
            # It counts as full until the headers are out, so that a refusal can still be a status.
            self._service.watch(watcher := Watcher(subject, sink, after, form.initial, full=True))
        except Unavailable as error:
            if not as_events:
                raise
            # A browser tries again when a stream ends, but never after any other status.
            return Response(200, _CONTENT_TYPES[style], style.error(error))

        # It may stall for as long as it likes, since it then catches up from the history.
        connection.open_stream(_CONTENT_TYPES[style])
        with self._bridge.while_allowed(request, partial(self._end, watcher)):
            while connection.is_open and not sink.ended and request.method != b"HEAD":
                if watcher.full and not connection.blocked:
                    self._service.hub.resume(watcher)
                    self._wake()
                await connection.change()
        self._service.hub.remove(watcher)
        return None

    def _end(self, watcher: Watcher, error: KVError) -> None:
        if watcher in self._service.hub.watchers:
            self._service.hub.end([watcher], error)

    async def history(self, request: Request, key: bytes) -> Response:
        options, seen = parse(query_of(request), HistoryOptions), self._bridge.seen_by(request)
        request.caller.check_read(requests.check_key(key))
        await self._bridge.catch_up(request, options, seen)
        page = self._service.history(
            key, min(options.limit, limits.PAGE_ENTRIES_MAX), options.cursor
        )
        return self._bridge.respond(await self._bridge.scan_for(request, page), seen)

    async def revision_at(self, request: Request, _: bytes) -> Response:
        options, seen = parse(query_of(request), TimeOptions), self._bridge.seen_by(request)
        await self._bridge.catch_up(request, options, seen)
        return self._bridge.respond(self._service.revision_at(options.at * 1000), seen)
