"""The sessions' tables, and what a write does to them.

    sessions[length, session, key] -> its versions, the winner first
    expiries[time, hash]           -> that row's key, for each version with a `ttl`
    graves[time, hash]             -> that row's key: the tombstone of a removed version's id

These are stored as arrays, so the order of fields is part of the disk format. The fields that came
with feature level 2 are left out where they are not used, so level 1 stores none of them.
"""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct, field
from msgspec.structs import astuple, replace
from xxhash import xxh3_64_intdigest

from kvstore.api.operations import Range, ValueType
from kvstore.state.schedule import Schedule, row_key
from kvstore.state.steps import Steps
from kvstore.storage.tables import Changes, Snapshot, Tables
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.clocks.vector import Vector
from kvstore_cluster.messages import Stamped

_PLAIN_WRITE_FIELDS, _PLAIN_VERSION_FIELDS = 5, 6  # Those before `id`.


class Write(Struct, array_like=True, omit_defaults=True, gc=False):
    place: bytes  # A key's; or, for a delete, a whole session's.
    value: bytes | None = None  # None deletes.
    type: ValueType = ValueType.TEXT
    context: Vector | None = None  # None stands for all that the writer's node had.
    ttl_ms: int = 0
    id: bytes = b""  # From `id_of`. A write with one has a context.


class Promise(Struct, array_like=True):
    """Its sender takes no more ids with a time up to `until_ms`."""

    until_ms: int
    slots: list[int]  # The members' disks. The sender takes no more messages from earlier ones.


class Writes(Struct, array_like=True, gc=False):
    """The payload of one message."""

    hlc: int
    writes: list[Write]
    promise: Promise | None = None


class Version(Struct, array_like=True, omit_defaults=True, gc=False):
    hlc: int
    sender: int
    count: int
    value: bytes
    type: ValueType
    expires_ms: int = 0
    id: bytes = b""
    copies: Vector | None = None  # If there were several: each sender's first message with one.

    def is_in(self, vector: Vector) -> bool:
        """Whether the vector covers any copy of this version."""
        if self.copies:
            return any(count <= vector.get(sender, 0) for sender, count in self.copies.items())
        return self.count <= vector.get(self.sender, 0)

    def joined_with(self, other: "Version") -> "Version":
        """The one version that two with the same id make, in whichever order they come."""
        if other == self:
            return self
        copies: Vector = {}
        for version in self, other:
            for sender, count in (version.copies or {version.sender: version.count}).items():
                copies[sender] = min(count, copies.get(sender, count))
        earliest = min(self, other, key=lambda copy: (copy.hlc, copy.sender, copy.count))
        return replace(earliest, copies=copies)


class Saved(Struct, omit_defaults=True):
    """What is stored beside the rows."""

    index: int = 0  # Of the last log record that was applied.
    vector: Vector = field(default_factory=dict)
    hlc: int = 0
    schedule_starts: dict[str, int] = field(default_factory=dict)
    promises: dict[int, Promise] = field(default_factory=dict)  # Each slot's last.


encode = msgspec.msgpack.Encoder().encode
decode_versions = msgspec.msgpack.Decoder(list[Version]).decode
decode_saved = msgspec.msgpack.Decoder(Saved).decode
_decode_writes = msgspec.msgpack.Decoder(Writes).decode


def place_of(session: bytes, key: bytes = b"") -> bytes:
    """The name's length takes one byte. If it does not fit, it takes a zero byte and two more."""
    return len(session).to_bytes(1 if len(session) < 256 else 3) + session + key


def session_of(place: bytes) -> bytes:
    return place[1 : 1 + place[0]] if place[0] else place[3 : 3 + int.from_bytes(place[:3])]


def key_of(place: bytes) -> bytes:
    return place[1 + place[0] :] if place[0] else place[3 + int.from_bytes(place[:3]) :]


def id_of(write: Write, time_ms: int, nonce: str) -> bytes:
    """Only true copies share an id: a client that reuses one for another write loses neither."""
    content = nonce, write.place, write.value, write.type, write.ttl_ms
    return row_key(time_ms, xxh3_64_intdigest(encode(content)))


def time_of(id: bytes) -> int:
    return int.from_bytes(id[:8])


def encode_writes(hlc: int, writes: list[Write], promise: Promise | None) -> bytes:
    fields = _fields_of(writes)
    return encode((hlc, fields, promise) if promise else (hlc, fields))


def payload_end(writes: list[Write]) -> bytes:
    """What `encode_writes` ends with for any `hlc`, if there is no promise."""
    return encode(_fields_of(writes))


def _fields_of(writes: list[Write]) -> list[object]:
    return [write if write.id else astuple(write)[:_PLAIN_WRITE_FIELDS] for write in writes]


def encode_versions(versions: list[Version]) -> bytes:
    return encode([v if v.id else astuple(v)[:_PLAIN_VERSION_FIELDS] for v in versions])


