"""Feed all the watchers of one node.

Those that are current are grouped by subject, in an index by span. Each new record is matched once,
and each group shares one message. A watcher whose sink is full, or refuses a message, leaves its
group and is paused. Once resumed, it replays the history until it can join again. It all runs
as one generator, so watchers join only between messages.
"""

from collections import OrderedDict, deque
from collections.abc import Callable

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, KVError, Overloaded, Unavailable
from kvstore.state import history
from kvstore.state.spans import weight
from kvstore.state.state import State
from kvstore.state.steps import SLICE, Steps
from kvstore.watches.history_index import HistoryIndex
from kvstore.watches.messages import Event, Message, Subject, event_of
from kvstore.watches.progress import ProgressRequests
from kvstore.watches.replay import replay
from kvstore.watches.watched_spans import WatchedSpans
from kvstore.watches.watcher import REFUSED, TAKEN, Watcher

PROGRESS_MS = 5000
CUT_OFF_MS = 5000

_ROUND_BYTES = 256 * 1024  # A round ends with the revision whose events reach this.
_SEND_COST = 3  # A write to a socket, in rows.
_JOIN_COST = 12


class _Group:
    __slots__ = ("subject", "watchers")

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.watchers: dict[Watcher, None] = {}


_Owed = dict[_Group, list[Event] | None]  # None if they are too large to hold at once.


