"""Leases. They run on log time, so no clock's reading and no deposed primary can end one early.

leases[id]                -> Lease
lease_deadlines[time, id]    when to look at it next. A renewal leaves this as it is
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from kvstore.api.errors import ConditionFailed, Forbidden, LeaseNotFound
from kvstore.state.schedule import Schedule
from kvstore.state.steps import Steps
from kvstore.storage.tables import Tables

# A lease that was last renewed under an earlier primary does not end this soon after a new one
# begins: its holder may have had nobody to renew with. Only once for each renewal, or a run of
# elections would keep it alive for ever.
GRACE_MS = 2000


class Lease(Struct, array_like=True, omit_defaults=True, gc=False):
    id: int
    ttl_ms: int
    deadline_ms: int
    scheduled_ms: int
    renewed_in: int  # An epoch; 0 once it has had its grace.
    owner: int = 0  # The access token that asked for it, if any.
    owner_name: str = ""  # The lease may outlast its token.


class Counters(Struct, array_like=True):
    last_number: int = 0  # Of lease ids, fences and jobs' receipts alike.
    live: int = 0
    epoch: int = 0
    grace_until_ms: int = 0
    digest: int = 0  # Of every change to a lease, lock or job. It is 0 at feature level 1.

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number

    def is_in_grace(self, renewed_in: int, time_ms: int) -> bool:
        return time_ms < self.grace_until_ms and 0 < renewed_in < self.epoch

    def start_digest(self) -> None:
        self.digest = self.digest or 1

    def digested(self, row: bytes) -> bytes:
        """Fold a row into the digest, and return it."""
        if self.digest:
            self.digest = xxh3_64_intdigest(row, self.digest) or 1
        return row


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Lease).decode


class Leases:
    def __init__(self, tables: Tables, counters: Counters, starts: dict[str, int]) -> None:
        self.counters = counters
        self.deadlines = Schedule(tables.open("lease_deadlines"), starts)
        self._leases = tables.open("leases")

    def get(self, lease_id: int) -> Lease:
        if (row := self._leases.get(lease_id.to_bytes(8))) is None:
            raise LeaseNotFound(f"lease {lease_id} has ended, or never was")
        return _decode(row)

    def check_owner(self, lease_ids: Iterable[int], token: int, only_renews: bool = False) -> None:
        """One from before access control has no owner, and its holder must be able to renew it."""
        for lease_id in lease_ids:
            row = self._leases.get(lease_id.to_bytes(8))
            if row and (owner := _decode(row).owner) != token and (owner or not only_renews):
                raise Forbidden(f"lease {lease_id} does not belong to this token")

    def grant(
        self, ttl_ms: int, from_ms: int, chosen: int = 0, owner: int = 0, owner_name: str = ""
    ) -> Lease:
        deadline_ms = _deadline(from_ms, ttl_ms)
        counters = self.counters
        lease = Lease(self._new_id(chosen), ttl_ms, deadline_ms, deadline_ms, counters.epoch)
        lease.owner, lease.owner_name = owner, owner_name
        counters.live += 1
        self.deadlines.add(deadline_ms, lease.id, b".")
        self._save(lease)
        return lease

    def renew(self, lease_id: int, from_ms: int) -> Lease:
        lease = self.get(lease_id)
        lease.deadline_ms, lease.renewed_in = _deadline(from_ms, lease.ttl_ms), self.counters.epoch
        if lease.deadline_ms < lease.scheduled_ms:
            self._reschedule(lease)
        self._save(lease)
        return lease

    def remove(self, lease: Lease) -> None:
        self.counters.live -= 1
        self.deadlines.remove(lease.scheduled_ms, lease.id)
        self._leases.delete(self.counters.digested(lease.id.to_bytes(8)))

    def on_new_epoch(self, epoch: int, time_ms: int) -> None:
        self.counters.epoch, self.counters.grace_until_ms = epoch, time_ms + GRACE_MS

    def due(self, time_ms: int, limit: int) -> Steps[list[Lease]]:
        """Leases whose time is up. The caller removes them."""
        ended, counters = [], self.counters
        for _, lease_id, _ in (yield from self.deadlines.due(time_ms, limit)):
            lease = self.get(lease_id)
            if counters.is_in_grace(lease.renewed_in, time_ms) and lease.deadline_ms <= time_ms:
                lease.deadline_ms, lease.renewed_in = counters.grace_until_ms, 0
            if lease.deadline_ms <= time_ms:
                ended.append(lease)
            else:
                self._reschedule(lease)
                self._save(lease)
            yield 1
        return ended

    def _new_id(self, chosen: int) -> int:
        lease_id = chosen or self.counters.next_number()
        while self._leases.get(lease_id.to_bytes(8)):
            if chosen:
                raise ConditionFailed(f"lease {chosen} already exists")
            lease_id = self.counters.next_number()
        return lease_id

    def _reschedule(self, lease: Lease) -> None:
        self.deadlines.remove(lease.scheduled_ms, lease.id)
        lease.scheduled_ms = lease.deadline_ms
        self.deadlines.add(lease.scheduled_ms, lease.id, b".")

    def _save(self, lease: Lease) -> None:
        self._leases.rows[lease.id.to_bytes(8)] = self.counters.digested(_encode(lease))


def _deadline(from_ms: int, ttl_ms: int) -> int:
    return from_ms + ttl_ms + 1  # Log time is rounded down.