def saved_in(snapshot: Snapshot) -> Saved:
    row = snapshot.getter("meta")(b"saved")
    return decode_saved(row) if row else Saved()


def in_order(versions: Iterable[Version]) -> list[Version]:
    return sorted(versions, key=lambda v: (-v.hlc, v.sender, -v.count, v.id))


class SessionState:
    def __init__(self, snapshot: Snapshot) -> None:
        self.tables = Tables(snapshot)
        self.saved = saved_in(snapshot)
        self.shown = self.saved.vector  # Covers all that reads can see, a half-applied message too.
        self.fresh_bytes = 0
        self._meta = self.tables.open("meta")
        self._rows = self.tables.open("sessions")
        self.expiries = Schedule(self.tables.open("expiries"), self.saved.schedule_starts)
        self._tombstone_rows = self.tables.open("graves")
        self.tombstones = Schedule(self._tombstone_rows, {})

    def versions(self, place: bytes) -> list[Version]:
        row = self._rows.get(place)
        return decode_versions(row) if row else []

    def each(self, places: Range) -> Iterator[tuple[bytes, list[Version]]]:
        """Rows are fetched ahead in chunks, so read `shown` only after the last row."""
        return ((place, decode_versions(row)) for place, row in self._rows.items(places))

    def apply(self, message: Stamped) -> Steps[None]:
        saved, sender, count = self.saved, message.sender, message.count
        if count <= saved.vector.get(sender, 0):
            return  # It came with a merged state.
        self.shown = saved.vector | {sender: count}
        hlc, writes, promise = astuple(_decode_writes(message.payload))
        for write in writes:
            context = message.clock if write.context is None else write.context
            if write.value is not None:
                expires_ms = write.ttl_ms and hybrid.wall_ms(hlc) + write.ttl_ms + 1
                new = Version(hlc, sender, count, write.value, write.type, expires_ms, write.id)
                self._replace(write.place, self.versions(write.place), context, new)
            elif key_of(write.place):
                self._replace(write.place, self.versions(write.place), context)
            else:
                for place, versions in self.each(Range.of_prefix(write.place)):
                    self._replace(place, versions, context)
                    yield 2
        if promise:
            saved.promises[sender] = promise
        saved.vector, saved.hlc = self.shown, max(saved.hlc, hlc)
        yield len(writes)

    def expire(self, now_ms: int, limit: int) -> Steps[None]:
        """Free expired versions. Each node does so by itself; reads already hide them."""
        for due_ms, number, place in (yield from self.expiries.due(now_ms, limit)):
            self.expiries.remove(due_ms, number)
            old = self.versions(place)
            for version in old:
                if 0 < version.expires_ms <= now_ms:
                    self._add_tombstone(place, version)
            self._store(place, old, [v for v in old if not 0 < v.expires_ms <= now_ms])
            yield 2

    def has_tombstones(self, after_ms: int, until_ms: int) -> bool:
        times = Range(row_key(after_ms + 1, 0), row_key(until_ms + 1, 0))
        return any(self._tombstone_rows.scan(times, False, 1))

    def forget(self, until_ms: int, limit: int) -> Steps[None]:
        """Free the tombstones of writes of which no more copies can arrive."""
        for time_ms, number, _ in (yield from self.tombstones.due(until_ms, limit)):
            self.tombstones.remove(time_ms, number)
            yield 1

    def freeze(self) -> Changes:
        self._meta.rows[b"saved"] = encode(self.saved)
        self.fresh_bytes = 0
        return self.tables.freeze()

    def _replace(
        self, place: bytes, old: list[Version], context: Vector, new: Version | None = None
    ) -> None:
        """Remove the versions that `context` covers, and add `new` unless it was removed before."""
        kept = []
        for version in old:
            if new and new.id and new.id == version.id:
                new = new.joined_with(version)
            elif version.is_in(context):
                self._add_tombstone(place, version)
            else:
                kept.append(version)
        if new and not self._has_tombstone(new):
            kept = in_order([new, *kept]) if kept else [new]
        self._store(place, old, kept)

    def _add_tombstone(self, place: bytes, version: Version) -> None:
        if version.id:
            self.tombstones.add(time_of(version.id), int.from_bytes(version.id[8:]), place)
            self.fresh_bytes += len(place)

    def _has_tombstone(self, version: Version) -> bool:
        return bool(version.id and self._tombstone_rows.get(version.id))

    def _store(self, place: bytes, old: list[Version], kept: list[Version]) -> None:
        for version in old:
            if version.expires_ms:
                self.expiries.remove(version.expires_ms, xxh3_64_intdigest(place))
        for version in kept:
            if version.expires_ms:
                self.expiries.add(version.expires_ms, xxh3_64_intdigest(place), place)
        if old or kept:
            self._rows.rows[place] = row = encode_versions(kept) if kept else b""
            self.fresh_bytes += len(place) + len(row)