class Hub:
    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state
        self.watchers: dict[Watcher, None] = {}
        self.progress_requests = ProgressRequests()
        self._weight = 0  # Of all that they watch.
        self._groups: dict[Subject, _Group] = {}
        self._spans: WatchedSpans[_Group] = WatchedSpans()
        self._history = HistoryIndex()
        self._turns_left = 0  # For those behind, before the history's index has its turn.
        self._behind: dict[Watcher, Steps[None]] = {}
        self._ready: OrderedDict[Watcher, None] = OrderedDict()  # Those behind that can go on.
        self._progress: deque[tuple[float, Watcher]] = deque()  # When each is next due a report.
        self._revision = self._serial = 0  # The groups have been sent everything up to here.
        self._latest_keys_after = 0  # The serial at which `Keys.latest_keys` was last emptied.
        self._round: Steps[None] | None = None
        self._now_ms = self._connected_ms = 0.0

    def add(self, watcher: Watcher, now_ms: float) -> None:
        """Start a watch after its `revision`, which this node must have reached."""
        if self._weight + (its_weight := weight(watcher.subject.span)) > limits.WATCHERS_MAX:
            raise Overloaded("this node has too many watchers")
        keys = self._state().keys
        keys.check_readable(watcher.revision)
        if not self.watchers:
            self._round, self._connected_ms = None, now_ms
            self._progress.clear()
            self._skip_to_present()
        self.watchers[watcher] = None
        self._weight += its_weight
        self._progress.append((now_ms + PROGRESS_MS, watcher))
        self._fall_behind(watcher)

    def resume(self, watcher: Watcher) -> None:
        watcher.paused = False
        self._wake(watcher)

    def remove(self, watcher: Watcher) -> None:
        if watcher in self.watchers:
            del self.watchers[watcher]
            self._weight -= weight(watcher.subject.span)
        self._behind.pop(watcher, None)
        self._ready.pop(watcher, None)
        self._leave_group(watcher)

    def end(self, watchers: list[Watcher], error: KVError) -> None:
        for watcher in watchers:
            if watcher in self.watchers:  # The end of one may remove others on its connection.
                self.remove(watcher)
                watcher.sink.end(error, watcher.mid_revision)

    def advance(self, now_ms: float, keeping_up: bool) -> bool:
        """Do one slice of work. Returns whether there is more."""
        self._now_ms = now_ms
        if keeping_up:
            self._connected_ms = now_ms
        elif now_ms - self._connected_ms >= CUT_OFF_MS:
            error = Unavailable("this node is cut off from the majority; resume on another")
            # Initial entries are as of one past revision, so they need no majority.
            self.end([watcher for watcher in self.watchers if not watcher.owed_initial], error)
        if not self._round:
            self._skip_unwatched()
            self._answer_progress_requests()
        work = 0
        while self._round or self._has_work():
            self._round = self._round or self._run_round()
            for cost in self._round:
                if (work := work + cost) >= SLICE:
                    return True
            self._round = None
            self._answer_progress_requests()
        return False

    def _answer_progress_requests(self) -> None:
        if self.progress_requests.waiting:
            self.progress_requests.answer(self._revision, self._behind.keys())

    def _has_work(self) -> bool:
        return bool(self.watchers) and (
            self._revision < self._state().revision
            or bool(self._ready or self._history.waiting)
            or self._progress[0][0] <= self._now_ms
        )

    def _run_round(self) -> Steps[None]:
        if not self._groups:
            self._skip_to_present()
        elif self._revision < self._state().revision:
            yield from self._feed_groups()
        if self._ready or self._history.waiting:
            yield from self._feed_those_behind()
        if self._progress and self._progress[0][0] <= self._now_ms:
            yield from self._report_progress()

    def _report_progress(self) -> Steps[None]:
        reports: dict[object, Message] = {}  # By encoding.
        while self._progress and self._progress[0][0] <= self._now_ms:
            watcher = self._progress.popleft()[1]
            if watcher in self.watchers:
                # Rounded, so that many fall due together, and share a round and a message.
                due_ms = self._now_ms + PROGRESS_MS
                self._progress.append((due_ms - due_ms % (PROGRESS_MS / 100), watcher))
                if watcher in self._behind:
                    watcher.owed_progress = True
                    self._wake(watcher)
                else:
                    encoding = watcher.subject.encoding
                    if (report := reports.get(encoding)) is None:
                        report = reports[encoding] = Message(self._revision, [])
                    self._send(watcher, report)
            yield _SEND_COST

    def _skip_unwatched(self) -> None:
        """Move on to the present without reading a record, if nobody watches what has changed."""
        keys = self._state().keys
        counters, latest = keys.counters, keys.latest_keys
        if counters.serial == (after := self._latest_keys_after):
            return
        # The list may have overflowed, or been bypassed by changes that were stored in bulk.
        has_all = after <= self._serial and after + len(latest) == counters.serial
        if has_all and not self._spans.has_any(latest) and keys.end_at(counters.revision):
            self._revision, self._serial = counters.revision, counters.serial
        latest.clear()
        self._latest_keys_after = counters.serial

    def _skip_to_present(self) -> None:
        keys = self._state().keys
        self._revision, self._serial = keys.counters.revision, keys.counters.serial
        if not keys.end_at(self._revision):
            self._serial = history.serial_at(keys, self._revision)  # The next one is half stored.

    def _feed_groups(self) -> Steps[None]:
        start = self._revision
        try:
            owed = yield from self._match()
        except HistoryTrimmed as error:
            self.end([watcher for watcher in self.watchers if watcher not in self._behind], error)
            return
        for group, events in owed.items():
            if events is None:
                for watcher in (watchers := list(group.watchers)):
                    watcher.revision = start
                    self._fall_behind(watcher)
                yield _SEND_COST * len(watchers)
                continue
            if len(events) > SLICE:
                yield from _prepare(group, events)
            message = Message(events[-1].record.revision, events)
            size = 0
            for event in events:
                size += event.size
            cost = _SEND_COST + size // 16_384
            for watcher in list(group.watchers):
                if watcher in group.watchers:
                    self._send(watcher, message)
                    yield cost

    def _match(self) -> Steps[_Owed]:
        """Move on by some whole revisions, and return what each group is owed for them."""
        keys, find = self._state().keys, self._spans.at
        keys.check_readable(self._revision)
        owed: _Owed = {}
        start, last, target = self._serial, self._revision, keys.counters.revision
        serial, size, work = start, 0, 0
        while serial < keys.counters.serial:
            key, revision = (change := keys.peek(serial + 1)).key, change.revision
            if revision > last:
                if last == target or serial - start >= SLICE or size >= _ROUND_BYTES:
                    break
                last = revision
            serial, work = serial + 1, work + 1
            made: dict[bool, Event] = {}  # This record's event, with and without the previous.
            for group in find(key) if key else ():  # A job's record has no key.
                work += 1
                if size >= 4 * _ROUND_BYTES:
                    owed[group] = None
                    continue
                previous, wanted = group.subject.previous, group.subject.filter
                if (event := made.get(previous)) is None:
                    event = made[previous] = event_of(keys, keys.record(serial), previous)
                    size += event.size
                if wanted is None or wanted.passes(event.record):
                    if events := owed.get(group):
                        events.append(event)
                    else:
                        owed[group] = [event]
            if work >= 256:
                yield work // 2
                work = 0
                keys.check_readable(self._revision)
        self._revision, self._serial = last, serial
        return owed

    def _feed_those_behind(self) -> Steps[None]:
        """All who are ready have a turn between two of the index's, so none misses its block."""
        work = 0
        while (self._ready or self._history.waiting) and work < SLICE:
            if self._ready and self._turns_left:
                self._turns_left -= 1
                work += self._give_turn(next(iter(self._ready)))
                continue
            if self._history.waiting:
                woken, cost = self._history.read_awaited(self._state().keys, self._serial)
                work += cost
                for watcher in woken:
                    self._wake(watcher)
            self._turns_left = len(self._ready)
        yield work

    def _give_turn(self, watcher: Watcher) -> int:
        """Returns the work done."""
        del self._ready[watcher]
        watcher.awaits_index = False
        try:
            work = next(self._behind[watcher])
        except StopIteration:
            self._join_group(watcher)
            return _JOIN_COST
        except HistoryTrimmed as error:
            self.end([watcher], error)
            return _SEND_COST
        if not (watcher.paused or watcher.awaits_index):
            if watcher.revision == self._revision and not watcher.owed_progress:
                self._join_group(watcher)  # By its next turn, the hub may have moved on.
                return work + _JOIN_COST
            self._ready[watcher] = None
        return work

    def _send(self, watcher: Watcher, message: Message) -> None:
        """Send a watcher in a group all that it is owed, or else hold it back."""
        if (delivery := watcher.sink.send(message)) is TAKEN:
            return
        watcher.paused = True
        if delivery is REFUSED:
            watcher.revision = message.events[0].record.revision - 1
        else:
            watcher.revision = self._revision
        self._fall_behind(watcher)

    def _fall_behind(self, watcher: Watcher) -> None:
        self._leave_group(watcher)
        self._behind[watcher] = replay(watcher, self._state, self._history, self._present)
        self._wake(watcher)

    def _wake(self, watcher: Watcher) -> None:
        if watcher in self._behind and not watcher.paused:
            self._ready[watcher] = None

    def _present(self) -> tuple[int, int]:
        return self._revision, self._serial

    def _join_group(self, watcher: Watcher) -> None:
        del self._behind[watcher]
        if (group := self._groups.get(watcher.subject)) is None:
            group = self._groups[watcher.subject] = _Group(watcher.subject)
            self._spans.add(watcher.subject.span, group)
        group.watchers[watcher] = None

    def _leave_group(self, watcher: Watcher) -> None:
        if (group := self._groups.get(watcher.subject)) and watcher in group.watchers:
            del group.watchers[watcher]
            if not group.watchers:
                del self._groups[watcher.subject]
                self._spans.remove(watcher.subject.span, group)


def _prepare(group: _Group, events: list[Event]) -> Steps[None]:
    for start in range(0, len(events), SLICE):
        if watcher := next(iter(group.watchers), None):
            watcher.sink.prepare(events[start : start + SLICE])
            yield SLICE
