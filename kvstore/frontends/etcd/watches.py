"""Carry out the requests on one of etcd's watch streams, whichever encoding they came in."""

from contextlib import suppress
from typing import NamedTuple

from kvstore.api.errors import HistoryTrimmed, KVError, Unavailable
from kvstore.api.operations import Scan
from kvstore.frontends.etcd.kv import Pages, span_of
from kvstore.frontends.etcd.streams import Stream, Watch
from kvstore.service.context import RequestContext
from kvstore.state.results import Scanned
from kvstore.state.spans import Span
from kvstore.watches.messages import Event, Filter, Message, Subject

_NO_WATCH = -1
_IDLE_CANCEL_MS = 1000


class Create(NamedTuple):
    key: bytes
    range_end: bytes
    start: int | None
    wanted: Filter
    previous: bool
    reports_progress: bool
    watch_id: int

    @property
    def span(self) -> Span:
        return span_of(self.key, self.range_end)


WatchRequest = Create | int | None  # Or the id of a watch to cancel, or a request for progress.


class WatchServer:
    """Serves one stream. `WatchService.prepare` must have been called for its watches."""

    def __init__(self, stream: Stream, context: RequestContext) -> None:
        self._stream = stream
        self._context = context
        self._service = stream.streams.service
        self._next_id = 0
        self._cancel_at_ms = self._service.runner.now_ms() + _IDLE_CANCEL_MS

    async def serve(self, requests: list[WatchRequest]) -> None:
        stream = self._stream
        try:
            for request in requests:
                if stream.is_live:
                    await self._handle(request)
            await stream.run()
        except KVError as error:
            stream.fail(error)
        finally:
            stream.end()

    async def _handle(self, request: WatchRequest) -> None:
        watches, now = self._stream.watches, self._service.revision
        if isinstance(request, Create):
            await self._create(request)
        elif request is None:
            self._notify(_NO_WATCH, min([now, *(w.watcher.revision for w in watches.values())]))
        elif watch := watches.get(request):
            watch.stop()
            self._notify(request, now, canceled=True)

    async def _create(self, create: Create) -> None:
        stream, now = self._stream, self._service.revision
        if reason := self._reason_to_refuse(create):
            self._notify(_NO_WATCH, now, created=True, canceled=True, cancel_reason=reason)
            return
        watch_id = create.watch_id or self._new_id()
        self._notify(watch_id, now, created=True)
        start = now + 1 if create.start is None else create.start
        # Only a start in the future goes into the filter, so that other watches can share a group.
        wanted = create.wanted._replace(from_revision=start) if start > now + 1 else create.wanted
        encoding = stream.streams.codec, watch_id  # Each response names its watch.
        subject = Subject(
            create.span, encoding, create.previous, None if wanted == Filter() else wanted
        )
        watch = Watch(stream, watch_id, subject, min(start - 1, now), create.reports_progress)
        if start < stream.streams.oldest:
            watch.cancel_as_compacted()
        elif start == self._service.watches.counters.floor:
            await self._start_at_floor(watch, wanted, start)
        else:
            watch.start(self._context)

    def _reason_to_refuse(self, create: Create) -> str | None:
        if create.range_end not in (b"", b"\0") and create.range_end <= create.key:
            return "mvcc: watcher range is empty"
        if create.watch_id and create.watch_id in self._stream.watches:
            return "mvcc: duplicate watch ID provided on the WatchStream"
        return None

    async def _start_at_floor(self, watch: Watch, wanted: Filter, floor: int) -> None:
        """The history no longer has that revision's changes, but the keys still show its puts."""
        if floor and wanted.deletes and self._service.watches.counters.last_delete >= floor:
            # Not at once, or on an idle store a client would read and watch again without pause.
            with suppress(Unavailable):
                await self._service.reach(floor + 1, self._cancel_at_ms)
            watch.cancel_as_compacted()
            return
        try:
            if floor and wanted.puts:
                await self._send_puts_at(watch, floor)
        except HistoryTrimmed:
            watch.cancel_as_compacted()
            return
        if self._stream.is_live:
            watch.watcher.revision = floor
            watch.start(self._context)

    async def _send_puts_at(self, watch: Watch, revision: int) -> None:
        stream, scan = self._stream, Scan(watch.watcher.subject.span, revision=revision, paged=True)
        while stream.is_live and stream.is_busy:
            await stream.connection.change
        stream.writer = watch
        pages, begun = Pages(self._service, self._context, scan, revision), False
        page: Scanned | None = await pages.read()
        while page and stream.is_live:
            if events := [Event(put, put.size) for put in page.records if put.revision == revision]:
                watch.send(Message(revision, events, is_first_part=not begun, is_last_part=False))
                begun = True
            page = await pages.after(page)
        if begun:
            watch.send(Message(revision, [], is_first_part=False))
        watch.stop_writing()

    def _new_id(self) -> int:
        while self._next_id in self._stream.watches:
            self._next_id += 1
        self._next_id += 1
        return self._next_id - 1

    def _notify(self, watch_id: int, revision: int, **fields: bool | str) -> None:
        self._stream.send(self._stream.streams.codec.notice(watch_id, revision, **fields))
