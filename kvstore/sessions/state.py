"""The sessions' tables, and what a write does to them.

    sessions[length, session, key] -> its versions, the winner first
    expiries[time, hash]           -> that row's key, for each version with a `ttl`

These are stored as arrays, so the order of fields is part of the disk format.
"""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct, field
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from cluster.clocks import hybrid
from cluster.clocks.vector import Vector
from cluster.messages import Stamped
from kvstore.api.operations import Range, ValueType
from kvstore.state.schedule import Schedule
from kvstore.state.steps import Steps
from kvstore.storage.tables import Changes, Snapshot, Tables

TABLES = ("meta", "sessions", "expiries")


class Write(Struct, array_like=True, omit_defaults=True, gc=False):
    place: bytes  # A key's; or, for a delete, a whole session's.
    value: bytes | None = None  # None deletes.
    type: ValueType = ValueType.TEXT
    context: Vector | None = None  # None stands for all that the writer's node had.
    ttl_ms: int = 0


class Writes(Struct, array_like=True, gc=False):
    """The payload of one message."""

    hlc: int
    writes: list[Write]


class Version(Struct, array_like=True, omit_defaults=True, gc=False):
    hlc: int
    sender: int
    count: int
    value: bytes
    type: ValueType
    expires_ms: int = 0

    def is_in(self, vector: Vector) -> bool:
        return self.count <= vector.get(self.sender, 0)


class Saved(Struct):
    index: int = 0  # Of the last log record that was applied.
    vector: Vector = field(default_factory=dict)
    hlc: int = 0
    schedule_starts: dict[str, int] = field(default_factory=dict)


encode = msgspec.msgpack.Encoder().encode
decode_versions = msgspec.msgpack.Decoder(list[Version]).decode
decode_saved = msgspec.msgpack.Decoder(Saved).decode
_decode_writes = msgspec.msgpack.Decoder(Writes).decode


def place_of(session: bytes, key: bytes = b"") -> bytes:
    return bytes([len(session)]) + session + key


def key_of(place: bytes) -> bytes:
    return place[1 + place[0] :]


def saved_in(snapshot: Snapshot) -> Saved:
    row = snapshot.getter("meta")(b"saved")
    return decode_saved(row) if row else Saved()


def in_order(versions: Iterable[Version]) -> list[Version]:
    return sorted(versions, key=lambda version: (-version.hlc, version.sender, -version.count))


class SessionState:
    def __init__(self, snapshot: Snapshot) -> None:
        self.tables = Tables(snapshot)
        self.saved = saved_in(snapshot)
        self.shown = self.saved.vector  # Covers all that reads can see, a half-applied message too.
        self.fresh_bytes = 0
        self._meta = self.tables.open("meta")
        self._rows = self.tables.open("sessions")
        self.expiries = Schedule(self.tables.open("expiries"), self.saved.schedule_starts)

    def versions(self, place: bytes) -> list[Version]:
        row = self._rows.get(place)
        return decode_versions(row) if row else []

    def each(self, places: Range) -> Iterator[tuple[bytes, list[Version]]]:
        """Rows are fetched ahead in chunks, so look at `shown` only after the last."""
        return ((place, decode_versions(row)) for place, row in self._rows.items(places))

    def apply(self, message: Stamped) -> Steps[None]:
        saved, sender, count = self.saved, message.sender, message.count
        if count <= saved.vector.get(sender, 0):
            return  # It came with a merged state.
        self.shown = saved.vector | {sender: count}
        hlc, writes = astuple(_decode_writes(message.payload))
        for write in writes:
            context = message.clock if write.context is None else write.context
            if write.value is not None:
                expires_ms = write.ttl_ms and hybrid.wall_ms(hlc) + write.ttl_ms + 1
                new = Version(hlc, sender, count, write.value, write.type, expires_ms)
                self._replace(write.place, self.versions(write.place), context, new)
            elif key_of(write.place):
                self._replace(write.place, self.versions(write.place), context)
            else:
                for place, versions in self.each(Range.of_prefix(write.place)):
                    self._replace(place, versions, context)
                    yield 2
        saved.vector, saved.hlc = self.shown, max(saved.hlc, hlc)
        yield len(writes)

    def expire(self, now_ms: int, limit: int) -> Steps[None]:
        """Free expired versions. Each node does so by itself; reads already hide them."""
        for due_ms, number, place in (yield from self.expiries.due(now_ms, limit)):
            self.expiries.remove(due_ms, number)
            old = self.versions(place)
            self._store(place, old, [v for v in old if not 0 < v.expires_ms <= now_ms])
            yield 2

    def freeze(self) -> Changes:
        self._meta.rows[b"saved"] = encode(self.saved)
        self.fresh_bytes = 0
        return self.tables.freeze()

    def _replace(
        self, place: bytes, old: list[Version], context: Vector, new: Version | None = None
    ) -> None:
        kept = [version for version in old if version.count > context.get(version.sender, 0)]
        if new:
            kept = in_order([new, *kept]) if kept else [new]
        self._store(place, old, kept)

    def _store(self, place: bytes, old: list[Version], kept: list[Version]) -> None:
        for version in old:
            if version.expires_ms:
                self.expiries.remove(version.expires_ms, xxh3_64_intdigest(place))
        for version in kept:
            if version.expires_ms:
                self.expiries.add(version.expires_ms, xxh3_64_intdigest(place), place)
        if old or kept:
            self._rows.rows[place] = row = encode(kept) if kept else b""
            self.fresh_bytes += len(row)
