"""The outcomes of writes that carried an `Idempotency-Key`, so that a repeat changes nothing.

    outcomes[key]        -> the request's fingerprint, its outcome, and its access token, if any
    outcome_ages[serial] -> the keys that one entry stored, with its log time

A large result is not stored: see `kvstore.state.repeats`.

They expire by log time, and never sooner: at the bound in bytes, new keyed writes are refused.
"""

import msgspec
from msgspec import Struct

from kvstore.api.errors import IdempotencyMismatch, Overloaded, quoted
from kvstore.api.operations import END, Range
from kvstore.state.packing import Packed
from kvstore.state.results import Outcome
from kvstore.state.steps import Steps
from kvstore.storage.tables import Tables

RETENTION_MS = 10 * 60 * 1000
BYTES_MAX = 4 << 30  # Ten minutes at 40,000 writes a second.

_OVERHEAD_BYTES = 64


class Counters(Struct, array_like=True):
    expired: int = 0  # Serials of `outcome_ages`: those after `expired`, up to `serial`, exist.
    serial: int = 0
    size: int = 0


class _Age(Struct, array_like=True):
    time_ms: int
    size: int
    keys: list[bytes]


class _Row(Struct, array_like=True, gc=False):
    fingerprint: int
    form: int  # This and the next two are those of `Packed`.
    revision: int
    body: bytes
    token: int = 0


_encode = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(_Row).decode
_decode_age = msgspec.msgpack.Decoder(_Age).decode


class Outcomes:
    def __init__(self, tables: Tables, counters: Counters) -> None:
        self.counters = counters
        self._outcomes = tables.open("outcomes")
        self._ages = tables.open("outcome_ages")
        self._new = _Age(0, 0, [])

    def recall(self, key: bytes, fingerprint: int, token: int = 0) -> Outcome | None:
        """The first outcome of this request, or None if it is new and there is room for it."""
        if (first := self._first(key)) is None:
            if self.counters.size >= BYTES_MAX:
                raise Overloaded("too many idempotency keys in the last ten minutes; slow down")
            return None
        # Another token is refused, and not run anew: it may be the same client, retrying.
        if first.fingerprint != fingerprint or first.token not in (0, token):
            raise IdempotencyMismatch(f"Idempotency-Key {quoted(key)} was used for another request")
        return Packed(first.form, first.revision, first.body, replayed=True).unpack()

    def find(self, key: bytes) -> Outcome | None:
        first = self._first(key)
        return Packed(first.form, first.revision, first.body).unpack() if first else None

    def token_of(self, key: bytes) -> int:
        return first.token if (first := self._first(key)) else 0

    def remember(self, key: bytes, fingerprint: int, outcome: Packed, token: int = 0) -> int:
        """Returns the bytes that this takes."""
        row = fingerprint, outcome.form, outcome.revision, outcome.body, token
        self._outcomes.rows[key] = _encode(row)
        size = 2 * len(key) + len(outcome.body) + _OVERHEAD_BYTES
        self.counters.size += size
        self._new.size += size
        self._new.keys.append(key)
        return size

    def end_entry(self, time_ms: int) -> None:
        if self._new.keys:
            self._new.time_ms = time_ms
            self.counters.serial += 1
            self._ages.rows[self.counters.serial.to_bytes(8)] = _encode(self._new)
            self._new = _Age(0, 0, [])

    def any_expired(self, time_ms: int) -> bool:
        return self._oldest_expired(time_ms) is not None

    def expire(self, time_ms: int, keys_max: int) -> Steps[None]:
        while keys_max > 0 and (age := self._oldest_expired(time_ms)):
            for key in age.keys:
                self._outcomes.delete(key)
            self.counters.size -= age.size
            self.counters.expired += 1
            self._ages.delete(self.counters.expired.to_bytes(8))
            keys_max -= len(age.keys)
            yield 1 + len(age.keys) // 8

    def forget_after(self, revision: int) -> Steps[None]:
        """Take them out of `outcome_ages` too, or a repeat's new outcome would expire early."""
        for serial, row in self._ages.items(Range(b"", END)):
            age, kept = _decode_age(row), []
            for key in age.keys:
                if (first := self._first(key)) and first.revision <= revision:
                    kept.append(key)
                else:
                    self._outcomes.delete(key)
            if kept != age.keys:
                self._ages.rows[serial] = _encode(_Age(age.time_ms, age.size, kept))
            yield len(age.keys)

    def _first(self, key: bytes) -> _Row | None:
        row = self._outcomes.get(key)
        return _decode_row(row) if row else None

    def _oldest_expired(self, time_ms: int) -> _Age | None:
        row = self._ages.get((self.counters.expired + 1).to_bytes(8))
        age = _decode_age(row) if row else None
        return age if age and time_ms - age.time_ms > RETENTION_MS else None
