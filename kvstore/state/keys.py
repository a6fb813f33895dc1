"""Keys and their history.

    history[serial] -> Record   every change, in order; each points at the key's previous one
    keys[key]       -> Head     the newest change of each key that exists
    graves[key]     -> Head     the tombstones of deleted keys, which lists of the present skip
    expiries[time, serial]    -> key   for each key that has a `ttl`
    lease_keys[lease, serial] -> key   for each key that has a lease

A value is stored once, in the history. Reads name a revision, and see no change above it; so a
large command can be stored in slices, and appears all at once when `revision` rises.

A record with an empty key is a change to a job (`kvstore.state.queues`). No table of keys points
to it, but whoever walks the history must pass over it.

Reads at or above the floor always work. Below it, only the version that each key had at the floor
is kept, and reads fail.
"""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NoReturn

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from kvstore.api.errors import HistoryTrimmed, InvalidRequest
from kvstore.api.operations import END, Range, ValueType
from kvstore.state.quotas import Quotas
from kvstore.state.range_counts import RangeCounts
from kvstore.state.schedule import Schedule
from kvstore.state.steps import Steps, sort
from kvstore.storage.errors import Damaged
from kvstore.storage.scan_cache import CachingTable
from kvstore.storage.tables import Tables, merge

_RECORD_OVERHEAD_BYTES = 64
_RECORDS_PER_PAGE = 16  # Roughly.
_LATEST_KEYS_MAX = 1024
# From feature level 2, a lease with this many keys deletes them in order, so that their rows can be
# packed. Changing it changes the protocol.
_SORTED_FROM = 4096
_BYTES = ValueType.BYTES


class Head(Struct, array_like=True, gc=False):
    """Enough of a key's newest record to write the next. Fields may be added at the end."""

    serial: int
    revision: int
    created: int
    version: int  # 0 for a delete.
    expires_ms: int = 0
    lease: int = 0
    size: int = 0  # Of the key and the value. It is 0 in a row of format 1.


class Record(Struct, array_like=True, omit_defaults=True, gc=False):
    """One change to one key. Fields may be added at the end."""

    key: bytes
    value: bytes
    type: ValueType
    revision: int
    created: int
    version: int  # 0 for a delete.
    hlc: int
    previous: int  # The serial of the key's previous record, or 0.
    expires_ms: int = 0  # In Unix time.
    lease: int = 0
    expired: bool = False  # A delete that expiry made.
    transaction: str = ""  # The interactive transaction that made it, if one did.
    # The name of the token that made it. It is kept here, and in no table of names, so that it
    # outlasts the token and goes when the record does.
    by: str = ""

    @property
    def size(self) -> int:
        return len(self.key) + len(self.value) + len(self.by) + _RECORD_OVERHEAD_BYTES


class Counters(Struct, array_like=True):
    revision: int = 0
    serial: int = 0
    floor: int = 0
    floor_serial: int = 0  # Serials above this are all present.
    floor_hlc: int = 0
    history_bytes: int = 0  # Of the records above the floor.
    last_delete: int = 0  # Reads at this revision or later need not look at the tombstones.
    digest: int = 0  # Of every change ever made.
    compacted: int = -1  # A `Scan` reads nothing before this revision.
    unused: int = 0  # Format 1 has the time of the compaction here.


class Peek(Struct, array_like=True, gc=False):
    """The start of a `Record`, without a copy of its value."""

    key: bytes
    value: msgspec.Raw
    type: int
    revision: int
    created: int
    version: int
    hlc: int
    previous: int

    @property
    def cost(self) -> int:
        """What reading it took, in rows."""
        return 1 + len(self.value) // 4096


_encode = msgspec.msgpack.Encoder().encode
decode_head = msgspec.msgpack.Decoder(Head).decode
_decode_peek = msgspec.msgpack.Decoder(Peek).decode
_decode_record = msgspec.msgpack.Decoder(Record).decode


