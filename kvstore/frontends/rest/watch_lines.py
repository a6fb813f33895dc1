"""How a watch is written: a JSON line for each revision, or the same as server-sent events."""

from enum import Enum

from kvstore.api.errors import KVError
from kvstore.api.rest import replies
from kvstore.frontends.rest import encoding
from kvstore.state.keys import Keys, Record
from kvstore.watches.watcher import Encoder

# A stored JSON value may be laid out over lines. Outside strings, a space means the same.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def encode_event(keys: Keys, record: Record, with_previous: bool) -> bytes:
    event = encoding.event(record)
    if with_previous:
        previous = keys.record(record.previous) if record.previous else None
        event.previous = encoding.entry(previous) if previous and previous.version else None
    return replies.encode(event).translate(_ONE_LINE)


class Format(Enum):
    LINES = (b"", b"\n")
    EVENT_STREAM = (b"data: ", b"\n\n")

    def __init__(self, start: bytes, end: bytes) -> None:
        self._start, self._end = start, end
        self.encode: Encoder = encode_event

    def opening(self, revision: int) -> bytes:
        return b'%s{"revision":%d,"events":[' % (self._start, revision)

    def closing(self, revision: int) -> bytes:
        # The id comes last, so that a browser never resumes after an event that it only began.
        return b"]}\nid: %d\n\n" % revision if self._start else b"]}\n"

    def line(self, revision: int, events: list[bytes]) -> bytes:
        return self.opening(revision) + b",".join(events) + self.closing(revision)

    def lines(self, events: dict[int, list[bytes]]) -> bytes:
        return b"".join([self.line(*line) for line in events.items()])

    def initial(self, events: list[bytes]) -> bytes:
        return b'%s{"initial":true,"events":[%s]}%s' % (self._start, b",".join(events), self._end)

    def error(self, error: KVError) -> bytes:
        return self._start + replies.encode(replies.Error.of(error)) + self._end
