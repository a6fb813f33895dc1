"""etcd's Watch service: carry out the requests on one stream."""

from contextlib import suppress

from kvstore.api.errors import Forbidden, HistoryTrimmed, RateLimited, Unavailable
from kvstore.api.operations import Scan
from kvstore.frontends.etcd.calls import Call, Channel
from kvstore.frontends.etcd.messages import Proto
from kvstore.frontends.etcd.ranges import Pages, span_of
from kvstore.frontends.etcd.revisions import from_etcd
from kvstore.frontends.etcd.streams import NO_WATCH, Stream, Watch, oldest_start
from kvstore.service.futures import pause
from kvstore.state.results import Scanned
from kvstore.state.spans import Span
from kvstore.watches.messages import Event, Filter, Message, Subject

_NO_PUT, _NO_DELETE = 0, 1
_IDLE_CANCEL_MS = 1000
_DENIED = "rpc error: code = PermissionDenied desc = etcdserver: permission denied"


async def watch(call: Call, channel: Channel) -> None:
    """The stream lasts until it has no watch left, and its client can ask for no more."""
    stream = Stream(call, channel)
    server = _WatchServer(stream)
    try:
        while stream.is_live:
            # No request is taken from a client that is not reading, so answers cannot pile up.
            is_read = not call.link.blocked
            stream.give_turn()
            if is_read and not stream.writer and (requests := channel.take()):
                await server.handle(requests)
                await pause()
            elif channel.has_ended and not (stream.watches or stream.outbox.entries):
                break
            else:
                await call.link.change
    finally:
        stream.close()
    if stream.error:
        raise stream.error


def span_in(create: Proto) -> Span:
    return span_of(create.key or b"\0", create.range_end)


class _WatchServer:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._call = stream.call
        self._service = stream.call.service
        self._next_id = 0
        self._cancel_at_ms = 0.0
        self._past_rate: str | None = None  # Why the watches now being created are refused.

    async def handle(self, requests: list[Proto]) -> None:
        stream = self._stream
        if creations := sum(request.HasField("create_request") for request in requests):
            self._call.renew_deadline()
            self._past_rate = await self._admit(creations)
            await self._service.read_barrier(self._call.context)
            self._cancel_at_ms = self._service.runner.now_ms() + _IDLE_CANCEL_MS
        with stream.changing_watches():
            for request in requests:
                if stream.is_live:
                    await self._handle_one(request)

    async def _admit(self, creations: int) -> str | None:
        """Each new watch counts toward the token's rate. A refusal spares the stream's others."""
        context = self._call.context
        context.work = None
        try:
            await self._service.meter.admit(context, "a watch", cost_min=creations)
        except RateLimited as error:
            return error.message
        return None

    async def _handle_one(self, request: Proto) -> None:
        stream = self._stream
        match request.WhichOneof("kind"):
            case "create_request":
                await self._create(request.create_request)
            case "cancel_request":
                if watch := stream.watches.get(request.cancel_request.watch_id):
                    stream.notify(watch.id, self._service.revision, canceled=True)
                    watch.stop()
            case "progress_request":
                stream.owes_progress = bool(stream.watches)  # With none, etcd does not answer.

    async def _create(self, create: Proto) -> None:
        stream, now = self._stream, self._service.revision
        if reason := self._past_rate or self._reason_to_refuse(create):
            stream.notify(NO_WATCH, now, created=True, canceled=True, cancel_reason=reason)
            return
        watch_id = create.watch_id or self._new_id()
        stream.notify(watch_id, now, created=True)
        start = from_etcd(create.start_revision) if create.start_revision else now + 1
        left_out = set(create.filters)
        # Only a start in the future goes into the filter, so that other watches can share a group.
        from_revision = start if start > now + 1 else 0
        wanted = Filter(_NO_PUT not in left_out, _NO_DELETE not in left_out, from_revision)
        encoding = stream.channel.encode_event
        subject = Subject(
            span_in(create), encoding, create.prev_kv, None if wanted == Filter() else wanted
        )
        watch = Watch(stream, watch_id, subject, start - 1, create)
        if start < oldest_start(self._service):
            watch.cancel_as_compacted()
        elif start == self._service.watches.counters.floor:
            await self._start_at_floor(watch, wanted, start)
        else:
            watch.start()

    def _reason_to_refuse(self, create: Proto) -> str | None:
        if create.start_revision < 0:
            return "etcdserver: mvcc: required revision has been compacted"
        try:
            self._call.context.caller.check_read(span_in(create))
        except Forbidden:
            return _DENIED
        if create.range_end not in (b"", b"\0") and create.range_end <= create.key:
            return "mvcc: watcher range is empty"
        if create.watch_id and create.watch_id in self._stream.watches:
            return "mvcc: duplicate watch ID provided on the WatchStream"
        return None

    async def _start_at_floor(self, watch: Watch, wanted: Filter, floor: int) -> None:
        """The history no longer has that revision's changes, but the keys still show its puts."""
        last_delete = self._service.watches.counters.last_delete
        is_whole = not (floor and wanted.deletes and last_delete >= floor)
        if is_whole and floor and wanted.puts:
            is_whole = await self._send_puts(watch)
        if not is_whole:
            # Not at once, or on an idle store a client would read and watch again without pause.
            if self._stream.writer is not watch:
                with suppress(Unavailable):
                    await self._service.reach(floor + 1, self._cancel_at_ms)
            watch.cancel_as_compacted()
        elif self._stream.is_live:
            watch.watcher.revision = floor
            watch.start()

    async def _send_puts(self, watch: Watch) -> bool:
        """Send the puts of a watch's first revision. False means that some of it is lost."""
        stream, subject, revision = self._stream, watch.watcher.subject, watch.after + 1
        stream.give_turn()
        while stream.is_live and stream.is_busy:
            await stream.link.change
            stream.give_turn()
        stream.writer = watch
        pages = Pages(self._call, Scan(subject.span, revision=revision, paged=True), revision)
        begun = False
        try:
            page: Scanned | None = await pages.read()
            while page and stream.is_live:
                puts = [record for record in page.records if record.revision == revision]
                if subject.previous and any(put.version > 1 for put in puts):
                    raise HistoryTrimmed("what these puts replaced has been trimmed")
                if puts:
                    events = [Event(put, put.size) for put in puts]
                    watch.send(Message(revision, events, not begun, is_last_part=False))
                    begun = True
                    await self._call.drain()
                page = await pages.after(page)
        except HistoryTrimmed:
            if not begun:
                stream.stop_writing(watch)
            return False
        if begun:
            watch.send(Message(revision, [], is_first_part=False))
        stream.stop_writing(watch)
        stream.waiting.pop(watch, None)  # The hub has not paused it.
        return True

    def _new_id(self) -> int:
        while self._next_id in self._stream.watches:
            self._next_id += 1
        self._next_id += 1
        return self._next_id - 1
