"""The changes to a range of keys over a stretch of the history, newest first.

There are two ways to find them. Reading the history backwards costs a row for each change to any
key. Starting from each key of the range, and following its versions back, costs a row for each key.
A page begins with the first way, and turns to the second if that promises to be shorter.
"""

from collections.abc import Collection
from heapq import heapify, heappop, heappush
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from kvstore.api import limits
from kvstore.api.operations import Range
from kvstore.state import history
from kvstore.state.budget import reply_size
from kvstore.state.keys import Keys, Record
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid

T = TypeVar("T")

_SAMPLE_RECORDS = 2048  # Read from the history, to learn how common the range's changes are.
_CHUNK_ROWS, _CHUNK_BYTES = 1024, 4 * limits.MIB
_FOLLOW_ROWS = 2  # What following a key back by one version costs.
_ROWS_PER_STEP = 4  # Rows that are decoded in bulk take this much less time than others.


class Query(NamedTuple):
    keys: Range
    limit: int
    after: int | None = None  # Changes are later than this revision, and no later than the next.
    revision: int | None = None
    since_ms: float | None = None  # Likewise in time, with both ends included.
    until_ms: float | None = None
    before_serial: int | None = None  # Where the last page ended.
    previous: bool = False
    keys_only: bool = False


class Page(NamedTuple):
    changes: list[tuple[Record, Record | None]]  # Each with what it replaced, if that was asked.
    last_serial: int | None  # Where to go on, if there may be more.
    complete: bool  # Whether nothing that was asked for has been trimmed.


class _StartOfRecord(Struct, array_like=True, gc=False):
    key: bytes


class _StartOfHead(Struct, array_like=True, gc=False):
    serial: int


_RECORDS = msgspec.msgpack.Decoder(list[_StartOfRecord])
_HEADS = msgspec.msgpack.Decoder(list[_StartOfHead])


def read(keys: Keys, query: Query) -> Steps[Page]:
    low, high = _bounds(keys, query)
    serials = yield from _find(keys, query.keys, low, high, query.limit + 1)
    changes: list[tuple[Record, Record | None]] = []
    size, last_serial = 0, None
    for at, serial in enumerate(serials):
        if serial <= keys.counters.floor_serial:  # It was trimmed during a pause.
            break
        if at == query.limit or size >= limits.PAGE_BYTES_MAX:
            last_serial = serials[at - 1]
            break
        record = keys.record(serial)
        replaced = keys.record(record.previous) if query.previous and record.previous else None
        changes.append((record, replaced if replaced and replaced.version else None))
        cost = 1
        for each in filter(None, changes[-1]):
            cost += len(each.value) // 4096
            if query.keys_only:
                each.value = b""
            size += reply_size(each)
        yield cost
    return Page(changes, last_serial, _is_complete(keys, query))


def _bounds(keys: Keys, query: Query) -> tuple[int, int]:
    """The changes are after the first of these serials, and no later than the second."""
    counters = keys.counters
    lows = [history.serial_at(keys, max(counters.floor, query.after or 0))]
    highs = [history.serial_at(keys, counters.revision)]
    if query.since_ms is not None:
        lows.append(history.serial_before(keys, hybrid.at(query.since_ms)))
    if query.revision is not None:
        highs.append(history.serial_at(keys, query.revision))
    if query.until_ms is not None:
        highs.append(history.serial_before(keys, hybrid.at(query.until_ms + 1)))
    if query.before_serial is not None:
        highs.append(query.before_serial - 1)
    return max(lows), min(highs)


def _is_complete(keys: Keys, query: Query) -> bool:
    is_recent = query.since_ms is not None and hybrid.at(query.since_ms) > keys.counters.floor_hlc
    return is_recent or (query.after or 0) >= keys.counters.floor


def _find(keys: Keys, span: Range, low: int, high: int, wanted: int) -> Steps[list[int]]:
    """The serials of the newest changes, newest first. There may be more than were wanted."""
    key_count = (yield from keys.counts.measure(span)).keys if keys.counts else 0
    # The more the keys would cost, the longer the history is given to fill the page first.
    sampled_to = max(low, high - _SAMPLE_RECORDS - key_count // 4)
    found = yield from _in_history(keys, span, sampled_to, high, wanted)
    if (missing := wanted - len(found)) <= 0 or sampled_to == low:
        return found
    effort = sampled_to - low  # What the history is expected to take, in rows.
    if found:
        effort = min(effort, (high - sampled_to) * missing // len(found))
    rest = None
    if key_count < effort:
        rest = yield from _by_keys(keys, span, low, sampled_to, missing, effort)
    if rest is None:
        rest = yield from _in_history(keys, span, low, sampled_to, missing)
    return found + rest


def _in_history(keys: Keys, span: Range, low: int, high: int, wanted: int) -> Steps[list[int]]:
    found: list[int] = []
    start, end, limit = span.start or b"\0", span.end, 2  # The empty key is that of a job's record.
    while high > (low := max(low, keys.counters.floor_serial)) and len(found) < wanted:
        rows = keys.rows_back_from(high, min(limit, high - low))
        records = _decode_all(_RECORDS, rows)
        found += [high - at for at, it in enumerate(records) if start <= it.key < end]
        high -= len(rows)
        size = sum(map(len, rows))
        limit = min(4 * limit, _CHUNK_ROWS, 1 + _CHUNK_BYTES * len(rows) // size)
        yield 1 + len(rows) // _ROWS_PER_STEP + size // 4096
    return found


def _by_keys(
    keys: Keys, span: Range, low: int, high: int, wanted: int, effort: int
) -> Steps[list[int] | None]:
    """None means that it took too much effort: the range has many deleted keys or newer changes."""
    if high <= (low := max(low, keys.counters.floor_serial)):
        return []
    since = keys.peek(low + 1).revision - 1
    within: list[int] = []  # The newest changes of keys, as far as the page may need them.
    later: list[int] = []  # Those that are too new, but may lead back to the page.
    rest: Range | None = span
    while rest:
        rows, rest = keys.scan(rest, since, False, _CHUNK_ROWS)
        changed = [it.serial for it in _decode_all(_HEADS, rows.values()) if it.serial > low]
        within += [serial for serial in changed if serial <= high]
        later += [serial for serial in changed if serial > high]
        if len(within) > 2 * wanted:
            within = sorted(within)[-wanted:]
        if (effort := effort - len(rows)) < _FOLLOW_ROWS * len(later):
            return None
        yield (_CHUNK_ROWS if rest else len(rows)) // _ROWS_PER_STEP
    heapify(newest := [-serial for serial in within + later])  # Each key's next change.
    found: list[int] = []
    while newest and len(found) < wanted:
        if (serial := -heappop(newest)) <= max(low, keys.counters.floor_serial):
            break
        if serial <= high:
            found.append(serial)
        change = keys.peek(serial)
        heappush(newest, -change.previous)
        if serial > high and (effort := effort - _FOLLOW_ROWS * change.cost) < 0:
            return None
        yield change.cost
    return found


def _decode_all(decoder: "msgspec.msgpack.Decoder[list[T]]", rows: Collection[bytes]) -> list[T]:
    """Decode rows in one call, as the items of one array. A call for each would take far longer."""
    return decoder.decode(b"".join([b"\xdd", len(rows).to_bytes(4), *rows]))
