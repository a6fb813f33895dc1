"""Fill an empty state with a copy of another store, whose clients are to carry on.

Unlike after a restore, the revision and the leases are kept. There is no history: the keys are the
versions that lie at the floor, so their records need not be in order of revision.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from kvstore.api import limits, values
from kvstore.api.errors import TooLarge, quoted
from kvstore.api.operations import ValueType
from kvstore.backup.new_cluster import first_position
from kvstore.state.keys import Record
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid

# Added to the time that a lease had left, within its TTL, so that its holder can reconnect.
_LEASE_GRACE_MS = 60_000


class CopiedKey(NamedTuple):
    key: bytes
    value: bytes
    revision: int
    created: int
    version: int
    lease: int


class CopiedLease(NamedTuple):
    id: int
    ttl_ms: int
    remaining_ms: int


class Source(Protocol):
    """A store at one revision. It raises if it finds that it has changed."""

    @property
    def revision(self) -> int: ...
    def read_keys(self) -> Iterable[CopiedKey]: ...
    def read_leases(self) -> Iterable[CopiedLease]: ...
    def check_unchanged(self) -> None: ...


def fill(state: State, source: Source, node: int, disk: int, wall_ms: float) -> Steps[None]:
    keys, leases, hlc = state.keys, state.leases, hybrid.at(wall_ms)
    state.position = first_position(node, disk, hlc, time_ms=0)
    keys.start_counting(state.quotas)
    for copied in source.read_keys():
        keys.store(record := _record_of(copied, hlc), None)
        state.fresh_bytes += record.size
        yield 1
    for lease in source.read_leases():
        if leases.counters.live >= limits.LEASES_MAX:
            raise TooLarge(f"it has more than {limits.LEASES_MAX:,} leases")
        left_ms = min(lease.remaining_ms + _LEASE_GRACE_MS, lease.ttl_ms)
        leases.grant(lease.ttl_ms, left_ms - lease.ttl_ms, lease.id)
        yield 1
    source.check_unchanged()
    counters = keys.counters
    # Any revision up to the last may have deleted a key, and a watch must not be told otherwise.
    counters.revision = counters.floor = counters.last_delete = source.revision
    counters.floor_serial, counters.floor_hlc, counters.history_bytes = counters.serial, hlc, 0
    # Far from the small ids that programs choose. An id that is still in use is skipped anyway.
    leases.counters.last_number = int(wall_ms * 1000)


def _record_of(copied: CopiedKey, hlc: int) -> Record:
    key, value, revision, created, version, lease = copied
    if len(key) > limits.KEY_BYTES_MAX:
        sizes = f"{len(key):,} bytes, and the limit is {limits.KEY_BYTES_MAX:,}"
        raise TooLarge(f"the key {quoted(key)} has {sizes}")
    if len(value) > limits.VALUE_BYTES_MAX:
        sizes = f"{len(value):,} bytes, and the limit is {limits.VALUE_BYTES_MAX:,}"
        raise TooLarge(f"the value of {quoted(key)} has {sizes}")
    kind = ValueType.TEXT if values.is_utf8(value) else ValueType.BYTES
    return Record(key, value, kind, revision, created, version, hlc, previous=0, lease=lease)
