"""The tables in LMDB.

LMDB has no checksums, so every row starts with one of its key and value, and each table's sum of
them is stored too. The first catches a changed row when it is read. The second catches a lost or
stale one, when the whole file is audited or sent to another node. A changed key could make a row
seem absent, so a search that finds none checks the rows on either side of where it ended.

Keys that are too long for LMDB are in a companion table (see `long_keys`), whose rows are checked
like any others. Callers see only tables of whole keys.

One child process writes (see `writer`); the node opens the same file read-only. Each process
grows its own memory map as the file grows, which ends that process's snapshots.
"""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import filterfalse, islice
from operator import add, itemgetter
from pathlib import Path
from typing import Any

import lmdb
import msgspec
from xxhash import xxh3_64_digest

from kvstore.api.operations import END, Range
from kvstore.storage.address_space import map_bytes_for
from kvstore.storage.errors import Damaged
from kvstore.storage.long_keys import COMPANION, LMDB_KEY_BYTES_MAX, Trie
from kvstore.storage.tables import Rows

FORMAT_1_TABLES = (
    *("meta", "keys", "graves", "history", "expiries", "lease_keys", "outcomes", "outcome_ages"),
    *("leases", "lease_deadlines", "locks", "lock_claims", "lease_locks", "lock_waits"),
    "sessions",  # In the sessions' own database, with its own `meta` and `expiries`.
)
_JOB_TABLES = ("jobs", "job_lines", "job_timers", "queues")
TABLES = (*FORMAT_1_TABLES, *_JOB_TABLES)
_ADDED = (COMPANION, *_JOB_TABLES)  # A file of format 1 lacks these until a writer opens it.
# By table: the sum of its rows' checksums. An added table is left out while its sum is 0, because
# release 0.2.0 compares these whole, and opens every table that they name.
Totals = dict[str, int]

_TOTALS = b"totals"  # The name of a table, and of its only row.
_SUM_MASK = (1 << 64) - 1
_CHUNK_ROWS, _CHUNK_BYTES = 1024, 1 << 20
_LARGE_ROW_BYTES = 16 << 10
_checksum_of = itemgetter(slice(8))


def _with_checksum(key: bytes, row: bytes) -> bytes:
    return xxh3_64_digest(key + row) + row


def _verified(key: bytes, stored: bytes) -> bytes:
    row = stored[8:]
    if xxh3_64_digest(key + row) != stored[:8]:
        raise Damaged("the state is damaged: a row fails its checksum")
    return row


