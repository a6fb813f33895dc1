"""The handler for `/v3/watch`. One body may create several watches, which share its stream."""

from contextlib import suppress
from functools import cache

import orjson

from kvstore.api.errors import HistoryTrimmed, InvalidRequest, KVError, Unavailable
from kvstore.api.operations import Scan
from kvstore.frontends.contexts import context_of
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.forms import Form, flag, integer
from kvstore.frontends.etcd.gateway.keys import Pages
from kvstore.frontends.etcd.gateway.messages import Events, Messages
from kvstore.frontends.etcd.streams import Stream, Streams, Watch
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import JSON
from kvstore.service.service import Service
from kvstore.state.results import Scanned
from kvstore.state.spans import Span

_FILTERS = "NOPUT", "NODELETE"
_NO_WATCH = -1
_IDLE_CANCEL_MS = 1000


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


_streams_of = cache(Streams)


async def watch(service: Service, request: Request, _: bytes) -> None:
    orders = [_order_in(form) for form in forms.read_stream(await request.read()) or [{}]]
    context, spans = context_of(request), [it.span for it in orders if isinstance(it, _Create)]
    await service.watches.prepare(context, spans)
    stream = Stream(_streams_of(service), request.connection)
    with service.watches.while_allowed(context, stream.fail):
        request.connection.open_stream(JSON)
        try:
            await _Orders(stream, service, request).obey(orders)
            await stream.run()
        except KVError as error:
            stream.fail(error)
        finally:
            stream.end()


class _Orders:
    """Carries out the requests in one stream's body."""

    def __init__(self, stream: Stream, service: Service, request: Request) -> None:
        self._stream = stream
        self._service = service
        self._request = request
        self._next_id = 0
        self._cancel_at_ms = now_ms() + _IDLE_CANCEL_MS

    async def obey(self, orders: list[_Order]) -> None:
        watches = self._stream.watches
        for order in orders:
            if not self._stream.is_live:
                return
            if isinstance(order, _Create):
                await self._create(order)
            elif order is None:
                sent = [watch.after for watch in watches.values()]
                self._say(_NO_WATCH, min([*sent, self._service.revision]))
            elif watch := watches.get(order):
                watch.stop()
                self._say(order, self._service.revision, canceled=True)

    async def _create(self, create: _Create) -> None:
        stream, now = self._stream, self._service.revision
        if create.is_empty or (create.watch_id and create.watch_id in stream.watches):
            why = "duplicate watch ID provided on the WatchStream"
            why = "watcher range is empty" if create.is_empty else why
            self._say(_NO_WATCH, now, created=True, canceled=True, cancel_reason=f"mvcc: {why}")
            return
        watch_id = create.watch_id or self._new_id()
        self._say(watch_id, now, created=True)
        start = now + 1 if create.start is None else create.start
        events = create.events._replace(start=start) if start > now + 1 else create.events
        style = Messages(self._service, watch_id, events, create.progress)
        watch = Watch(stream, create.span, create.previous, style, min(start - 1, now))
        if start < stream.streams.oldest:
            watch.cancel_as_compacted()
        elif start == stream.streams.counters.floor:
            await self._start_at_floor(watch, create.span, start)
        else:
            watch.start()

    async def _start_at_floor(self, watch: Watch, span: Span, floor: int) -> None:
        """The history no longer has that revision's changes, but the keys still show its puts."""
        wanted, stream = watch.style.encode, self._stream
        if floor and wanted.deletes and stream.streams.counters.last_delete >= floor:
            # Not at once, or on an idle store a client would read and watch again without pause.
            with suppress(Unavailable):
                await self._service.reach(floor + 1, self._cancel_at_ms)
            watch.cancel_as_compacted()
            return
        try:
            if floor and wanted.puts:
                await self._send_puts_at(watch, span, floor)
        except HistoryTrimmed:
            watch.cancel_as_compacted()
            return
        if stream.is_live:
            watch.after = floor
            watch.start()

    async def _send_puts_at(self, watch: Watch, span: Span, revision: int) -> None:
        stream, scan = self._stream, Scan(span, revision=revision, paged=True)
        while stream.is_live and not stream.has_room:
            await stream.connection.change()
        stream.writer = watch
        pages, begun = Pages(self._service, self._request, scan, revision), False
        page: Scanned | None = await pages.read()
        while page and stream.is_live:
            if events := [
                {"kv": shapes.pair(row)} for row in page.records if row.revision == revision
            ]:
                before = b"," if begun else watch.style.opening(revision)
                watch.send(before + orjson.dumps(events)[1:-1])
                begun = True
            page = await pages.after(page)
        if begun:
            watch.send(watch.style.closing(revision))
        watch.stop_writing()

    def _new_id(self) -> int:
        while self._next_id in self._stream.watches:
            self._next_id += 1
        self._next_id += 1
        return self._next_id - 1

    def _say(self, watch_id: int, revision: int, **fields: object) -> None:
        self._stream.send(Messages(self._service, watch_id).message(revision, **fields))
