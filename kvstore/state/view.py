"""A reader that can also write.

Writes are staged. `commit` stores them at the next revision, and `discard` drops them. A
commit that a quota refuses raises before it has stored anything.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import TooLarge, quoted
from kvstore.api.operations import Ack, Append, Enqueue, Expiry, Extend, JobOperation, Put, Range
from kvstore.state.budget import Budget
from kvstore.state.keys import Head, Record, decode_head, deletion
from kvstore.state.queues import stale_receipt
from kvstore.state.quotas import Quota
from kvstore.state.reader import SEEK_ROWS, STAGED_DELETE, Observer, Reader, Version
from kvstore.state.results import Appended, EarlierWrites, Result
from kvstore.state.state import State
from kvstore.state.steps import Steps, finish
from kvstore_cluster.clocks import hybrid

MANY_DELETES = 4096  # From here on they are stored in packed chunks.

_CHUNK_MAX = 512
# Past this many, a delete leaves the stored version to be looked up again, which saves memory.
# `writes_before` needs those of all a transaction's earlier writes.
_REPLACED_MAX = limits.TRANSACTION_WRITES_MAX


class View(Reader):
    put_reads = False  # Whether `put` calls `find`, and so needs a `seek` first.

    def __init__(
        self, state: State, budget: Budget, hlc: int = 0, observer: Observer | None = None
    ) -> None:
        super().__init__(state, state.revision, budget, observer)
        self.hlc = hlc  # These two are stored with its writes.
        self.transaction = ""
        self.quotas = state.quotas
        self._state = state
        self._keys = state.keys
        self._appends = 0
        self._replaced: dict[bytes, Head] = {}  # The stored versions of the staged keys.
        self._job_operations: list[JobOperation] = []
        self._settled_jobs: set[int] = set()  # Those whose receipts the staged operations end.

    def move_to_newest(self) -> None:
        self.revision = self._keys.counters.revision

    def put(self, put: Put) -> None:
        key, revision, staged = put.key, self.revision + 1, self._staged.rows
        old: Version | None = staged.get(key)
        if old is None and (old := self._keys.head(key, revision)) is not None:
            self._replaced[key] = old
        if old is not None and old.version:
            created, version = old.created, old.version + 1
        else:
            created, version, old = revision, 1, None
        record = Record(key, put.value, put.type, revision, created, version, self.hlc, 0)
        if put.expiry is not None:
            record.expires_ms, record.lease = self._expiry(put.expiry, old)
        staged[key] = record

    def put_and_commit(self, put: Put) -> int:
        """The same as `move_to_newest`, `put` and `commit`, when nothing else is staged."""
        keys, key = self._keys, put.key
        revision = keys.counters.revision + 1
        if (old := keys.head(key, revision)) is None:
            record = Record(key, put.value, put.type, revision, revision, 1, self.hlc, 0)
        else:
            created, version = old.created, old.version + 1
            record = Record(
                key, put.value, put.type, revision, created, version, self.hlc, old.serial
            )
        if put.expiry is not None:
            record.expires_ms, record.lease = self._expiry(put.expiry, old)
        if self.quotas.all:
            for quota in self.quotas.covering(key):
                quota.check(len(key) + len(put.value) - (keys.size_of(old) if old else 0))
        keys.store(record, old)
        keys.counters.revision = self.revision = revision
        return revision

    def append(self, append: Append) -> Steps[Result]:
        while True:  # Passes over a key that someone has put there by hand.
            key = b"%s%016d-%05d" % (append.prefix, self.revision + 1, self._appends)
            self._appends += 1
            if self._appends > 100_000:  # A sixth digit would break the order, and the key's size.
                raise TooLarge(f"there is no free key left to append to {quoted(append.prefix)}")
            if not self.find(key):
                self.put(Put(key, append.value, append.type, append.expiry))
                return Appended(key)
            yield 1

    def delete(self, key: bytes, found: Version) -> None:
        if type(found) is Head and len(self._replaced) < _REPLACED_MAX:
            self._replaced[key] = found
        self._staged.rows[key] = STAGED_DELETE

    def stage_job(self, operation: JobOperation) -> None:
        """A receipt is checked against the present, whatever revision the keys are read at."""
        if not isinstance(operation, Enqueue):
            queue, job = operation.queue, operation.job
            is_current = self._state.queues.is_current(queue, job, operation.receipt)
            if not is_current or job in self._settled_jobs:
                raise stale_receipt(queue)
            if not isinstance(operation, Extend):
                self._settled_jobs.add(job)
        self._job_operations.append(operation)

    @property
    def staged_count(self) -> int:
        return len(self._staged.rows) + len(self._job_operations)

    def mark(self) -> tuple[dict[bytes, Record], int]:
        """What has been staged so far, for `writes_before`."""
        return self._staged.rows.copy(), self._appends

    def writes_before(self, mark: tuple[dict[bytes, Record], int]) -> EarlierWrites:
        """Where the commit, which must come next, will put the writes that came before a mark."""
        (earlier, appends), staged = mark, self._staged.rows
        overwritten, stored = [], len(earlier)
        for key, record in earlier.items():
            if (final := staged[key]) is not record:
                overwritten.append(replace(record, key=key))
            if final is STAGED_DELETE and key not in self._replaced:
                stored -= 1
        return EarlierWrites(self._keys.counters.serial, stored, overwritten, appends)

    def commit_at_once(self) -> int:
        """Store the few writes that were staged, and return the store's revision after that."""
        if self.quotas.all:
            finish(self._check_quotas())
        changed = self._store(self._staged.rows.items())
        for operation in self._job_operations:
            self._state.queues.store(operation)
            changed = True
        return self._end_commit(changed)

    def commit(self) -> Steps[int]:
        """Likewise for any number of writes."""
        if self.quotas.all:
            yield from self._check_quotas()
        rows, replaced = self._staged.rows, self._replaced
        names, changed = iter(rows), False
        while keys := list(islice(names, _CHUNK_MAX)):
            if len(rows) > _REPLACED_MAX:
                for key in keys:
                    if key not in replaced and (old := self._keys.head(key, self.revision + 1)):
                        replaced[key] = old
            olds = [replaced[key] for key in keys if key in replaced]
            yield from self._keys.fill_sizes(olds)
            if (
                len(rows) >= MANY_DELETES
                and len(olds) == len(keys)
                and all(rows[key] is STAGED_DELETE for key in keys)
                and keys == sorted(keys)
            ):
                olds = list(map(replaced.pop, keys))
                self._keys.delete_sorted(keys, olds, self.hlc, self.transaction)
                changed = True
            else:
                changed |= self._store((key, rows[key]) for key in keys)
            yield len(keys)
        for operation in self._job_operations:  # Last, because `writes_before` counts on that.
            self._state.queues.store(operation)
            changed = True
            yield 2
        while len(rows) > MANY_DELETES:  # Freeing them all at once would take long.
            for _ in range(MANY_DELETES):
                rows.popitem()
            yield _CHUNK_MAX
        return self._end_commit(changed)

    def delete_and_commit(self, keys: Range) -> Steps[int | None]:
        """The same as `scans.delete_range` and `commit`, for a lone delete, with nothing staged.

        Returns how many keys it deleted. If the budget may refuse them, it does nothing.
        """
        budget, chunks = self.budget, deque[Mapping[bytes, bytes]]()
        rest: Range | None = keys
        limit, count, size = 32, 0, 0
        while rest:
            rows, rest = self._keys.scan(rest, self.revision, False, limit)
            chunks += [rows] if rows else []
            count, size = count + len(rows), size + sum(map(len, rows))
            if not budget.may_delete(count, size, SEEK_ROWS + count):
                return None
            yield limit // 2 if rest else 1
            limit = min(4 * limit, _CHUNK_MAX)
        budget.charge(SEEK_ROWS + count)
        budget.deleted += count
        budget.deleted_bytes += size
        budget.examined += count
        while chunks:
            rows = chunks.popleft()
            olds = list(map(decode_head, rows.values()))
            yield from self._keys.fill_sizes(olds)
            if count >= MANY_DELETES:
                self._keys.delete_sorted(list(rows), olds, self.hlc)
            else:
                self._replaced.update(zip(rows, olds, strict=True))
                self._store((key, STAGED_DELETE) for key in rows)
            yield len(rows)
        self._end_commit(changed=count > 0)
        return count

    def discard(self) -> None:
        self._staged.clear()
        self._replaced.clear()
        self._appends = 0
        if self._job_operations:
            self._job_operations.clear()
            self._settled_jobs.clear()

    def _check_quotas(self) -> Steps[None]:
        growth = defaultdict[Quota, int](int)
        for name, size in self._changes_in_size():
            for quota in self.quotas.covering(name):
                growth[quota] += size
            yield 1
        for quota, size in growth.items():
            quota.check(size)

    def _changes_in_size(self) -> Iterator[tuple[bytes, int]]:
        """What committing would add to each key and queue."""
        for key, record in self._staged.rows.items():
            old = self._replaced.get(key) or self._keys.head(key, self.revision + 1)
            size = 0 if record is STAGED_DELETE else len(key) + len(record.value)
            yield key, size - (self._keys.size_of(old) if old else 0)
        for operation in self._job_operations:
            if isinstance(operation, Enqueue):
                yield operation.queue, len(operation.queue) + len(operation.value)
            elif isinstance(operation, Ack):
                yield operation.queue, -self._state.jobs.get(operation.job).stored_bytes

    def _store(self, staged: Iterable[tuple[bytes, Record]]) -> bool:
        changed, replaced, store = False, self._replaced, self._keys.store
        for key, record in staged:
            old = replaced.pop(key, None)
            if record is STAGED_DELETE:
                if old is None:
                    continue  # A key that was made and deleted again has not changed.
                record = deletion(key, old.serial, self.revision + 1, self.hlc)
            elif old is not None:
                record.previous = old.serial
            record.transaction = self.transaction
            store(record, old)
            changed = True
        return changed

    def _end_commit(self, changed: bool) -> int:
        self.discard()
        if changed:
            assert self._keys.counters.revision == self.revision
            self._keys.counters.revision = self.revision = self.revision + 1
        return self.revision

    def _lease(self, lease: int) -> int:
        return self._state.leases.get(lease).id

    def _expiry(self, expiry: Expiry, old: Version | None) -> tuple[int, int]:
        if expiry.keep and old is not None:
            return old.expires_ms, old.lease
        if expiry.lease:
            return 0, self._lease(expiry.lease)
        # The clock is rounded down, so one more keeps it from expiring early.
        return expiry.ttl_ms and hybrid.wall_ms(self.hlc) + expiry.ttl_ms + 1, 0
