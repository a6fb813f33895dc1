"""The history: one key's versions, where a revision or a time falls in it, and compaction."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed, InvalidRequest
from kvstore.state.budget import reply_size
from kvstore.state.keys import Keys, Record
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid


def serial_at(keys: Keys, revision: int) -> int:
    """The serial of the last record at or before a readable revision."""
    kept = _kept(keys)
    return kept.start - 1 + bisect_right(kept, revision, key=lambda s: keys.record(s).revision)


def serial_before(keys: Keys, hlc: int) -> int:
    """The serial of the last record before a stamp, or else that of the last one trimmed."""
    kept = _kept(keys)
    return kept.start - 1 + bisect_left(kept, hlc, key=lambda serial: keys.peek(serial).hlc)


def revision_at(keys: Keys, wall_ms: float) -> int:
    """The revision that the store had at the end of a millisecond."""
    hlc = hybrid.at(wall_ms + 1) - 1
    counters = keys.counters
    if (serial := serial_before(keys, hlc + 1)) > counters.floor_serial:
        revision = keys.peek(serial).revision
        if revision >= counters.floor:  # A restore leaves records below the floor.
            return min(revision, counters.revision)
    if hlc < counters.floor_hlc:
        message = f"that time has been trimmed; the oldest revision kept is {counters.floor}"
        raise HistoryTrimmed(message, oldest_revision=counters.floor)
    return counters.floor


def compact(keys: Keys, revision: int) -> None:
    """This only hides history from etcd's API. It frees nothing, and trimming takes no notice."""
    counters = keys.counters
    keys.check_readable(revision)
    if revision <= counters.compacted:
        message = f"the history is compacted to revision {counters.compacted}"
        raise HistoryTrimmed(message, oldest_revision=counters.compacted)
    counters.compacted = revision


class Versions(NamedTuple):
    """A page of one key's changes, newest first."""

    records: list[Record]
    last_serial: int | None  # Where to go on, if there are more.
    complete: bool  # Whether it reaches back to the key's creation.


def versions(keys: Keys, key: bytes, limit: int, after_serial: int | None) -> Steps[Versions]:
    if after_serial is None:
        head = keys.head(key, since=-1)
        serial, complete = (head.serial, False) if head else (0, not keys.counters.floor)
    else:
        serial, complete = _resume(keys, key, after_serial), False
    page: list[Record] = []
    size = 0
    while serial:
        record = keys.record(serial)
        if record.revision <= keys.counters.revision:
            page.append(record)
            size += reply_size(record)
        if not record.previous:
            return Versions(page, None, record.version == 1)  # Not so for a key copied from etcd.
        yield 2
        if record.revision <= keys.counters.floor:
            break
        if len(page) >= limit or size >= limits.PAGE_BYTES_MAX:
            return Versions(page, serial, False)
        serial = record.previous
    return Versions(page, None, complete)


def _resume(keys: Keys, key: bytes, serial: int) -> int:
    if serial <= keys.counters.serial:
        if (
            serial <= keys.counters.floor_serial
            or keys.record(serial).revision <= keys.counters.floor
        ):
            raise HistoryTrimmed("the rest has been trimmed", oldest_revision=keys.counters.floor)
        if (record := keys.record(serial)).key == key:
            return record.previous
    raise InvalidRequest("the cursor is not from this key's history")


def _kept(keys: Keys) -> range:
    return range(keys.counters.floor_serial + 1, keys.counters.serial + 1)
