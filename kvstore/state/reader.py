"""Read the keys as of one revision, with a command's own writes on top.

This is the only way from a command or a transaction to the stored keys and locks. It charges all
that it touches to the request's budget, and tells an interactive transaction's `Observer` of all
that it reads. So no kind of read can escape the limit on work, or the validation at a commit.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

from kvstore.api import limits
from kvstore.api.errors import HistoryTrimmed
from kvstore.api.limits import INTEGER_MAX
from kvstore.api.operations import FenceCondition, Range, ValueType
from kvstore.state.budget import Budget, read_too_much, reply_size
from kvstore.state.keys import Head, Record, decode_head, deletion
from kvstore.state.range_counts import SEGMENT_KEYS
from kvstore.state.recent_changes import RecentChanges
from kvstore.state.spans import Span
from kvstore.state.state import State
from kvstore.state.steps import Steps, finish
from kvstore.storage.tables import Layer, merge
from kvstore_cluster import levels

Version = Head | Record  # A key that exists. `Reader.load` gives its value.
Visit = Callable[[bytes, Version], bool]  # Returns whether to go on.

# Stands for each key that the command has deleted. It is newer than any revision.
STAGED_DELETE = deletion(b"", 0, INTEGER_MAX, 0)

_Chunk = Mapping[bytes, bytes | Record]  # A stored key's encoded `Head`, or a staged `Record`.
_CHUNK_FIRST, _CHUNK_MAX = 32, 512  # Chunks grow, so a scan reads ahead in proportion to its use.
SEEK_ROWS = 4  # What starting a scan is charged.
_USELESS_ROWS_FIRST = 4  # After passing this many, a scan first tries `RecentChanges`.
_TEXT = ValueType.TEXT


def without_value(key: bytes, found: Version) -> Record:
    return Record(
        key, b"", _TEXT, found.revision, found.created, found.version, 0, 0, 0, found.lease
    )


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
        self.__sought: tuple[bytes, int, Record | None] = (b"", 0, None)  # By the last `seek`.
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

    def is_behind(self) -> bool:
        """Whether keys may have many newer versions. Then call `seek` before each `find`."""
        return self.revision != self.__keys.counters.revision

    def seek(self, key: bytes) -> Steps[None]:
        """Walk back through a key's newer versions, with pauses, so that `find` need not."""
        if key not in self._staged.rows and self.__sought[:2] != (key, self.revision):
            self.__keys.check_readable(self.revision)
            head = self.__keys.head(key, self.revision)
            if head and head.revision > self.revision:
                self.__sought = key, self.revision, (yield from self._walk_back(head))

    def find(self, key: bytes) -> Version | None:
        self.budget.charge(1)
        found: Version | None = self._staged.rows.get(key)
        if found is None:
            if self.__observer:
                self.__observer.on_read(key)
            found = self.__keys.head(key, revision := self.revision)
            if revision != self.__keys.counters.revision:
                self.__keys.check_readable(revision)
            if found is not None and found.revision > revision:
                is_sought = self.__sought[:2] == (key, revision)
                found = self.__sought[2] if is_sought else finish(self._walk_back(found))
        return found if found is not None and found.version else None

    def load(self, found: Version) -> Record:
        return found if type(found) is Record else self._record(found.serial, 0)  # type: ignore[union-attr]

    def read(self, found: Version) -> Record:
        """`load`, within the limit on what one request reads."""
        budget = self.budget
        if budget.read_bytes > limits.READ_BYTES_MAX:  # A batch goes on after a refusal.
            raise read_too_much()
        record = found if type(found) is Record else self._record(found.serial, 0)  # type: ignore[union-attr]
        budget.read(reply_size(record))
        return record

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
        return self._scan(keys, visit, reverse, expected, changed_since=None)

    def count(self, keys: Range, most: int = INTEGER_MAX) -> Steps[int]:
        """Stops at `most`, which is at least 1."""
        if most > SEGMENT_KEYS and (total := (yield from self._count_by_totals(keys))) is not None:
            if self.__observer:
                self.__observer.on_read(keys)
            return min(total, most)
        count = 0

        def count_one(key: bytes, found: Version) -> bool:
            nonlocal count
            count += 1
            return count < most

        yield from self.each(keys, count_one, expected=most)
        return count

    def changed(self, keys: Range, since: int) -> Steps[tuple[Version | None, int]]:
        """The first write or delete in the range after `since`, and how many keys were examined."""
        changed, examined = None, 0
        looks_at_all = self.__state.level == levels.FIRST  # Its limit on work counts them.

        def look(key: bytes, found: Version) -> bool:
            nonlocal changed, examined
            examined += 1
            if found.revision > since:
                changed = changed or found
            return looks_at_all or not changed

        yield from self._scan(keys, look, False, _CHUNK_FIRST, since, use_history=not looks_at_all)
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
        visit: Visit,
        reverse: bool,
        expected: int,
        changed_since: int | None,
        use_history: bool = True,
    ) -> Steps[bytes | None]:
        """Visit the live keys; or, with `changed_since`, at least all that changed after that.

        The charge must not depend on where a chunk ends, so it decides everything row by row.
        """
        stored, charge, revision = self.__keys, self.budget.charge, self.revision
        wants_live = changed_since is None
        since = revision if changed_since is None else changed_since
        recent: RecentChanges | None = None
        has_all_recent = False
        useless, useless_max = 0, _USELESS_ROWS_FIRST if use_history else INTEGER_MAX
        rest: Range | None = keys
        limit, stop = min(expected, _CHUNK_FIRST), None
        charge(SEEK_ROWS)
        while rest and stop is None:
            if recent and has_all_recent:
                yield from recent.walk_forward()
                part = recent.scan(rest, reverse, limit, unchanged_too=wants_live)
            else:
                part = stored.scan(rest, since, reverse, limit)
            stored.check_readable(since)
            chunk, left = self._with_staged(part, rest, reverse, limit)
            for key, row in chunk.items():
                charge(1)
                found: Version | None = decode_head(row) if type(row) is bytes else row  # type: ignore[assignment]
                if type(found) is Head and found.revision > revision:
                    found = yield from self._walk_back(found)
                if found is None:
                    continue
                if (found.version or not wants_live) and not visit(key, found):
                    stop = key
                    break
                if found.revision > since or (wants_live and found.version) or has_all_recent:
                    continue
                if (useless := useless + 1) == useless_max:
                    recent = recent or RecentChanges(stored, since, self.budget)
                    has_all_recent = yield from recent.walk_back(useless)
                    useless_max *= 2
                    if has_all_recent:
                        left = rest.beyond(key, reverse)
                        break
            yield max(len(chunk), limit if left else 1)
            rest, limit = left, min(4 * limit, _CHUNK_MAX)
        if self.__observer:
            if stop is not None:  # What lies beyond made no difference.
                keys = Range(stop, keys.end) if reverse else Range(keys.start, stop + b"\0")
            self.__observer.on_read(keys)
        return stop

    def _with_staged(
        self, stored: tuple[_Chunk, Range | None], keys: Range, reverse: bool, limit: int
    ) -> tuple[_Chunk, Range | None]:
        if not self._staged.rows:
            return stored
        return merge([stored, self._staged.scan(keys, reverse, limit)], reverse)

    def _count_by_totals(self, keys: Range) -> Steps[int | None]:
        """Start from how many keys there are now. None means that a scan would be less work."""
        stored = self.__keys
        if stored.counts is None:
            return None
        present = (yield from stored.counts.measure(keys)).keys
        self.budget.charge(SEEK_ROWS + min(present, SEGMENT_KEYS))
        added = yield from self._added_after_revision(keys, effort=present + _CHUNK_FIRST)
        yield min(present, 2 * SEGMENT_KEYS)
        if added is None:
            return None
        return present - added + (yield from self._added_by_staged(keys))

    def _added_after_revision(self, keys: Range, effort: int) -> Steps[int | None]:
        """How many more keys the range has now than it had, if that much effort can tell."""
        stored, added = self.__keys, 0
        stored.check_readable(self.revision)
        if stored.counters.revision - self.revision > effort:
            return None
        for serial in range(stored.counters.serial, stored.counters.floor_serial, -1):
            # Trimming may have reached this record during a pause, but then it is old enough.
            if serial <= stored.counters.floor_serial:
                break
            if (change := stored.peek(serial)).revision <= self.revision:
                break
            self.budget.charge(1, len(change.value))
            if change.key and keys.start <= change.key < keys.end:
                added += bool(change.version) - stored.existed_before(change)
            if (effort := effort - change.cost) < 0:
                return None
            yield change.cost
            stored.check_readable(self.revision)
        return added

    def _added_by_staged(self, keys: Range) -> Steps[int]:
        added = 0
        rest: Range | None = keys if self._staged.rows else None
        before = Reader(self.__state, self.revision, self.budget)
        while rest:
            staged, rest = self._staged.scan(rest, False, _CHUNK_MAX)
            for key, record in staged.items():
                if before.is_behind():
                    yield from before.seek(key)
                added += bool(record.version) - (before.find(key) is not None)
            yield _CHUNK_MAX if rest else len(staged)
        return added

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
        if self.revision < self.__keys.counters.floor:  # It may have risen during a pause.
            self.__keys.check_readable(self.revision)
        record = self.__keys.record(serial)
        self.budget.charge(rows, record.size)
        return record