class Keys:
    def __init__(self, tables: Tables, counters: Counters, starts: dict[str, int]) -> None:
        self.counters = counters
        self.expiries = Schedule(tables.open("expiries"), starts)
        self._leased = tables.open("lease_keys")
        self._heads = tables.add(CachingTable, "keys")
        self._tombstones = tables.add(CachingTable, "graves")
        self._history = tables.open("history")
        self._meta = tables.open("meta")
        self._tables = tables
        self.counts: RangeCounts | None = None
        self.author = ""  # Each change is stored with this as its `by`. The machine sets it.
        # The keys of the newest records, in order. They spare the watches' hub reading those.
        self.latest_keys: deque[bytes] = deque(maxlen=_LATEST_KEYS_MAX)

    def start_counting(self, quotas: Quotas) -> None:
        """Write format 2 from now on: heads have sizes, and segments have totals."""
        # A cycle would keep a closed snapshot alive, and with it one of LMDB's 126 reader slots.
        keys = weakref.proxy(self)
        self.counts = RangeCounts(self._meta, self._heads, lambda rows: keys.sizes_in(rows), quotas)

    def sizes_in(self, head_rows: Iterable[bytes]) -> Iterator[int]:
        return (head.size or self.size_of(head) for head in map(decode_head, head_rows))

    def size_of(self, head: Head) -> int:
        return head.size or len((record := self.record(head.serial)).key) + len(record.value)

    def fill_sizes(self, heads: Iterable[Head]) -> Steps[None]:
        """Do with pauses what `store` would do for heads of format 1: read each value's size."""
        for head in heads if self.counts else ():
            if not head.size:
                head.size = self.size_of(head)
                yield 1 + head.size // 4096

    def check_readable(self, revision: int) -> None:
        counters = self.counters
        if revision < counters.floor:
            raise HistoryTrimmed(
                f"revision {revision} has been trimmed; the oldest kept is {counters.floor}",
                oldest_revision=counters.floor,
            )
        if revision > counters.revision:
            raise InvalidRequest(
                f"revision {revision} is ahead of the store's, {counters.revision}"
            )

    def head(self, key: bytes, since: int) -> Head | None:
        """The key's newest change. A delete is left out unless it may be after `since`."""
        row = self._heads.get(key)
        if row is None and since < self.counters.last_delete:
            row = self._tombstones.get(key)
        return None if row is None else decode_head(row)

    def newest(self, key: bytes) -> Record | None:
        """What a `Reader` of the present would find. A lone get needs no budget or observer."""
        revision = self.counters.revision
        if (head := self.head(key, revision)) is None:
            return None
        record = self.record(head.serial)
        if record.revision > revision:  # Its command is half stored.
            if not record.previous:
                return None
            record = self.record(record.previous)
        return record if record.version else None

    def head_row(self, key: bytes, since: int) -> bytes | None:
        """`head`, still encoded."""
        row = self._heads.get(key)
        return row or (self._tombstones.get(key) if since < self.counters.last_delete else None)

    def change_of(self, key: bytes, since: int) -> Head | None:
        """The key's newest write or delete, if that is after `since`."""
        head = self.head(key, since)
        if head is None and since < self.counters.last_delete:
            self.check_readable(since)  # Its tombstone may have been trimmed.
        return head if head and head.revision > since else None

    def scan(
        self, keys: Range, since: int, reverse: bool, limit: int
    ) -> tuple[Mapping[bytes, bytes], Range | None]:
        """`head` for some of a range, each still encoded, and the range that is left."""
        live = self._heads.scan(keys, reverse, limit)
        if since >= self.counters.last_delete:
            return live
        return merge([live, self._tombstones.scan(keys, reverse, limit)], reverse)

    def end_at(self, revision: int) -> bool:
        """Whether no change is after `revision`, not even one of a command that is half stored."""
        counters = self.counters
        if revision != counters.revision:
            return False
        return (
            counters.serial == counters.floor_serial
            or self.peek(counters.serial).revision <= revision
        )

    def record(self, serial: int) -> Record:
        return _decode_record(self._history.get(serial.to_bytes(8)) or _missing(serial))

    def find_record(self, serial: int) -> Record | None:
        row = self._history.get(serial.to_bytes(8))
        return _decode_record(row) if row else None

    def peek(self, serial: int) -> Peek:
        return _decode_peek(self._history.get(serial.to_bytes(8)) or _missing(serial))

    def rows_back_from(self, serial: int, count: int) -> list[bytes]:
        """Records that are above the floor, newest first, and still encoded."""
        get = self._history.get
        return [get(at.to_bytes(8)) or _missing(at) for at in range(serial, serial - count, -1)]

    def existed_before(self, change: Peek) -> bool:
        if change.created != change.revision:
            return True
        # One command may have deleted the key and made it anew.
        return bool(change.previous and self.peek(change.previous).version)

    def store(self, record: Record, old: Head | None) -> None:
        """Store a change to `old`, the live key if any. It shows once its revision is reached."""
        counters, counts, key, value = self.counters, self.counts, record.key, record.value
        revision, version = record.revision, record.version
        expires_ms, lease = record.expires_ms, record.lease
        counters.serial = serial = counters.serial + 1
        size = len(key) + len(value)
        if old is not None and (old.expires_ms or old.lease):
            self._unschedule(old)
        seed = counters.digest ^ (revision + (version << 2) + record.type)
        if expires_ms or lease:
            self._schedule(record, serial)
            seed ^= expires_ms + lease
        if not version:
            assert old is not None
            counters.last_delete = revision
            self._heads.delete(key)
            self._tombstones.put(key, _encode((serial, revision, 0, 0)))
            if counts is not None:
                counts.add(key, -1, -self.size_of(old))
        else:
            head = serial, revision, record.created, version, expires_ms, lease, size
            self._heads.put(key, _encode(head if counts else _in_format_1(head)))
            if old is None and counters.last_delete and (tombstone := self._tombstones.get(key)):
                record.previous = decode_head(tombstone).serial
                self._tombstones.delete(key)
            if counts is not None and (old is None or old.size != size):
                counts.add(key, old is None, size - (self.size_of(old) if old else 0))
        record.by = author = self.author
        self._history.rows[serial.to_bytes(8)] = _encode(record)
        self.latest_keys.append(key)
        counters.history_bytes += size + len(author) + _RECORD_OVERHEAD_BYTES
        counters.digest = xxh3_64_intdigest(value, xxh3_64_intdigest(key, seed))

    def store_for_job(
        self, value: bytes, type: ValueType, version: int, hlc: int, previous: int = 0
    ) -> int:
        """Add a record with no key, at the next revision. Returns its serial."""
        counters = self.counters
        counters.serial = serial = counters.serial + 1
        revision = counters.revision + 1
        record = Record(b"", value, type, revision, 0, version, hlc, previous)
        self._history.rows[serial.to_bytes(8)] = _encode(record)
        self.latest_keys.append(b"")
        counters.history_bytes += len(value) + _RECORD_OVERHEAD_BYTES
        counters.digest = xxh3_64_intdigest(value, counters.digest ^ (revision + type))
        return serial

    def delete_sorted(
        self,
        keys: list[bytes],
        olds: list[Head],
        hlc: int,
        transaction: str = "",
        expired: bool = False,
    ) -> None:
        """`store` the deletion of live keys, which are in order, as one chunk of very many."""
        counters, revision = self.counters, self.counters.revision + 1
        serial, digest, history, tombstones = counters.serial, counters.digest, {}, {}
        record = deletion(b"", 0, revision, hlc, expired)
        record.transaction, record.by, seed = transaction, self.author, revision + record.type
        for key, old in zip(keys, olds, strict=True):
            if old.expires_ms or old.lease:
                self._unschedule(old)
            serial += 1
            record.key, record.previous = key, old.serial
            history[serial.to_bytes(8)] = _encode(record)
            tombstones[key] = _encode((serial, revision, 0, 0))
            digest = xxh3_64_intdigest(b"", xxh3_64_intdigest(key, digest ^ seed))
        counters.serial, counters.digest, counters.last_delete = serial, digest, revision
        overhead = len(self.author) + _RECORD_OVERHEAD_BYTES
        counters.history_bytes += sum(map(len, keys)) + len(keys) * overhead
        self._heads.put_sorted(dict.fromkeys(keys, b""))
        self._tombstones.put_sorted(tombstones)
        self._history.put_sorted(history)
        self._tables.packed_rows += 3 * len(keys)
        if self.counts is not None:
            self.counts.remove_sorted(keys, [old.size or self.size_of(old) for old in olds])

    def expire(self, clock_ms: int, hlc: int, limit: int) -> Steps[list[bytes]]:
        """Delete, at one revision, keys whose time has come. Returns them."""
        due = yield from self.expiries.due(clock_ms, limit)
        return (yield from self._delete_all([key for _, _, key in due], hlc, expired=True))

    def delete_leased(self, lease: int, hlc: int, expired: bool) -> Steps[list[bytes]]:
        """Delete a lease's keys at one revision. Returns them."""
        doomed: list[bytes] = []
        for number, chunk in enumerate(self.of_lease(lease)):
            doomed += chunk
            if number:
                yield 256
        if self.counts is None or len(doomed) < _SORTED_FROM:
            return (yield from self._delete_all(doomed, hlc, expired))
        doomed = yield from sort(doomed)
        for start in range(0, len(doomed), 512):
            keys = doomed[start : start + 512]
            olds = [decode_head(self._heads.get(key) or b"") for key in keys]
            yield from self.fill_sizes(olds)
            self.delete_sorted(keys, olds, hlc, expired=expired)
            yield len(keys)
        self.counters.revision += 1
        return doomed

    def of_lease(self, lease: int) -> Iterable[Iterable[bytes]]:
        """In chunks. Many may be empty, so pause after each."""
        return (rows.values() for rows in self._leased.chunks(Range.of_prefix(lease.to_bytes(8))))

    def leases_in_use(self) -> list[int]:
        rows = self._leased.items(Range(b"", END))
        return list(dict.fromkeys(int.from_bytes(at[:8]) for at, _ in rows))

    def undo(self) -> Record:
        """Take back and return the newest change, which must be above the floor. For a restore."""
        counters = self.counters
        record = self.record(counters.serial)
        key = record.key
        if record.expires_ms or record.lease:
            self._unschedule(Head(counters.serial, 0, 0, 1, record.expires_ms, record.lease))
        self._history.delete(counters.serial.to_bytes(8))
        counters.serial -= 1
        self.latest_keys.clear()
        counters.history_bytes -= record.size
        if not key:
            return record
        self._heads.delete(key)
        self._tombstones.delete(key)
        self._count(record, -1)
        if record.previous:
            old = self.record(record.previous)
            table = self._heads if old.version else self._tombstones
            size = len(key) + len(old.value)
            head = (
                record.previous,
                old.revision,
                old.created,
                old.version,
                old.expires_ms,
                old.lease,
                size,
            )
            table.put(key, _encode(head if self.counts else _in_format_1(head)))
            self._count(old, 1)
            if old.expires_ms or old.lease:
                self._schedule(old, record.previous)
        return record

    def oldest_above_floor(self) -> Record | None:
        counters = self.counters
        serial = counters.floor_serial + 1
        return self.record(serial) if serial <= counters.serial else None

    def trim(self, before_hlc: int, bytes_max: int, records_max: int) -> Steps[int]:
        """Raise the floor past revisions that are too old or too many, and free what they hid.

        Returns about how many bytes a flush has to rewrite for that. Old versions can lie anywhere,
        and each changes a whole page.
        """
        counters, pages = self.counters, set()
        stop_serial = counters.floor_serial + records_max
        while record := self.oldest_above_floor():
            if record.revision < counters.floor and counters.floor_serial >= stop_serial:
                break  # A restore left these, and they may be the whole history.
            if record.revision > counters.floor:
                wanted = record.hlc >= before_hlc and counters.history_bytes <= bytes_max
                if wanted or counters.floor_serial >= stop_serial:
                    break
                counters.floor, counters.floor_hlc = record.revision, record.hlc
            counters.floor_serial += 1
            counters.history_bytes -= record.size
            if record.previous:
                self._history.delete(record.previous.to_bytes(8))
                pages.add(record.previous // _RECORDS_PER_PAGE)
            if not record.version:
                self._forget_delete(record.key, counters.floor_serial)
            yield 1 + len(record.value) // 4096
        return len(pages) * 4096

    def _delete_all(self, doomed: list[bytes], hlc: int, expired: bool) -> Steps[list[bytes]]:
        revision = self.counters.revision + 1
        for count, key in enumerate(doomed, 1):
            old = self.head(key, revision)
            assert old is not None
            if not old.size:
                yield from self.fill_sizes([old])
            self.store(deletion(key, old.serial, revision, hlc, expired), old)
            if count % 64 == 0:
                yield 64
        self.counters.revision += bool(doomed)
        return doomed

    def _count(self, record: Record, sign: int) -> None:
        if self.counts is not None and record.version:
            self.counts.add(record.key, sign, sign * (len(record.key) + len(record.value)))

    def _schedule(self, record: Record, serial: int) -> None:
        if record.lease:
            self._leased.rows[record.lease.to_bytes(8) + serial.to_bytes(8)] = record.key
        else:
            self.expiries.add(record.expires_ms, serial, record.key)

    def _unschedule(self, old: Head) -> None:
        if old.lease:
            self._leased.delete(old.lease.to_bytes(8) + old.serial.to_bytes(8))
        else:
            self.expiries.remove(old.expires_ms, old.serial)

    def _forget_delete(self, key: bytes, serial: int) -> None:
        """Drop a delete at the floor. If the key came back, its next record does so in turn."""
        if not key:  # A job's change, which nothing points to.
            self._history.delete(serial.to_bytes(8))
        elif (tombstone := self._tombstones.get(key)) and decode_head(tombstone).serial == serial:
            self._tombstones.delete(key)
            self._history.delete(serial.to_bytes(8))


def deletion(key: bytes, previous: int, revision: int, hlc: int, expired: bool = False) -> Record:
    return Record(key, b"", _BYTES, revision, 0, 0, hlc, previous, 0, 0, expired)


def _in_format_1(head: tuple[int, ...]) -> tuple[int, ...]:
    """The fields of a `Head` that release 0.2.0 stores."""
    return head[:6] if any(head[4:6]) else head[:4]


def _missing(serial: int) -> NoReturn:
    raise Damaged(f"the state is damaged: record {serial} is missing")
