"""Feed one watcher from the history, at the pace of its connection.

It sends a message of bounded size and then yields, even within a revision. The hub goes on with it
only while the watcher is not paused, so a revision of any size costs one message of memory.
"""

from collections.abc import Callable, Iterable

from kvstore.api.limits import INTEGER_MAX
from kvstore.state import history
from kvstore.state.budget import Budget
from kvstore.state.keys import Keys
from kvstore.state.reader import Reader, Version
from kvstore.state.spans import as_range
from kvstore.state.state import State
from kvstore.state.steps import SLICE, Steps, seldom_pausing
from kvstore.watches.history_index import HistoryIndex
from kvstore.watches.messages import Event, Message, event_of
from kvstore.watches.watcher import Watcher

_MESSAGE_BYTES = 128 * 1024
_MISSES_MAX = 4  # Changes to other keys, beyond one for each event, before it turns to the index.
_TURN_COST, _SEND_COST = 8, 24  # In rows.


def replay(
    watcher: Watcher,
    state: Callable[[], State],
    index: HistoryIndex,
    present: Callable[[], tuple[int, int]],
) -> Steps[None]:
    """`present` gives a revision and the serial of its last record.

    Returns once the watcher has been sent exactly that revision, with no yield after the check.
    """
    if watcher.owed_initial:
        yield from _send_initial(watcher, state)
        watcher.owed_initial = False
    span = watcher.subject.span
    serial = None  # Of the last record that was passed, once that is known.
    is_busy = True  # While most changes are to its span, the index would only add work.
    while True:
        revision, newest = present()
        if watcher.owed_progress and not watcher.mid_revision:
            watcher.owed_progress = False
            watcher.offer(Message(watcher.revision, []))
            yield 4
            continue
        if watcher.revision == revision:
            return
        if watcher.revision > revision:
            yield SLICE  # The hub is behind this watcher, so give it its turn.
            continue
        keys = state().keys
        keys.check_readable(watcher.revision)
        if isinstance(span, bytes) and not keys.change_of(span, watcher.revision):
            watcher.revision = revision
            return
        start = history.serial_at(keys, watcher.revision) if serial is None else serial
        serials: Iterable[int]
        if is_busy:
            serials, end, work = range(start + 1, newest + 1), newest, 0
        else:
            serials, end, work = index.search(keys, as_range(span), start, newest)
        if end == start:
            index.wait(watcher, start)
            watcher.awaits_index, serial = True, start
        else:
            serial, sent, cost = _send_next(watcher, keys, serials, end, revision, newest)
            is_busy = serial is None or 2 * sent >= serial - start
            work += cost
        yield _TURN_COST + work


def _send_next(
    watcher: Watcher, keys: Keys, serials: Iterable[int], end: int, revision: int, newest: int
) -> tuple[int | None, int, int]:
    """Offer one message: whole revisions, or a part of one that is too large.

    `serials` include all of the watcher's changes up to serial `end`. Returns the serial to go on
    from, or None if the message was refused; the number of events sent; and the work done.
    """
    events, event_serials, end, work = _read_events(watcher, keys, serials, end)
    if end < newest:
        following = keys.peek(end + 1)
        revision = following.revision - 1  # The last that has been passed whole.
        work += following.cost
    if ends_revision := revision > watcher.revision:
        while events and events[-1].record.revision > revision:  # Keep only whole revisions.
            events.pop()
            end = event_serials.pop() - 1
    if events or (watcher.mid_revision and ends_revision):
        last = events[-1].record.revision if events else watcher.revision + 1
        work += _SEND_COST
        if not watcher.offer(Message(last, events, not watcher.mid_revision, ends_revision)):
            watcher.revision = events[0].record.revision - 1
            return None, 0, work
        watcher.mid_revision = not ends_revision
    watcher.revision = revision
    return end, len(events), work


def _read_events(
    watcher: Watcher, keys: Keys, serials: Iterable[int], end: int
) -> tuple[list[Event], list[int], int, int]:
    """The events for one message; their serials; the last serial passed; and the work done."""
    span, _, with_previous, wanted = watcher.subject
    watched, read = as_range(span), keys.record
    low, high = watched.start or b"\0", watched.end  # The empty key is that of a job's record.
    # The rest of a split revision is sent by itself.
    revision_max = watcher.revision + 1 if watcher.mid_revision else INTEGER_MAX
    events: list[Event] = []
    event_serials: list[int] = []
    size = work = misses = 0
    for serial in serials:
        record = read(serial)
        work += 1 + len(record.value) // 4096
        if record.revision > revision_max:
            end = serial - 1
            break
        if not low <= record.key < high:
            misses += 1
        elif wanted is None or wanted.passes(record):
            events.append(event := event_of(keys, record, with_previous))
            event_serials.append(serial)
            size += event.size
        if work >= SLICE or size >= _MESSAGE_BYTES or misses > len(events) + _MISSES_MAX:
            end = serial
            break
    return events, event_serials, end, work + size // 4096


def _send_initial(watcher: Watcher, state: Callable[[], State]) -> Steps[None]:
    """Send the keys as they were at the watcher's revision."""
    rest = as_range(watcher.subject.span)
    events: list[Event] = []
    size = 0

    def visit(key: bytes, found: Version) -> bool:
        nonlocal size
        record = view.load(found)
        events.append(event := Event(record, record.size, watcher.subject.previous))
        size += event.size
        return size < _MESSAGE_BYTES

    while True:
        view = Reader(state(), watcher.revision, Budget(limited=False))
        stop = yield from seldom_pausing(view.each(rest, visit))
        if events:
            watcher.offer(Message(watcher.revision, events, is_initial=True))
        work = 32 + len(events) + size // 2048
        events = []  # Free them now, because a paused watcher may stay at this yield for long.
        yield work
        if stop is None:
            return
        rest, size = rest.beyond(stop, reverse=False), 0
