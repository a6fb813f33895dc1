"""The keys as of one revision, with a command's own writes on top.

Writes are staged. `commit` stores them at the next revision; dropping the view discards them.
"""

from collections.abc import Callable, Mapping

from cluster.clocks import hybrid
from kvstore.api.errors import HistoryTrimmed, TooLarge, quoted
from kvstore.api.operations import Append, FenceCondition, Life, Put, Range
from kvstore.api.values import text_or_base64
from kvstore.state.features import State
from kvstore.state.keys import Head, Record, deletion, next_record
from kvstore.state.replies import Json
from kvstore.state.steps import Steps
from kvstore.storage.tables import Layer, merge, with_rest

Version = Head | Record  # A key that exists. `View.load` gives its value.

_CHUNK_MAX = 512


class View:
    def __init__(self, state: State, revision: int, hlc: int = 0, transaction: str = "") -> None:
        self._state = state
        self._keys = state.keys
        self._hlc = hlc
        self._transaction = transaction
        self._appends = 0
        self._staged: Layer[Record] = Layer()
        self._replaced: dict[bytes, Head] = {}  # Those that had a `ttl` or a lease.
        self.revision = revision
        self.walked = 0  # Newer records that were stepped over on the way back to `revision`.

    def at(self, revision: int | None) -> "View":
        if revision is None:
            return self
        self._keys.check_readable(revision)
        return View(self._state, revision)

    def check_not_compacted(self) -> None:
        if self.revision < (oldest := self._keys.counters.compacted):
            raise HistoryTrimmed(f"revision {self.revision} is compacted", oldest_revision=oldest)

    def find(self, key: bytes) -> Steps[Version | None]:
        found: Version | None = self._staged.rows.get(key)
        if found is None:
            self._keys.check_readable(self.revision)
            found = self._keys.head(key, self.revision)
            if found and found.revision > self.revision:
                found = yield from self._walk_back(found)
        return found if found and found.version else None

    def load(self, found: Version) -> Record:
        if isinstance(found, Record):
            return found
        self._keys.check_readable(self.revision)  # The floor may have risen during a pause.
        return self._keys.record(found.serial)

    def each(
        self,
        keys: Range,
        visit: Callable[[bytes, Version], bool],
        reverse: bool = False,
        expected: int = _CHUNK_MAX,
    ) -> Steps[bytes | None]:
        """Visit the keys of a range in order. Stop at, and return, one that `visit` refuses."""
        rest: Range | None = keys
        chunk = min(expected, _CHUNK_MAX)
        while rest:
            rows, rest = self._scan(rest, self.revision, reverse, chunk)
            yield chunk if rest else len(rows) + 1
            for key, newest in rows.items():
                found: Version | None = newest
                if isinstance(newest, Head) and newest.revision > self.revision:
                    found = yield from self._walk_back(newest)
                if found and found.version and not visit(key, found):
                    return key
            chunk = min(2 * chunk, _CHUNK_MAX)
        return None

    def count(self, keys: Range, most: int) -> Steps[int]:
        """Stops at `most`. While no change is newer than the view, it need not decode a row."""
        rest: Range | None = keys
        count = 0
        while rest and count < most and not self._staged.rows and self._keys.end_at(self.revision):
            found, rest = self._keys.count(rest, min(most - count, _CHUNK_MAX))
            count += found
            yield _CHUNK_MAX if rest else found + 1

        def visit(key: bytes, found: Version) -> bool:
            nonlocal count
            count += 1
            return count < most

        if rest and count < most:
            yield from self.each(rest, visit, expected=most - count)
        return min(count, most)

    def changed(self, keys: Range, since: int) -> Steps[tuple[Version | None, int]]:
        """A write or delete in the range after `since`, and how many keys were examined."""
        rest: Range | None = keys
        changed, examined = None, 0
        while rest:
            rows, rest = self._scan(rest, since, False, _CHUNK_MAX)
            yield _CHUNK_MAX if rest else len(rows) + 1
            examined += len(rows)
            for newest in rows.values():
                found: Version | None = newest
                if isinstance(newest, Head) and newest.revision > self.revision:
                    found = yield from self._walk_back(newest)
                if found and found.revision > since:
                    changed = changed or found
        return changed, examined

    def holds(self, fence: FenceCondition) -> bool:
        return self._state.locks.is_held(fence.lock, fence.fence)

    def put(self, put: Put) -> None:
        key, revision, rows = put.key, self.revision + 1, self._staged.rows
        if staged := rows.get(key):
            life = staged.expires_ms, staged.lease
            old: Head | None = Head(
                staged.previous, revision, staged.created, staged.version, *life
            )
        elif (old := self._keys.head(key, revision)) and (old.expires_ms or old.lease):
            self._replaced[key] = old
        rows[key] = record = next_record(old, key, put.value, put.type, revision, self._hlc)
        if staged:
            record.previous = staged.previous
        if put.life:
            record.expires_ms, record.lease = self._life(put.life, old)

    def append(self, append: Append) -> Steps[Json]:
        while True:  # Passes over a key that someone has put there by hand.
            key = b"%s%016d-%05d" % (append.prefix, self.revision + 1, self._appends)
            self._appends += 1
            if self._appends > 100_000:  # A sixth digit would break the order, and the key's size.
                raise TooLarge(f"there is no free key left to append to {quoted(append.prefix)}")
            if not (yield from self.find(key)):
                self.put(Put(key, append.value, append.type, append.life))
                return text_or_base64("key", key)

    def delete(self, key: bytes, found: Version) -> None:
        if isinstance(found, Head) and (found.expires_ms or found.lease):
            self._replaced[key] = found
        previous = found.serial if isinstance(found, Head) else found.previous
        self._staged.rows[key] = deletion(key, previous, self.revision + 1, self._hlc)

    def commit(self) -> Steps[int]:
        """Store what was staged, and return the revision that the store is then at."""
        keys = self._keys
        # A key that was made and deleted again has not changed.
        changes = [
            record for record in self._staged.rows.values() if record.version or record.previous
        ]
        if not changes:
            return self.revision
        assert keys.counters.revision == self.revision
        for start in range(0, len(changes), _CHUNK_MAX):
            for record in (chunk := changes[start : start + _CHUNK_MAX]):
                record.transaction = self._transaction
                keys.store(record, self._replaced.get(record.key))
            yield len(chunk)
        keys.counters.revision += 1
        return keys.counters.revision

    def _life(self, life: Life, old: Head | None) -> tuple[int, int]:
        if life.keep and old and old.version:
            return old.expires_ms, old.lease
        if life.lease:
            return 0, self._state.leases.get(life.lease).id
        # The clock is rounded down, so one more keeps it from expiring early.
        return life.ttl_ms and hybrid.wall_ms(self._hlc) + life.ttl_ms + 1, 0

    def _scan(
        self, keys: Range, since: int, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, Version], Range | None]:
        self._keys.check_readable(since)
        staged = with_rest(self._staged.scan(keys, reverse, limit), keys, reverse, limit)
        return merge([self._keys.scan(keys, since, reverse, limit), staged], reverse)

    def _walk_back(self, head: Head) -> Steps[Record | None]:
        record = self.load(head)
        while record.revision > self.revision:
            if not record.previous:
                return None
            self.walked += 1
            yield 1 + len(record.value) // 4096
            self._keys.check_readable(self.revision)
            record = self._keys.record(record.previous)
        return record
