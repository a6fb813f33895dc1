"""`/v1/watch`."""

from kvstore.api.errors import InvalidRequest, KVError, Unavailable, quoted
from kvstore.api.operations import END, Range
from kvstore.api.rest import replies, requests
from kvstore.frontends.rest.exchange import SEEN, start_read
from kvstore.frontends.rest.inputs import ReadOptions, parse, query_of, take
from kvstore.frontends.rest.watch_lines import Format
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.connection import Connection
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.watches.watcher import Subject, Watcher

routes = Routes[Service]()

_CONTENT_TYPES = {
    Format.LINES: b"Content-Type: application/x-ndjson\r\n",
    Format.EVENT_STREAM: b"Content-Type: text/event-stream\r\n",
}


class WatchOptions(requests.Keys, kw_only=True):
    after: requests.Natural | None = None
    initial: bool = False
    previous: bool = False


class _Sink:
    """The hub writes straight to the socket: no handler wakes for an event."""

    def __init__(self, connection: Connection, service: Service) -> None:
        self._connection = connection
        self._service = service
        self.send = connection.send
        self.ended = False

    def end(self) -> None:
        self.ended = True
        self._connection.notify()
        if self._service.closing and self._connection.blocked:
            self._connection.abort()  # Or a reader that has stalled would hold up the shutdown.


@routes.add("GET /v1/watch", Rule.KEYS, "Stream changes, a line for each revision",
            {"application/x-ndjson": replies.WatchLine, "text/event-stream": str},
            query=(WatchOptions, ReadOptions), headers=(*SEEN, "Last-Event-ID"))  # fmt: skip
async def watch(service: Service, request: Request, _: bytes) -> Response | None:
    query = query_of(request)
    options, form = take(query, ReadOptions), parse(query, WatchOptions)
    if last := request.header(b"last-event-id"):
        if not (last.isascii() and last.isdigit() and len(last) <= 18):
            raise InvalidRequest(f"Last-Event-ID is a revision, not {quoted(last)}")
        form.after, form.initial = int(last), False
    as_events = b"text/event-stream" in request.headers.get(b"accept", b"")
    span = form.to_key() or form.to_range() or Range(b"", END)
    style = Format.EVENT_STREAM if as_events else Format.LINES
    subject, connection = Subject(span, style, form.previous), request.connection
    sink, watches = _Sink(connection, service), service.watches
    try:
        context = start_read(service, request, options)[0]
        await watches.prepare(context, [span], form.after)
        after = service.revision if form.after is None else form.after
        # It counts as full until the headers are out, so that a refusal can still be a status.
        watches.add(watcher := Watcher(subject, sink, after, form.initial, full=True))
    except Unavailable as error:
        if not as_events:
            raise
        # A browser tries again when a stream ends, but never after any other status.
        return Response(200, _CONTENT_TYPES[style], style.error(error))

    def end(error: KVError) -> None:
        if watcher in watches.hub.watchers:
            watches.hub.end([watcher], error)

    # It may stall for as long as it likes, since it then catches up from the history.
    connection.open_stream(_CONTENT_TYPES[style])
    with watches.while_allowed(context, end):
        while connection.is_open and not sink.ended and request.method != b"HEAD":
            if watcher.full and not connection.blocked:
                watches.resume(watcher)
            await connection.change()
    watches.hub.remove(watcher)
    return None
