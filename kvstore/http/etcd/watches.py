"""The handler for `/v3/watch`. One body may create several watches, which share its stream."""

from collections.abc import Callable

import orjson

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, InvalidRequest, KVError
from kvstore.api.operations import Scan
from kvstore.http.bridge import NOTHING_SEEN, Bridge
from kvstore.http.connection import Connection
from kvstore.http.etcd import forms, shapes
from kvstore.http.etcd.errors import result_of
from kvstore.http.etcd.forms import Form, flag, integer
from kvstore.http.etcd.keys import LINEARIZABLE, Pages
from kvstore.http.etcd.messages import Events, Messages
from kvstore.http.request import Request
from kvstore.http.response import JSON
from kvstore.node import Node
from kvstore.state.replies import Json
from kvstore.state.spans import Span
from kvstore.watches.watcher import Subject, Watcher

_FILTERS = "NOPUT", "NODELETE"
_NO_WATCH = -1


class _Create:
    def __init__(self, form: Form) -> None:
        key, end = forms.data(form, "key") or b"\0", forms.data(form, "range_end")
        self.span = forms.span_of(key, end)
        self.is_empty = end not in (b"", b"\0") and end <= key
        start = integer(form, "start_revision")
        self.start = start - 1 if start > 0 else None
        left_out = {forms.choice(f, "a filter", _FILTERS) for f in forms.items(form, "filters")}
        self.events = Events(0 not in left_out, 1 not in left_out)
        self.previous, self.progress = flag(form, "prev_kv"), flag(form, "progress_notify")
        self.watch_id = integer(form, "watch_id")


_Order = _Create | int | None  # Or the id of a watch to cancel, or a request for progress.


def _order_in(form: Form) -> _Order:
    if (inner := form.get("create_request")) is not None:
        return _Create(forms.form_of(inner, "create_request"))
    if (inner := form.get("cancel_request")) is not None:
        return integer(forms.form_of(inner, "cancel_request"), "watch_id")
    if form.get("progress_request") is None:
        raise InvalidRequest("a watch takes create_request, cancel_request or progress_request")
    return None


class WatchHandler:
    def __init__(
        self, node: Node, bridge: Bridge, headers: shapes.Headers, wake: Callable[[], None]
    ) -> None:
        self.node = node
        self.bridge = bridge
        self.headers = headers
        self.held_bytes = 0  # Of unfinished messages, in all streams.
        self._wake = wake

    async def watch(self, request: Request, _: bytes) -> None:
        orders = [_order_in(form) for form in forms.read_stream(await request.read()) or [{}]]
        for order in orders:
            if isinstance(order, _Create):
                request.caller.check_read(order.span)
        await self.bridge.catch_up(request, LINEARIZABLE, NOTHING_SEEN)
        connection, hub = request.connection, self.bridge.service.hub
        stream = _Stream(self, connection)
        with self.bridge.while_allowed(request, stream.fail):
            connection.open_stream(JSON)
            try:
                await stream.obey(orders)
                while connection.is_open and stream.watchers and not stream.ended:
                    for watcher in stream.watchers.values():
                        if watcher.full and not connection.blocked:
                            hub.resume(watcher)
                            self._wake()
                    await connection.change()
            finally:
                stream.end()


