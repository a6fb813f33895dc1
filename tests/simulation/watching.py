"""A watch as its client has it, and what it should be sent."""

from contextlib import contextmanager
from unittest.mock import patch

import orjson

from kvstore.frontends.rest.watch_lines import Format
from kvstore.state.spans import contains
from kvstore.state.steps import SLICE
from kvstore.watches import history_index, hub, replay
from kvstore.watches.watcher import REFUSED, TAKEN, TAKEN_NOW_FULL
from kvstore_cluster.waiting import Failure
from tests.simulation.referee import require


class Stream:
    """One connection. It is full once `room` bytes are unread."""

    def __init__(self, server, subject, room=1 << 40, refuses=False):
        self.server = server
        self.subject = subject
        self.lines = []  # The whole ones that have been read, decoded.
        self.unread = b""
        self._room = room
        self._refuses = refuses
        self._partial = b""
        self.ended = False

    @property
    def over(self):
        return self.ended or not self._process.alive

    @property
    def error(self):
        return self.lines[-1].get("error", {}).get("code") if self.lines else None

    @property
    def cut_short(self):
        return bool(self._partial)

    def open(self, after=None, initial=False, causal=False):
        """A future of None, or else of a `Failure` or the error that refused it."""

        async def start(service, context):
            self._watcher = await service.watches.open(context, self.subject, self, after, initial)
            self._process = self.server.process

        causal_from = 0 if causal else None
        return self.server.ask(start, if_lost=Failure.UNAVAILABLE, causal_from=causal_from)

    def read(self):
        """Take what has been sent, and return the new lines."""
        events = self.subject.encoding is Format.EVENT_STREAM
        *whole, self._partial = (self._partial + self.unread).split(b"\n\n" if events else b"\n")
        self.unread = b""
        self.lines += (lines := [*map(_decode_event if events else orjson.loads, whole)])
        if not self.over:
            self.server.tell(lambda service: service.watches.resume(self._watcher))
        return lines

    def close(self):
        if self._process.alive:
            self.server.tell(lambda service: service.watches.close(self._watcher))

    def send(self, message):
        """One that `refuses` does as a watch that shares its connection with others."""
        assert not self.ended
        has_changes = message.events and not message.is_initial
        if self._refuses and self._is_full and has_changes and message.is_first_part:
            return REFUSED
        self.unread += message.encoded or self.subject.encoding.encode(message)
        return TAKEN_NOW_FULL if self._is_full and not self._refuses else TAKEN

    def prepare(self, events):
        pass

    def end(self, error, mid_revision):
        if not mid_revision:
            self.unread += self.subject.encoding.error(error)
        self.ended = True

    @property
    def _is_full(self):
        return len(self.unread) >= self._room


class WatchClient:
    """Checks what one client is sent, over all its connections, against what was committed."""

    def __init__(self, referee, subject):
        self.subject = subject
        self.revision = None  # To resume after.
        self._changes = referee.changes
        self._initial = None

    def connect(self, server, initial=False, room=1 << 40, causal=False, refuses=False):
        """Returns a stream, and the future of its opening."""
        stream = Stream(server, self.subject, room, refuses)
        self._initial = [] if initial else None
        return stream, stream.open(self.revision, initial, causal)

    def read(self, stream):
        first = not any("revision" in line for line in stream.lines[-1:])
        for line in stream.read():
            if "error" in line:
                _expect(stream.over and line is stream.lines[-1], "it went on after an error")
            elif "initial" in line:
                _expect(self._initial is not None, "initial entries came in mid-stream")
                self._initial += line["events"]
            elif first:
                first = False
                self._start(line)
            else:
                self._move_on(line)

    def _start(self, line):
        _expect(not line["events"] and self.revision in (None, line["revision"]), f"began {line}")
        self.revision, initial, self._initial = line["revision"], self._initial, None
        if initial is not None:
            newest = {change.record.key: change.record for change in self._between(0, line)}
            due = [_summary(newest[key]) for key in sorted(newest) if newest[key].version]
            _expect([*map(_seen, initial)] == due, f"began with {initial}, not {due}")

    def _move_on(self, line):
        _expect(line["revision"] >= self.revision, f"went back from {self.revision}: {line}")
        changes, events = self._between(self.revision, line), line["events"]
        due = [_summary(change.record) for change in changes]
        _expect([*map(_seen, events)] == due, f"after {self.revision} came {line}, not {due}")
        _expect(all(e["revision"] == line["revision"] for e in events), f"mixed revisions: {line}")
        if self.subject.previous:
            due = [_summary(change.replaced) for change in changes]
            _expect([_seen(e["previous"]) for e in events] == due, f"{line} did not replace {due}")
        self.revision = line["revision"]

    def _between(self, after, line):
        return [
            change
            for revision in range(after + 1, line["revision"] + 1)
            for change in self._changes[revision]
            if contains(self.subject.span, change.record.key)
        ]


@contextmanager
def small_pieces(random):
    """Often makes the hub's bounds tiny, so that a short run reaches them."""
    choice = random.choice
    with (
        patch.multiple(hub, SLICE=choice([1, 8, SLICE]), _ROUND_BYTES=choice([1, 100, 1 << 18])),
        patch.multiple(hub, PROGRESS_MS=choice([50, 5000]), CUT_OFF_MS=choice([200, 5000])),
        patch.multiple(replay, SLICE=choice([1, SLICE]), _MESSAGE_BYTES=choice([1, 1 << 17])),
        patch.multiple(replay, _MISSES_MAX=choice([0, 0, 4])),
        patch.multiple(history_index, SLICE=choice([1, SLICE]), _BYTES_MAX=choice([0, 1 << 20])),
        patch.multiple(history_index, _BLOCK_RECORDS=choice([1, 3, 16, 2048])),
    ):
        yield


def _decode_event(data):
    fields = dict(line.split(b": ", 1) for line in data.split(b"\n"))
    line = orjson.loads(fields[b"data"])
    _expect(int(fields.get(b"id", -1)) == line.get("revision", -1), f"a wrong id: {data}")
    return line


def _seen(event):
    if event:
        return event["key"], event["revision"], event.get("value"), "expired" in event


def _summary(record):
    if record:
        value = record.value.decode() if record.version else None
        return record.key.decode(), record.revision, value, record.expired


def _expect(holds, detail):
    require(holds, "exact watches", detail)
