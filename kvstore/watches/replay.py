"""Feed one watcher from the history, at the pace of its connection.

It sends a message of bounded size and then yields, even within a revision. The hub goes on with it
only while the watcher is not paused, so a revision of any size costs one message of memory.
"""

from collections.abc import Callable

from kvstore.state import history
from kvstore.state.budget import Budget
from kvstore.state.keys import Keys
from kvstore.state.reader import Reader, Version
from kvstore.state.spans import as_range, contains
from kvstore.state.state import State
from kvstore.state.steps import SLICE, Steps, seldom_pausing
from kvstore.watches.messages import Event, Message, event_of
from kvstore.watches.watcher import Watcher

_MESSAGE_BYTES = 128 * 1024


def replay(watcher: Watcher, state: Callable[[], State], target: Callable[[], int]) -> Steps[None]:
    """Returns once the watcher has been sent exactly `target()`, with no yield after the check."""
    if watcher.owed_initial:
        yield from _send_initial(watcher, state)
        watcher.owed_initial = False
    serial = None  # Of the last record that was passed, once that is known.
    while True:
        if watcher.owed_progress and not watcher.mid_revision:
            watcher.owed_progress = False
            watcher.offer(Message(watcher.revision, []))
        elif watcher.revision == target():
            return
        elif watcher.revision > target():
            yield SLICE  # The hub is behind this watcher, so give it its turn.
        else:
            keys = state().keys
            keys.check_readable(watcher.revision)
            start = history.serial_at(keys, watcher.revision) if serial is None else serial
            serial, work = _send_next(watcher, keys, start, target())
            yield 32 + work
            continue
        yield 4


def _send_next(watcher: Watcher, keys: Keys, serial: int, target: int) -> tuple[int | None, int]:
    """Offer one message: whole revisions after record `serial`, or a part of one that is too large.

    Returns the serial to go on from, or None if the message was refused; and the work done.
    """
    span, _, with_previous, wanted = watcher.subject
    revision = watcher.revision  # The last that has been read whole.
    if watcher.mid_revision:
        target = revision + 1  # The rest of a split revision is sent by itself.
    events: list[Event] = []
    whole_serial = whole_count = 0  # `serial` and `len(events)` at the end of `revision`.
    size = work = 0
    newest_serial, read = keys.counters.serial, keys.record
    while True:
        record = read(serial + 1) if serial < newest_serial else None
        if record is None or record.revision > revision + 1:
            revision += 1  # That revision has ended. Each has a record, so none is skipped.
            whole_serial, whole_count = serial, len(events)
        if record is None or revision == target or work >= SLICE or size >= _MESSAGE_BYTES:
            break
        serial += 1
        work += 1 + len(record.value) // 4096
        if contains(span, record.key) and (wanted is None or wanted.passes(record)):
            events.append(event := event_of(keys, record, with_previous))
            size += event.size
    work += size // 4096
    if ends_revision := revision > watcher.revision:  # Keep only whole revisions.
        serial, events = whole_serial, events[:whole_count]
    if events or (watcher.mid_revision and ends_revision):
        last = events[-1].record.revision if events else revision
        if not watcher.offer(Message(last, events, not watcher.mid_revision, ends_revision)):
            watcher.revision = events[0].record.revision - 1
            return None, work
        watcher.mid_revision = not ends_revision
    watcher.revision = revision
    return serial, work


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
