"""Feed one watcher from the history, at the pace of its connection.

It sends a piece at a time, even within a line, and yields after each. The hub resumes it only while
its sink has room, so a revision of any size costs one piece of memory.
"""

from collections.abc import Callable

from msgspec.structs import replace

from kvstore.state import history
from kvstore.state.budget import Budget
from kvstore.state.keys import Keys
from kvstore.state.reader import Reader, Version
from kvstore.state.spans import as_range, contains
from kvstore.state.state import State
from kvstore.state.steps import SLICE, Steps, seldom_pausing
from kvstore.watches.watcher import Watcher

_PIECE_BYTES = 128 * 1024


def replay(watcher: Watcher, state: Callable[[], State], target: Callable[[], int]) -> Steps[None]:
    """Returns, with no pause before it, once the watcher has been sent exactly `target()`."""
    if watcher.owed_initial:
        yield from _send_initial(watcher, state)
        watcher.owed_initial = False
    serial = None
    while True:
        if watcher.owed_progress and not watcher.mid_line:
            watcher.send_progress(watcher.revision)
        elif watcher.revision == target():
            return
        elif watcher.revision > target():
            yield SLICE  # The hub is behind this watcher, so give it its turn.
        else:
            keys = state().keys
            keys.check_readable(watcher.revision)
            start = history.serial_at(keys, watcher.revision) if serial is None else serial
            serial, work = _send_piece(watcher, keys, start, target())
            yield 32 + work
            continue
        yield 4


def _send_piece(watcher: Watcher, keys: Keys, serial: int, target: int) -> tuple[int, int]:
    """Send some of what follows record `serial`. Returns the last record passed, and the cost."""
    span, form, with_previous = watcher.subject
    piece, work = bytearray(), 0
    while True:
        record = keys.record(serial + 1) if serial < keys.counters.serial else None
        if record is None or record.revision > watcher.revision + 1:
            watcher.revision += 1  # Every revision has a record, so none is skipped.
            if watcher.mid_line:
                watcher.mid_line = False
                piece += form.closing(watcher.revision)
        if not record or watcher.revision == target or work >= SLICE or len(piece) >= _PIECE_BYTES:
            break
        serial += 1
        work += 1 + len(record.value) // 4096
        if contains(span, record.key) and (event := form.encode(keys, record, with_previous)):
            piece += b"," if watcher.mid_line else form.opening(record.revision)
            piece += event
            watcher.mid_line = True
    if piece:
        watcher.send(bytes(piece))
    return serial, work + len(piece) // 4096


def _send_initial(watcher: Watcher, state: Callable[[], State]) -> Steps[None]:
    rest, form = as_range(watcher.subject.span), watcher.subject.format
    events: list[bytes] = []
    size = 0

    def visit(key: bytes, found: Version) -> bool:
        nonlocal size
        record = replace(view.load(found), previous=0)  # For this watcher it replaces nothing.
        events.append(form.encode(state().keys, record, watcher.subject.previous))
        size += len(events[-1])
        return size < _PIECE_BYTES

    while True:
        view = Reader(state(), watcher.revision, Budget(limited=False))
        stop = yield from seldom_pausing(view.each(rest, visit))
        if events:
            watcher.send(form.initial(events))
        work = 32 + len(events) + size // 2048
        events.clear()  # Now, since a watcher that stalls stays at the next line.
        yield work
        if stop is None:
            return
        rest, size = rest.beyond(stop, reverse=False), 0