class _Stream:
    def __init__(self, handler: WatchHandler, connection: Connection) -> None:
        self.handler = handler
        self.connection = connection
        self.watchers: dict[int, Watcher] = {}
        self.sinks: list[_Sink] = []
        self.ended = False
        self._service = handler.bridge.service
        self._next_id = 0

    async def obey(self, orders: list[_Order]) -> None:
        try:
            for order in orders:
                if self.ended:
                    return
                if isinstance(order, _Create):
                    await self._create(order)
                elif order is None:
                    sent = [watcher.revision for watcher in self.watchers.values()]
                    self._say(_NO_WATCH, min(sent, default=self._service.revision))
                elif watcher := self.watchers.pop(order, None):
                    self._service.hub.remove(watcher)
                    self._say(order, self._service.revision, canceled=True)
        except KVError as error:
            self.fail(error)

    def fail(self, error: KVError) -> None:
        if not self.ended:
            self.connection.send(Messages(self.handler.headers, 0).error(error))
            self.end()

    def end(self) -> None:
        self.ended = True
        for watcher in self.watchers.values():
            self._service.hub.remove(watcher)
        for sink in self.sinks:
            sink.take_held()
        self.connection.poke()
        if self._service.closing and self.connection.blocked:
            self.connection.abort()  # Or a reader that has stalled would hold up the shutdown.

    async def _create(self, create: _Create) -> None:
        now = self._service.revision
        if create.is_empty or (create.watch_id and create.watch_id in self.watchers):
            why = "duplicate watch ID provided on the WatchStream"
            why = "watcher range is empty" if create.is_empty else why
            self._say(_NO_WATCH, now, created=True, canceled=True, cancel_reason=f"mvcc: {why}")
            return
        watch_id = create.watch_id or self._new_id()
        self._say(watch_id, now, created=True)
        start = now + 1 if create.start is None else create.start
        events = create.events._replace(start=start) if start > now + 1 else create.events
        style = Messages(self.handler.headers, watch_id, events, create.progress)
        counters = self.handler.node.replica.machine.keys.counters
        oldest = max(counters.compacted, counters.floor and min(counters.floor + 1, now))
        if start < oldest:
            self.connection.send(style.error(HistoryTrimmed("", oldest_revision=oldest - 1)))
            return
        after = min(max(start - 1, counters.floor), now)
        if start and start == after and events.puts:
            await self._send_puts_at(start, create.span, style)
        if not self.ended:
            self.sinks.append(sink := _Sink(self))
            subject = Subject(create.span, create.previous, style)
            watcher = Watcher(subject, sink, after, owed_progress=False, full=True)
            self._service.watch(watcher)
            self.watchers[watch_id] = watcher

    async def _send_puts_at(self, revision: int, span: Span, style: Messages) -> None:
        """Clients watch from the revision that they have just read, even if it has been trimmed."""
        bridge, scan = self.handler.bridge, Scan(span, revision=revision, paged=True)
        first = result_of(await bridge.scan(self._service.read(scan)))
        pages, events = Pages(bridge, scan, first), []
        page: Json | None = first
        while page:
            rows = [row for row in page["rows"] if row[2] == revision]
            events += [orjson.dumps({"kv": shapes.pair(row)}) for row in rows]
            page = await pages.after(page)
        if events and not self.ended:
            self.connection.send(style.line(revision, events))

    def _new_id(self) -> int:
        while self._next_id in self.watchers:
            self._next_id += 1
        self._next_id += 1
        return self._next_id - 1

    def _say(self, watch_id: int, revision: int, **fields: object) -> None:
        self.connection.send(Messages(self.handler.headers, watch_id).message(revision, **fields))


class _Sink:
    """Clients parse each HTTP chunk as one message, and the hub cuts its pieces anywhere."""

    def __init__(self, stream: _Stream) -> None:
        self._handler = stream.handler
        self._connection = stream.connection
        self._held: list[bytes] = []
        self.end = stream.end

    def send(self, data: bytes) -> bool:
        connection, start = self._connection, 0
        while end := data.find(b"\n", start) + 1:
            line = data[start:end]
            connection.send(self.take_held() + line if self._held else line)
            start = end
        if start < len(data):
            self._held.append(data[start:])
            self._handler.held_bytes += len(data) - start
            if self._handler.held_bytes > limits.REPLIES_BYTES_MAX:
                self.take_held()
                connection.abort()
        return connection.is_open and not connection.blocked

    def take_held(self) -> bytes:
        held = b"".join(self._held)
        self._held.clear()
        self._handler.held_bytes -= len(held)
        return held