class Database:
    def __init__(self, directory: Path, *, writable: bool = False) -> None:
        file = directory / "data.mdb"
        used_bytes = file.stat().st_size if file.exists() else 0
        self.map_bytes = map_bytes_for(used_bytes)
        self._grow_at_bytes = (used_bytes + self.map_bytes) // 2
        self._env = lmdb.open(
            str(directory),
            map_size=self.map_bytes,
            max_dbs=32,
            readonly=not writable,
            readahead=False,
            mode=0o700,
            lib_version=0,
        )
        names = (*FORMAT_1_TABLES, _TOTALS.decode())
        self._tables = {name: self._env.open_db(name.encode(), create=writable) for name in names}
        for name in _ADDED:
            with suppress(lmdb.NotFoundError):
                self._tables[name] = self._env.open_db(name.encode(), create=writable)

    def snapshot(self) -> "LmdbSnapshot":
        """Pages are not reused while this is open, so close it once there is a newer one."""
        return LmdbSnapshot(self._env.begin(), self._tables)

    def copy_to(self, fd: int, snapshot: "LmdbSnapshot") -> None:
        """Write a snapshot as a compact LMDB file. It blocks, but without the GIL."""
        snapshot._txn.id()  # Raises if it has ended, where `copyfd` would copy a newer one instead.
        self._env.copyfd(fd, compact=True, txn=snapshot._txn)

    def size(self) -> int:
        """Of the file, in bytes."""
        return int((self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"])

    @property
    def map_is_tight(self) -> bool:
        """Whether the file has taken half of the map's headroom."""
        return self.size() > self._grow_at_bytes

    @property
    def map_is_outgrown(self) -> bool:
        """Whether another process has written past this map, so that `snapshot` would fail."""
        return self.size() > self.map_bytes

    def grow_map(self) -> None:
        """This ends every open snapshot, and waits for `copy_to`. No update may be open."""
        # If the map is not tight, then it was one large update that filled it.
        used_bytes = self.size() if self.map_is_tight else self.map_bytes
        self.map_bytes = map_bytes_for(used_bytes, self.map_bytes)
        self._grow_at_bytes = (used_bytes + self.map_bytes) // 2
        self._env.set_mapsize(self.map_bytes)

    def begin(self) -> "Update":
        """It may grow the map. After `lmdb.MapFullError`, abort, call `grow_map`, and try again."""
        if self.map_is_tight:
            self.grow_map()
        return Update(self._env.begin(write=True), self._tables)

    def close(self) -> None:
        self._env.close()


class LmdbSnapshot:
    def __init__(self, txn: Any, tables: dict[str, Any]) -> None:
        self._txn = txn
        self._tables = tables
        self._large_verified: set[tuple[str, bytes]] = set()  # So each is hashed only once.
        self._has_long_keys: dict[str, bool] = {}  # By table, once it has been asked.

    def getter(self, table: str) -> Callable[[bytes], bytes | None]:
        """A function that looks a key up. It remembers the last row that it found, and the last
        gap in which it found none, because a write often follows a test of the same key."""
        if table not in self._tables:
            return lambda key: None
        get_stored, rows = self._txn.get, self._tables[table]
        cursor = self._txn.cursor(rows)
        below = above = b""  # No row lies between these.
        last_key, last_row = b"", None

        def get(key: bytes) -> bytes | None:
            nonlocal below, above, last_key, last_row
            if key == last_key:
                return last_row
            if len(key) > LMDB_KEY_BYTES_MAX:
                return self._get_long(table, key)
            if below < key < above:
                return None
            if (stored := get_stored(key, None, rows)) is not None:
                last_key, last_row = key, _verified(key, stored)
                return last_row
            below, above = self._around(table, cursor, key)
            if above == key:  # The cursor found the row that the lookup missed.
                raise _misplaced(table)
            return None

        return get

    def scan(self, table: str, keys: Range, reverse: bool, limit: int) -> Rows:
        rows = self._scan_short(table, keys, reverse, limit)
        if not self._holds_long_keys(table):
            return rows
        if len(rows) == limit:  # No long key after the last of these is wanted.
            last = next(reversed(rows))
            keys = Range(last, keys.end) if reverse else Range(keys.start, last)
        long_rows = self.trie(table).items(keys, reverse)
        return dict(islice(heapq.merge(rows.items(), long_rows, reverse=reverse), limit))

    def trie(self, table: str) -> Trie:
        return Trie(table, self._read_companion)

    def rows_from(self, table: str, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The rows from `start` to the table's end, each checked as it is reached."""
        found = self._seek(table, start, reverse=False)
        rows = ((key, _verified(key, stored)) for key, stored in found if key >= start)
        if not self._holds_long_keys(table):
            return rows
        return heapq.merge(rows, self.trie(table).items(Range(start, END), False))

    def chunks(self) -> Iterator[tuple[str, Rows]]:
        """Every row, checked, a little at a time."""
        totals = self.totals()
        if COMPANION in totals:  # A walk of the tries would not notice that a row is lost.
            for _ in _in_chunks(self._checked_rows(COMPANION, totals[COMPANION])):
                yield TABLES[0], {}  # So that the caller can pause.
        for table in filter(totals.__contains__, TABLES):
            rows = self._checked_rows(table, totals[table])
            if self._holds_long_keys(table):
                rows = heapq.merge(rows, self.trie(table).items(Range(b"", END), False))
            for chunk in _in_chunks(rows):
                yield table, chunk

    def totals(self) -> Totals:
        row = self.getter(_TOTALS.decode())(_TOTALS)
        return dict.fromkeys(FORMAT_1_TABLES, 0) | (msgspec.msgpack.decode(row) if row else {})

    def audit(self) -> None:
        """Check every row and every table's total. Raises `Damaged`."""
        absent = {name: 0 for name in _ADDED if name in self._tables}
        for table, expected in (absent | self.totals()).items():
            total, rows = 0, self._tables[table]
            for key, stored in self._txn.cursor(rows):
                _verified(key, stored)
                # A lookup steers by the keys in branch pages, which a scan never reads.
                if self._txn.get(key, None, rows) != stored:
                    raise _misplaced(table)
                total += int.from_bytes(stored[:8])
            _check_total(table, total, expected)

    def close(self) -> None:
        # An aborted reader keeps its slot until it is freed, and a traceback may hold on to us.
        txn, self._txn = self._txn, None
        if txn is not None:
            txn.abort()

    def _scan_short(self, table: str, keys: Range, reverse: bool, limit: int) -> Rows:
        rows: Rows = {}
        start, end = keys.start, keys.end
        for key, stored in self._seek(table, end if reverse else start, reverse):
            if start <= key < end:
                rows[key] = _verified(key, stored)
                if len(rows) == limit:
                    break
                continue
            _verified(key, stored)  # A damaged key could be why it seems outside the range.
            is_past_the_range = key < start if reverse else key >= end
            if is_past_the_range:
                break
        return rows

    def _holds_long_keys(self, table: str) -> bool:
        if (holds := self._has_long_keys.get(table)) is None:
            holds = COMPANION in self.totals() and not self.trie(table).is_empty()
            self._has_long_keys[table] = holds
        return holds

    def _get_long(self, table: str, key: bytes) -> bytes | None:
        if not self._holds_long_keys(table):
            return None
        return self.getter(COMPANION)(self.trie(table).leaf_of(key))

    def _read_companion(self, keys: Range, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        """Like `_scan_short`, but it reads each row only when that is asked for."""
        for key, stored in self._seek(COMPANION, keys.end if reverse else keys.start, reverse):
            row = _verified(key, stored)
            if keys.start <= key < keys.end:
                yield key, row
            elif key < keys.start if reverse else key >= keys.end:
                return

    def _checked_rows(self, table: str, expected: int) -> Iterator[tuple[bytes, bytes]]:
        """Every row of one LMDB table. After the last, it checks their total."""
        total = 0
        for key, stored in self._txn.cursor(self._tables[table]):
            yield key, _verified(key, stored)
            total += int.from_bytes(stored[:8])
        _check_total(table, total, expected)

    def _seek(self, table: str, bound: bytes, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        """Rows from `bound` on, give or take one: LMDB cannot seek to a key that is too long."""
        if table not in self._tables:
            return iter(())
        cursor = self._txn.cursor(self._tables[table])
        bound = bound[:LMDB_KEY_BYTES_MAX]
        # Check the search with another new cursor. A used one may take a different path.
        self._around(table, self._txn.cursor(self._tables[table]), bound)
        rows: Iterator[tuple[bytes, bytes]] = iter(())
        if cursor.set_range(bound) or (reverse and cursor.last()):
            rows = cursor.iterprev() if reverse else cursor.iternext()
        return rows

    def _around(self, table: str, cursor: Any, key: bytes) -> tuple[bytes, bytes]:
        """The last key below `key` and the first at or above it, with both rows verified."""
        found = cursor.set_range(key)
        above = self._verified_key(table, cursor) if found else END
        has_below = cursor.prev() if found else cursor.last()
        below = self._verified_key(table, cursor) if has_below else b""
        if above < key or (below and below >= key):
            raise _misplaced(table)
        return below, above

    def _verified_key(self, table: str, cursor: Any) -> bytes:
        key: bytes = cursor.key()
        if (table, key) not in self._large_verified and len(
            _verified(key, cursor.value())
        ) > _LARGE_ROW_BYTES:
            self._large_verified.add((table, key))
        return key


def _in_chunks(items: Iterator[tuple[bytes, bytes]]) -> Iterator[Rows]:
    """The last chunk may be empty."""
    rows: Rows = {}
    size = 0
    for key, row in items:
        rows[key] = row
        size += len(key) + len(row)
        if size >= _CHUNK_BYTES or len(rows) >= _CHUNK_ROWS:
            yield rows
            rows, size = {}, 0
    yield rows


def _misplaced(table: str) -> Damaged:
    return Damaged(f"the state is damaged: table {table} has a misplaced row")


def _check_total(table: str, total: int, expected: int) -> None:
    if total & _SUM_MASK != expected:
        raise Damaged(f"the state is damaged: table {table} has lost or gained rows")


class Update:
    """One write transaction."""

    def __init__(self, txn: Any, tables: dict[str, Any]) -> None:
        self._txn = txn
        self._tables = tables
        self._totals = LmdbSnapshot(txn, tables).totals()

    def write(self, table: str, rows: Rows) -> None:
        """Store the rows, and delete the keys whose row is empty."""
        if max(map(len, rows), default=0) > LMDB_KEY_BYTES_MAX:
            long_rows = {key: row for key, row in rows.items() if len(key) > LMDB_KEY_BYTES_MAX}
            rows = {key: row for key, row in rows.items() if key not in long_rows}
            trie = LmdbSnapshot(self._txn, self._tables).trie(table)
            trie.write(long_rows, partial(self._write_short, COMPANION))
        self._write_short(table, rows)

    def _write_short(self, table: str, rows: Rows) -> None:
        """This runs for every row on every node, so the loops are `map`s, which run in C."""
        cursor = self._txn.cursor(self._tables[table])
        keys = sorted(filter(rows.get, rows))
        deleted_keys = sorted(filterfalse(rows.get, rows))
        values = list(map(rows.__getitem__, keys))
        checksums = list(map(xxh3_64_digest, map(add, keys, values)))
        stored = list(map(add, checksums, values))  # As `_with_checksum` makes them.

        old_rows = list(map(cursor.pop, deleted_keys))
        # Keys after the table's last one replace nothing, and can be appended, which is quicker.
        split = bisect_right(keys, cursor.key()) if cursor.last() else 0
        old_rows += map(cursor.replace, keys[:split], stored)
        _, appended = cursor.putmulti(zip(keys[split:], stored[split:], strict=True), append=True)
        assert appended == len(keys) - split

        old_checksums = map(_checksum_of, filter(None, old_rows))
        change = sum(map(int.from_bytes, checksums)) - sum(map(int.from_bytes, old_checksums))
        self._totals[table] = (self._totals.get(table, 0) + change) & _SUM_MASK

    def abort(self) -> None:
        self._txn.abort()

    def commit(self) -> Totals:
        for name in _ADDED:
            if self._totals.get(name) == 0:
                del self._totals[name]
        row = _with_checksum(_TOTALS, msgspec.msgpack.encode(self._totals))
        self._txn.put(_TOTALS, row, db=self._tables[_TOTALS.decode()])
        self._txn.commit()
        return self._totals
