"""How a watch is written: a JSON line for each revision, or the same as server-sent events."""

from enum import Enum

from kvstore.api.errors import KVError
from kvstore.api.rest import replies
from kvstore.frontends.rest import encoding
from kvstore.watches.messages import Event, Message

# A stored JSON value may be laid out over lines. Outside strings, a space means the same.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def encode_event(event: Event) -> bytes:
    shown = encoding.event(event.record)
    if event.with_previous:
        shown.previous = encoding.entry(event.previous) if event.previous else None
    return replies.encode(shown).translate(_ONE_LINE)


class Format(Enum):
    LINES = (b"", b"\n")
    EVENT_STREAM = (b"data: ", b"\n\n")

    def __init__(self, start: bytes, end: bytes) -> None:
        self._start, self._end = start, end
        self._opening = start + b'{"revision":%d,"events":['

    def encode(self, message: Message) -> bytes:
        """It is kept in `message.encoded`, for the other watchers of the same subject."""
        if message.is_initial:
            data = self._initial(message)
        elif not (message.is_first_part and message.is_last_part):
            data = self._part(message)
        elif len(events := message.events) == 1:  # The commonest case is spared the grouping.
            data = self.line(message.revision, [events[0].encoded(encode_event)])
        else:
            data = self._lines(message)
        message.encoded = data
        return data

    def error(self, error: KVError) -> bytes:
        return self._start + replies.encode(replies.Error.of(error)) + self._end

    def line(self, revision: int, events: list[bytes]) -> bytes:
        if self._start:
            return b"".join((self._opening % revision, b",".join(events), self._closing(revision)))
        return b'{"revision":%d,"events":[%b]}\n' % (revision, b",".join(events))

    def _lines(self, message: Message) -> bytes:
        by_revision: dict[int, list[bytes]] = {} if message.events else {message.revision: []}
        for event in message.events:
            by_revision.setdefault(event.record.revision, []).append(event.encoded(encode_event))
        return b"".join([self.line(*line) for line in by_revision.items()])

    def _part(self, message: Message) -> bytes:
        data = b",".join(map(encode_event, message.events))
        if message.is_first_part:
            data = self._opening % message.revision + data
        elif data:
            data = b"," + data
        return data + self._closing(message.revision) if message.is_last_part else data

    def _initial(self, message: Message) -> bytes:
        events = b",".join(map(encode_event, message.events))
        return b'%s{"initial":true,"events":[%s]}%s' % (self._start, events, self._end)

    def _closing(self, revision: int) -> bytes:
        # The id comes last, so that a browser never resumes after an event that it only began.
        return b"]}\nid: %d\n\n" % revision if self._start else b"]}\n"
