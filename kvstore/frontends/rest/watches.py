"""`/v1/watch`."""

from kvstore.api.errors import InvalidRequest, KVError, Unavailable, quoted
from kvstore.api.operations import END, Range
from kvstore.api.rest import replies, requests
from kvstore.frontends.rest.exchange import SEEN, start_read
from kvstore.frontends.rest.inputs import ReadOptions, parse, query_of, take
from kvstore.frontends.rest.watch_lines import Format, encode_event
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.connection import Connection
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.watches.messages import Event, Message, Subject
from kvstore.watches.watcher import TAKEN, TAKEN_NOW_FULL, Delivery

routes = Routes[Service]()

_CONTENT_TYPES = {
    Format.LINES: b"Content-Type: application/x-ndjson\r\n",
    Format.EVENT_STREAM: b"Content-Type: text/event-stream\r\n",
}


class WatchOptions(requests.Keys, kw_only=True):
    after: requests.Natural | None = None
    initial: bool = False
    previous: bool = False


class LineSink:
    """It writes straight to the socket: no handler wakes for an event."""

    def __init__(self, connection: Connection, service: Service, style: Format) -> None:
        self._connection = connection
        self._service = service
        self._style = style
        self.ended = False

    def send(self, message: Message) -> Delivery:
        data = message.encoded or self._style.encode(message)
        return TAKEN if self._connection.send(data) else TAKEN_NOW_FULL

    def prepare(self, events: list[Event]) -> None:
        for event in events:
            event.encoded(encode_event)

    def end(self, error: KVError, mid_revision: bool) -> None:
        if not mid_revision:  # Otherwise the line that is cut short tells the client.
            self._connection.send(self._style.error(error))
        self.ended = True
        self._connection.notify()
        if self._service.closing and self._connection.blocked:
            self._connection.abort()  # Or a reader that has stalled would hold up the shutdown.


@routes.add("GET /v1/watch", Rule.KEYS, "Stream changes, a line for each revision",
            {"application/x-ndjson": replies.WatchLine, "text/event-stream": str},
            query=(WatchOptions, ReadOptions), headers=(*SEEN, "Last-Event-ID"))  # fmt: skip
async def watch(service: Service, request: Request, _: bytes) -> Response | None:
    """Give a `key`, a `prefix`, or `start` and `end`. By default it watches every key, from now on.
    The lines with the `initial` entries have no revision.
    """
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
    sink = LineSink(connection, service, style)
    try:
        context = start_read(service, request, options)[0]
        watcher = await service.watches.open(context, subject, sink, form.after, form.initial)
    except Unavailable as error:
        if not as_events:
            raise
        # A browser tries again when a stream ends, but never after any other status.
        return Response(200, _CONTENT_TYPES[style], style.error(error))
    try:
        # It may stall for as long as it likes, since it then replays from the history.
        request.open_stream(_CONTENT_TYPES[style])
        while connection.is_open and not sink.ended and request.method != b"HEAD":
            if watcher.paused and not connection.blocked:
                service.watches.resume(watcher)
            await connection.change
    finally:
        service.watches.close(watcher)
    return None
