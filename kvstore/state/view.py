"""A reader that can also write.

Writes are staged. `commit` stores them at the next revision; dropping the view discards them.
"""

from kvstore.api.errors import TooLarge, quoted
from kvstore.api.operations import Append, Expiry, Put
from kvstore.state.budget import Budget
from kvstore.state.keys import Head, deletion, next_record
from kvstore.state.reader import Observer, Reader, Version
from kvstore.state.results import Appended, Result
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid

_CHUNK_MAX = 512


class View(Reader):
    def __init__(
        self,
        state: State,
        budget: Budget,
        hlc: int = 0,
        transaction: str = "",
        observer: Observer | None = None,
    ) -> None:
        super().__init__(state, state.revision, budget, observer)
        self._state = state
        self._hlc = hlc
        self._transaction = transaction
        self._appends = 0
        self._replaced: dict[bytes, Head] = {}  # Those that had a `ttl` or a lease.

    def put(self, put: Put) -> None:
        key, revision, rows = put.key, self.revision + 1, self._staged.rows
        if staged := rows.get(key):
            expiry = staged.expires_ms, staged.lease
            old: Head | None = Head(
                staged.previous, revision, staged.created, staged.version, *expiry
            )
        elif (old := self._state.keys.head(key, revision)) and (old.expires_ms or old.lease):
            self._replaced[key] = old
        rows[key] = record = next_record(old, key, put.value, put.type, revision, self._hlc)
        if staged:
            record.previous = staged.previous
        if put.expiry:
            record.expires_ms, record.lease = self._expiry(put.expiry, old)

    def append(self, append: Append) -> Steps[Result]:
        while True:  # Passes over a key that someone has put there by hand.
            key = b"%s%016d-%05d" % (append.prefix, self.revision + 1, self._appends)
            self._appends += 1
            if self._appends > 100_000:  # A sixth digit would break the order, and the key's size.
                raise TooLarge(f"there is no free key left to append to {quoted(append.prefix)}")
            if not (yield from self.find(key)):
                self.put(Put(key, append.value, append.type, append.expiry))
                return Appended(key)

    def delete(self, key: bytes, found: Version) -> None:
        if isinstance(found, Head) and (found.expires_ms or found.lease):
            self._replaced[key] = found
        previous = found.serial if isinstance(found, Head) else found.previous
        self._staged.rows[key] = deletion(key, previous, self.revision + 1, self._hlc)

    def commit(self) -> Steps[int]:
        """Store what was staged, and return the revision that the store is then at."""
        keys = self._state.keys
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

    def _expiry(self, expiry: Expiry, old: Head | None) -> tuple[int, int]:
        if expiry.keep and old and old.version:
            return old.expires_ms, old.lease
        if expiry.lease:
            return 0, self._state.leases.get(expiry.lease).id
        # The clock is rounded down, so one more keeps it from expiring early.
        return expiry.ttl_ms and hybrid.wall_ms(self._hlc) + expiry.ttl_ms + 1, 0
