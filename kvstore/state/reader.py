"""Read the keys as of one revision, with a command's own writes on top.

This is the only way from a request to the stored keys and locks. It charges all that it touches to
the request's budget, and tells an interactive transaction's `Observer` of all that it reads. So no
kind of read can escape the limit on work, or the validation at a commit.
"""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Protocol

from kvstore.api.errors import HistoryTrimmed
from kvstore.api.operations import FenceCondition, Range, ValueType
from kvstore.state.budget import Budget
from kvstore.state.keys import Head, Record, decode_head
from kvstore.state.spans import Span
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore.storage.tables import Layer, merge, with_rest

Version = Head | Record  # A key that exists. `Reader.load` gives its value.
Visit = Callable[[bytes, Version], bool]  # Returns whether to go on.

_Chunk = Mapping[bytes, bytes | Record]  # A stored key's encoded `Head`, or a staged `Record`.
_CHUNK_FIRST, _CHUNK_MAX = 32, 512  # Chunks grow, so a scan reads ahead in proportion to its use.
_SEEK_ROWS = 4  # What starting a scan is charged.


def without_value(key: bytes, found: Version) -> Record:
    numbers = found.revision, found.created, found.version
    return Record(key, b"", ValueType.TEXT, *numbers, hlc=0, previous=0, lease=found.lease)


class Observer(Protocol):
    def on_read(self, span: Span) -> None: ...
    def on_fence(self, fence: FenceCondition, held: bool) -> None: ...


class Reader:
    def __init__(
        self, state: State, revision: int, budget: Budget, observer: Observer | None = None
    ) -> None:
        self.__state = state
        self.__keys = state.keys
        self.__observer = observer
        self._staged: Layer[Record] = Layer()
        self.budget = budget
        self.revision = revision
        self.walked = 0  # Newer records that were stepped over on the way back to `revision`.

    def at(self, revision: int | None) -> "Reader":
        """A reader of a revision that the request named. That cannot change, so nobody is told."""
        if revision is None:
            return self
        self.__keys.check_readable(revision)
        return Reader(self.__state, revision, self.budget)

    def without_own_writes(self) -> "Reader":
        self.__keys.check_readable(self.revision)
        return Reader(self.__state, self.revision, self.budget, self.__observer)

    def check_not_compacted(self) -> None:
        if self.revision < (oldest := self.__keys.counters.compacted):
            raise HistoryTrimmed(f"revision {self.revision} is compacted", oldest_revision=oldest)

    def find(self, key: bytes) -> Steps[Version | None]:
        self.budget.charge(1)
        found: Version | None = self._staged.rows.get(key)
        if found is None:
            if self.__observer:
                self.__observer.on_read(key)
            self.__keys.check_readable(self.revision)
            found = self.__keys.head(key, self.revision)
            if found and found.revision > self.revision:
                found = yield from self._walk_back(found)
        return found if found and found.version else None

    def load(self, found: Version) -> Record:
        return found if isinstance(found, Record) else self._record(found.serial, rows=0)

    def holds(self, fence: FenceCondition) -> bool:
        self.budget.charge(1)
        held = self.__state.locks.is_held(fence.lock, fence.fence)
        if self.__observer:
            self.__observer.on_fence(fence, held)
        return held

    def each(
        self, keys: Range, visit: Visit, reverse: bool = False, expected: int = _CHUNK_FIRST
    ) -> Steps[bytes | None]:
        """Visit the keys of a range in order. Stop at, and return, one that `visit` refuses."""
        return self._scan(keys, self.revision, reverse, expected, lambda c: self._visit(c, visit))

    def count(self, keys: Range, most: int) -> Steps[int]:
        """Stops at `most`, which is at least 1."""
        count = 0

        def count_one(key: bytes, found: Version) -> bool:
            nonlocal count
            count += 1
            return count < most

        def count_chunk(chunk: _Chunk) -> Steps[bytes | None]:
            nonlocal count
            if self._staged.rows or not self.__keys.end_at(self.revision):
                return (yield from self._visit(chunk, count_one))
            # No change is newer than this reader, so each row is a key, and need not be decoded.
            count += (taken := min(len(chunk), most - count))
            self.budget.charge(taken)
            return None if count < most else next(islice(chunk, taken - 1, None))

        yield from self._scan(keys, self.revision, False, most, count_chunk)
        return count

    def changed(self, keys: Range, since: int) -> Steps[tuple[Version | None, int]]:
        """A write or delete in the range after `since`, and how many keys were examined."""
        changed, examined = None, 0

        def look(key: bytes, found: Version) -> bool:
            nonlocal changed
            if found.revision > since:
                changed = changed or found
            return True

        def look_at_chunk(chunk: _Chunk) -> Steps[bytes | None]:
            nonlocal examined
            examined += len(chunk)
            return self._visit(chunk, look, deleted_too=True)

        yield from self._scan(keys, since, False, _CHUNK_FIRST, look_at_chunk)
        return changed, examined

    def change_of(self, key: bytes, since: int) -> Head | None:
        """The key's newest write or delete, if that is after `since`."""
        self.budget.charge(1)
        if self.__observer:
            self.__observer.on_read(key)
        return self.__keys.change_of(key, since)

    def _scan(
        self,
        keys: Range,
        since: int,
        reverse: bool,
        expected: int,
        take: Callable[[_Chunk], Steps[bytes | None]],
    ) -> Steps[bytes | None]:
        """Give `take` a range in chunks, until it names the key at which it has stopped."""
        self.budget.charge(_SEEK_ROWS)
        rest: Range | None = keys
        limit, stop = min(expected, _CHUNK_FIRST), None
        while rest and stop is None:
            self.__keys.check_readable(since)
            staged = with_rest(self._staged.scan(rest, reverse, limit), rest, reverse, limit)
            chunk: _Chunk
            chunk, rest = merge([self.__keys.scan(rest, since, reverse, limit), staged], reverse)
            stop = yield from take(chunk)
            yield max(len(chunk), limit if rest else 1)
            limit = min(4 * limit, _CHUNK_MAX)
        if self.__observer:
            if stop is not None:  # What lies beyond made no difference.
                keys = Range(stop, keys.end) if reverse else Range(keys.start, stop + b"\0")
            self.__observer.on_read(keys)
        return stop

    def _visit(self, chunk: _Chunk, visit: Visit, deleted_too: bool = False) -> Steps[bytes | None]:
        charge, revision = self.budget.charge, self.revision
        for key, row in chunk.items():
            charge(1)
            found: Version | None
            if not isinstance(row, bytes):
                found = row
            elif (found := decode_head(row)).revision > revision:
                found = yield from self._walk_back(found)
            if found and (found.version or deleted_too) and not visit(key, found):
                return key
        return None

    def _walk_back(self, head: Head) -> Steps[Record | None]:
        record = self._record(head.serial, rows=1)
        while record.revision > self.revision:
            if not record.previous:
                return None
            self.walked += 1
            yield 1 + len(record.value) // 4096
            record = self._record(record.previous, rows=1)
        return record

    def _record(self, serial: int, rows: int) -> Record:
        self.__keys.check_readable(self.revision)  # The floor may have risen during a pause.
        record = self.__keys.record(serial)
        self.budget.charge(rows, record.size)
        return record
