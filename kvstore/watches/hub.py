"""Feed all the watchers of one node.

Those that are current are grouped by subject, in an index by span. Each new record is matched once,
and each group shares one encoded chunk. A watcher whose connection is full leaves its group, and
catches up by itself. It all runs as one generator, so watchers join only between chunks.
"""

from collections import deque
from collections.abc import Callable

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, KVError, Overloaded, Unavailable
from kvstore.state import history
from kvstore.state.spans import SpanIndex
from kvstore.state.state import State
from kvstore.state.steps import SLICE, Steps
from kvstore.watches.replay import replay
from kvstore.watches.watcher import Encoder, Subject, Watcher

PROGRESS_MS = 5000
CUT_OFF_MS = 5000

_CHUNK_BYTES = 256 * 1024  # A chunk ends with the revision that reaches this.
_SEND_COST = 3  # A write to a socket, in rows.


class _Group:
    __slots__ = ("subject", "watchers")

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.watchers: dict[Watcher, None] = {}


_Chunks = dict[_Group, dict[int, list[bytes]] | None]  # Events by revision; None if too many.


class Hub:
    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state
        self.watchers: dict[Watcher, None] = {}
        self._groups: dict[Subject, _Group] = {}
        self._index: SpanIndex[_Group] = SpanIndex()
        self._behind: dict[Watcher, Steps[None]] = {}
        self._ready: dict[Watcher, None] = {}  # Those behind whose sinks have room.
        self._progress: deque[tuple[float, Watcher]] = deque()
        self._revision = self._serial = 0  # The groups have been sent everything up to here.
        self._round: Steps[None] | None = None
        self._now_ms = self._connected_ms = 0.0

    def add(self, watcher: Watcher, now_ms: float) -> None:
        """Start a watch after its `revision`, which this node must have reached."""
        if len(self.watchers) >= limits.WATCHERS_MAX:
            raise Overloaded("this node has too many watchers")
        keys = self._state().keys
        keys.check_readable(watcher.revision)
        if not self.watchers:
            self._round, self._connected_ms = None, now_ms
            self._progress.clear()
            self._skip_to_present()
        self.watchers[watcher] = None
        self._progress.append((now_ms + PROGRESS_MS, watcher))
        self._fall_behind(watcher)

    def resume(self, watcher: Watcher) -> None:
        watcher.full = False
        if watcher in self._behind:
            self._ready[watcher] = None

    def remove(self, watcher: Watcher) -> None:
        self.watchers.pop(watcher, None)
        self._behind.pop(watcher, None)
        self._ready.pop(watcher, None)
        self._leave_group(watcher)

    def end(self, watchers: list[Watcher], error: KVError) -> None:
        for watcher in watchers:
            self.remove(watcher)
            if not watcher.mid_line:  # Or else the line that is cut short says as much.
                watcher.send(watcher.subject.format.error(error))
            watcher.sink.end()

    def advance(self, now_ms: float, keeping_up: bool) -> bool:
        """Do one slice of work. Returns whether there is more."""
        self._now_ms = now_ms
        if keeping_up:
            self._connected_ms = now_ms
        elif now_ms - self._connected_ms >= CUT_OFF_MS:
            error = Unavailable("this node is cut off from the majority; resume on another")
            self.end(list(self.watchers), error)
        work = 0
        while self._round or self._has_work():
            self._round = self._round or self._run_round()
            for cost in self._round:
                if (work := work + cost) >= SLICE:
                    return True
            self._round = None
        return False

    def _has_work(self) -> bool:
        return bool(self.watchers) and (
            self._revision < self._state().revision
            or bool(self._ready)
            or self._progress[0][0] <= self._now_ms
        )

    def _run_round(self) -> Steps[None]:
        if not self._groups:
            self._skip_to_present()
        elif self._revision < self._state().revision:
            yield from self._feed_groups()
        if self._ready:
            yield from self._feed_those_behind()
        while self._progress and self._progress[0][0] <= self._now_ms:
            watcher = self._progress.popleft()[1]
            if watcher in self.watchers:
                self._progress.append((self._now_ms + PROGRESS_MS, watcher))
                if watcher in self._behind:
                    watcher.owed_progress = True
                else:
                    self._send(watcher, watcher.subject.format.line(self._revision, []))
            yield _SEND_COST

    def _skip_to_present(self) -> None:
        keys = self._state().keys
        self._revision, self._serial = keys.counters.revision, keys.counters.serial
        if not keys.end_at(self._revision):
            self._serial = history.serial_at(keys, self._revision)  # A large one is half stored.

    def _feed_groups(self) -> Steps[None]:
        start = self._revision
        try:
            chunks = yield from self._match()
        except HistoryTrimmed as error:
            self.end([watcher for watcher in self.watchers if watcher not in self._behind], error)
            return
        for group, events in chunks.items():
            data = group.subject.format.lines(events) if events else b""
            for watcher in list(group.watchers):
                if watcher not in group.watchers:
                    continue
                if events is None:
                    watcher.revision = start
                    self._fall_behind(watcher)
                else:
                    self._send(watcher, data)
                yield _SEND_COST + len(data) // 16_384

    def _match(self) -> Steps[_Chunks]:
        """Move on by some whole revisions, and return what each group is owed for them."""
        keys, find = self._state().keys, self._index.at
        keys.check_readable(self._revision)
        chunks: _Chunks = {}
        start, last, target = self._serial, self._revision, keys.counters.revision
        serial, size, work = start, 0, 0
        while serial < keys.counters.serial:
            key, revision = keys.peek(serial + 1)
            if revision > last:
                if last == target or serial - start >= SLICE or size >= _CHUNK_BYTES:
                    break
                last = revision
            serial, work = serial + 1, work + 1
            encoded: dict[tuple[Encoder, bool], bytes] = {}
            for group in find(key):
                work += 1
                if size >= 4 * _CHUNK_BYTES or (events := chunks.setdefault(group, {})) is None:
                    chunks[group] = None
                    continue
                encode, previous = way = group.subject.format.encode, group.subject.previous
                if (event := encoded.get(way)) is None:
                    event = encoded[way] = encode(keys, keys.record(serial), previous)
                    size += len(event)
                if event:
                    events.setdefault(revision, []).append(event)
            if work >= 256:
                yield work // 2
                work = 0
                keys.check_readable(self._revision)
        self._revision, self._serial = last, serial
        return chunks

    def _feed_those_behind(self) -> Steps[None]:
        work = 0
        while self._ready and work < SLICE:
            watcher = next(iter(self._ready))
            del self._ready[watcher]
            try:
                work += next(self._behind[watcher])
            except StopIteration:
                self._join_group(watcher)
            except HistoryTrimmed as error:
                self.end([watcher], error)
            else:
                if watcher.full:
                    continue
                if watcher.revision == self._revision and not watcher.owed_progress:
                    self._join_group(watcher)  # Now: by its next turn the hub may have moved on.
                else:
                    self._ready[watcher] = None
        yield work

    def _send(self, watcher: Watcher, data: bytes) -> None:
        """Send to a watcher in a group, all that it is owed."""
        watcher.send(data)
        if watcher.full:
            watcher.revision = self._revision
            self._fall_behind(watcher)

    def _fall_behind(self, watcher: Watcher) -> None:
        self._leave_group(watcher)
        self._behind[watcher] = replay(watcher, self._state, lambda: self._revision)
        if not watcher.full:
            self._ready[watcher] = None

    def _join_group(self, watcher: Watcher) -> None:
        del self._behind[watcher]
        if (group := self._groups.get(watcher.subject)) is None:
            group = self._groups[watcher.subject] = _Group(watcher.subject)
            self._index.add(watcher.subject.span, group)
        group.watchers[watcher] = None

    def _leave_group(self, watcher: Watcher) -> None:
        if (group := self._groups.get(watcher.subject)) and watcher in group.watchers:
            del group.watchers[watcher]
            if not group.watchers:
                del self._groups[watcher.subject]
                self._index.remove(watcher.subject.span, group)
