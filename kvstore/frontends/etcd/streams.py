"""Several watches on one stream, which holds little however slow its reader is.

While the stream is full, a watch refuses the hub's message and waits its turn. The hub holds it
back, and replays from that message once it is resumed. A watch with no events to send stays
current, so it never falls out of the history because another is slow.

Nothing comes between the fragments of a revision, since etcd's client would lose it. No report of
progress is ahead of an event that is still to come, or behind one that was sent.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, KVError
from kvstore.frontends.etcd.calls import Batch, Call, Channel
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.outbox import Outbox, held_on
from kvstore.frontends.etcd.revisions import to_etcd
from kvstore.service.service import Service
from kvstore.watches.messages import Event, Message, Subject
from kvstore.watches.watcher import REFUSED, TAKEN, TAKEN_NOW_FULL, Delivery, Watcher

NO_WATCH = -1


def oldest_start(service: Service) -> int:
    """Where a watch may start. Clients start at the revision they have read, trimmed or not."""
    counters = service.watches.counters
    kept = counters.floor and min(counters.floor + 1, counters.revision)
    return max(counters.compacted, kept)


class Stream:
    def __init__(self, call: Call, channel: Channel) -> None:
        self.call = call
        self.channel = channel
        self.link = call.link
        self.outbox = Outbox(call, channel)
        self.watches: dict[int, Watch] = {}
        self.waiting: dict[Watch, None] = {}  # Those that are paused, in that order.
        self.writer: Watch | None = None  # The one that is part of the way through a revision.
        self.error: KVError | None = None
        self._deferred: list[Proto] = []  # Notices that wait for the writer.
        self.owes_progress = False

    @property
    def is_live(self) -> bool:
        return self.link.is_open and not self.error

    @property
    def is_busy(self) -> bool:
        return self.writer is not None or self.link.blocked or bool(self.outbox.entries)

    @property
    def can_queue(self) -> bool:
        """Whether whole revisions may wait in the outbox. A lone watch gains nothing by that."""
        return not (self.writer or self.waiting) and len(self.watches) > 1 and self.outbox.has_room

    def give_turn(self) -> None:
        """Resume one watch, or the hub would read a message for all each time that one is sent."""
        self.outbox.flush()
        while self.waiting and not self.link.blocked:
            if (watch := self.writer or next(iter(self.waiting))) not in self.waiting:
                return
            del self.waiting[watch]
            if watch.resume():
                return

    def notify(self, watch_id: int, revision: int, **fields: object) -> None:
        notice = self.call.stamp(pb.WatchResponse(watch_id=watch_id, **fields), revision)
        if self.writer:
            self._deferred.append(notice)
        elif not self.error:
            self.outbox.send(notice)

    @contextmanager
    def changing_watches(self) -> Iterator[None]:
        """Report no progress within this block, and afterwards count the watches that it made."""
        service, watches = self.call.service, self.watches.values()
        service.watches.cancel_progress(self._report_progress)
        yield
        if self.owes_progress:
            # It comes once each watch has started, and has been sent all that this node has now.
            revision = max(service.revision, *(watch.after for watch in watches))
            watchers = {watch.watcher for watch in watches}
            service.watches.await_progress(watchers, revision, self._report_progress)

    def add(self, watch: "Watch") -> None:
        self.watches[watch.id] = watch

    def remove(self, watch: "Watch") -> None:
        self.watches.pop(watch.id, None)
        self.waiting.pop(watch, None)
        self.stop_writing(watch)
        if not self.watches:
            self.owes_progress = False
            self.call.service.watches.cancel_progress(self._report_progress)
        self.link.notify()

    def stop_writing(self, watch: "Watch") -> None:
        if self.writer is watch:
            self.writer = None
            while self._deferred:
                self.outbox.send(self._deferred.pop(0))
            self.link.notify()

    def fail(self, error: KVError) -> None:
        self.error = self.error or error
        self.close()

    def close(self) -> None:
        self._deferred.clear()
        self.outbox.clear()
        for watch in list(self.watches.values()):
            watch.stop()
        if self.call.service.closing and self.link.blocked:
            self.link.abort()  # Or a reader that has stalled would hold up the shutdown.

    def _report_progress(self, revision: int) -> None:
        self.owes_progress = False
        self.notify(NO_WATCH, revision)


class Watch:
    """A `Sink`. Unless its client takes fragments, it joins the parts of a revision."""

    def __init__(
        self, stream: Stream, watch_id: int, subject: Subject, after: int, create: Proto
    ) -> None:
        service = stream.call.service
        self.id = watch_id
        self.after = after  # It wants the revisions after this one, which may be in the future.
        self.watcher = Watcher(subject, self, min(after, service.revision), owed_progress=False)
        self._stream = stream
        self._reports_progress: bool = create.progress_notify
        self._takes_fragments: bool = create.fragment
        self._is_idle = True  # It has sent no event since progress was last due.
        self._starts_at_compaction = after + 1 == service.watches.counters.compacted
        self._is_compacted = False
        self._parts: list[bytes] = []
        self._held = held_on(service)
        stream.add(self)

    def start(self) -> None:
        call = self._stream.call
        try:
            call.service.watches.start(call.context, self.watcher)
        except HistoryTrimmed:
            self.cancel_as_compacted()

    def resume(self) -> bool:
        """False means that it was canceled instead."""
        if self._is_compacted:
            self.watcher.revision = self.after
            self.cancel_as_compacted()
        else:
            self._stream.call.service.watches.resume(self.watcher)
        return not self._is_compacted

    def stop(self) -> None:
        self._stream.call.service.watches.close(self.watcher)
        self._take_parts()
        self._stream.remove(self)

    def cancel_as_compacted(self) -> None:
        stream, missed = self._stream, self.watcher.revision + 1
        oldest = to_etcd(max(oldest_start(stream.call.service), missed + 1))
        self._take_parts()
        revision = stream.call.service.revision
        stream.notify(self.id, revision, canceled=True, compact_revision=oldest)
        self.stop()

    def send(self, message: Message) -> Delivery:
        stream = self._stream
        if not stream.is_live:
            return TAKEN_NOW_FULL
        if message.is_first_part:
            if not message.events:
                self._report_progress(message.revision)
                return TAKEN
            is_its_turn = stream.writer is self or not stream.is_busy
            if not (is_its_turn or (message.is_last_part and stream.can_queue)):
                stream.waiting[self] = None
                return REFUSED
        if self._starts_at_compaction and self._shows_compacted_version(message):
            # The hub is in the middle of this watcher's turn, so `resume` cancels it.
            self._is_compacted, stream.waiting[self] = True, None
            stream.link.notify()
            return TAKEN_NOW_FULL
        self._is_idle = False
        if (batch := message.encoded) is None:
            response = stream.call.stamp(pb.WatchResponse(), message.revision)
            batch = message.encoded = Batch(response, self._encode(message.events))
        if not (message.is_first_part and message.is_last_part):
            return self._send_part(batch, message.is_last_part)
        stream.outbox.send_batch(batch, self.id)
        if stream.waiting:
            stream.link.notify()
        return TAKEN

    def prepare(self, events: list[Event]) -> None:
        self._encode(events)  # Each event keeps its encoding.

    def end(self, error: KVError, mid_revision: bool) -> None:
        if isinstance(error, HistoryTrimmed):
            self.cancel_as_compacted()
        else:
            self._stream.fail(error)

    def _encode(self, events: list[Event]) -> bytes:
        encode = self._stream.channel.encode_event
        return b"".join([event.encoded(encode) for event in events])

    def _shows_compacted_version(self, message: Message) -> bool:
        """Whether a `prev_kv` is from before the compaction. etcd would leave it out in silence."""
        start = self.after + 1
        self._starts_at_compaction = message.revision == start
        return any(event.previous and event.record.revision == start for event in message.events)

    def _report_progress(self, revision: int) -> None:
        stream = self._stream
        is_due = self._reports_progress and self._is_idle and revision >= self.after
        if is_due and not stream.is_busy:
            stream.notify(self.id, revision)
        self._is_idle = True

    def _send_part(self, batch: Batch, is_last: bool) -> Delivery:
        """Only a replay splits a revision, so no other watch shares this batch."""
        stream = self._stream
        stream.writer = self
        if self._takes_fragments:
            batch.response.fragment = not is_last
            stream.channel.send_batch(batch, self.id)
        elif is_last:
            whole = Batch(batch.response, self._take_parts() + batch.events)
            stream.channel.send_batch(whole, self.id)
        else:
            self._hold(batch.events)
        if is_last:
            stream.stop_writing(self)
        elif self._takes_fragments and stream.link.blocked:
            stream.waiting[self] = None
            return TAKEN_NOW_FULL
        return TAKEN

    def _hold(self, part: bytes) -> None:
        self._parts.append(part)
        self._held.unfinished_bytes += len(part)
        if self._held.unfinished_bytes > limits.REPLIES_BYTES_MAX:
            self._take_parts()
            self._stream.link.abort()

    def _take_parts(self) -> bytes:
        held = b"".join(self._parts)
        self._parts.clear()
        self._held.unfinished_bytes -= len(held)
        return held
