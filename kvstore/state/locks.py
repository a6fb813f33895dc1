"""Named locks: exclusive or shared, first come first served, each held under a lease.

    locks[name]                 -> Lock     only while somebody holds it
    lock_claims[lock id, fence] -> Claim    its holders, then its waiters, in the order they came
    lease_locks[lease, lock id] -> its fence and the lock's name
    lock_waits[time, fence]     -> name     when each waiter gives up

A claim's fence is drawn when it joins the queue. Grants go in that order, so fences only rise.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from kvstore.api.errors import InvalidRequest, LockBusy, quoted
from kvstore.api.operations import Acquire, Range
from kvstore.state.leases import Leases
from kvstore.state.schedule import Schedule
from kvstore.state.steps import Steps
from kvstore.storage.tables import Tables


class Lock(Struct, array_like=True, gc=False):
    id: int
    holders: int = 0
    shared: bool = False  # How its holders hold it.
    waiters: int = 0
    served_to: int = 0  # Claims up to this fence hold the lock, and later ones wait.


class Claim(Struct, array_like=True, gc=False):
    fence: int
    lease: int
    shared: bool
    holder: str
    own_lease: bool  # The lease was made for this claim, and starts at the grant.
    give_up_ms: int = 0  # In log time; 0 once it holds the lock.
    marked: bool = False

    @property
    def is_waiting(self) -> bool:
        return self.give_up_ms > 0


_encode = msgspec.msgpack.Encoder().encode
_decode_lock = msgspec.msgpack.Decoder(Lock).decode
_decode_claim = msgspec.msgpack.Decoder(Claim).decode


class Locks:
    def __init__(self, tables: Tables, leases: Leases, starts: dict[str, int]) -> None:
        self.waits = Schedule(tables.open("lock_waits"), starts)
        self.settled: list[int] = []  # Fences that stopped waiting. The node takes them from here.
        self._leases = leases
        self._locks = tables.open("locks")
        self._claims = tables.open("lock_claims")
        self._by_lease = tables.open("lease_locks")

    def claim(self, name: bytes, fence: int) -> Claim | None:
        lock = self.lock(name)
        return self._claim(lock, fence) if lock else None

    def claim_of(self, name: bytes, lease: int) -> Claim | None:
        lock = self.lock(name)
        row = lock and self._by_lease.get(_pair(lease, lock.id))
        return self.claim(name, int.from_bytes(row[:8])) if row else None

    def is_held(self, name: bytes, fence: int) -> bool:
        claim = self.claim(name, fence)
        return claim is not None and not claim.is_waiting

    def claims(self, name: bytes, after_fence: int = 0) -> Iterator[Claim]:
        """Holders, then waiters."""
        lock = self.lock(name)
        return self._claims_after(lock, after_fence) if lock else iter(())

    def waiters_ahead(self, acquire: Acquire) -> int:
        """How many it would queue behind. A lease that asks again does not queue anew."""
        lock = self.lock(acquire.name)
        if not (lock and acquire.wait_ms) or self._by_lease.get(_pair(acquire.lease, lock.id)):
            return 0
        return lock.waiters

    def acquire(self, acquire: Acquire, time_ms: int, token: int = 0, by: str = "") -> Claim:
        """Take the lock or join its queue. A lease that asks again keeps its claim."""
        name = acquire.name
        lock = self.lock(name) or Lock(0)
        give_up_ms = time_ms + acquire.wait_ms + 1
        if acquire.lease:
            self._leases.get(acquire.lease)
            if row := self._by_lease.get(_pair(acquire.lease, lock.id)):
                return self._ask_again(acquire, lock, int.from_bytes(row[:8]), give_up_ms)
        free = not lock.holders or (lock.shared and acquire.shared and not lock.waiters)
        if not (free or acquire.wait_ms):
            raise busy(name)
        lease = acquire.lease or self._leases.grant(acquire.ttl_ms, give_up_ms, 0, token, by).id
        fence = self._leases.counters.next_number()
        lock.id = lock.id or fence
        claim = Claim(fence, lease, acquire.shared, acquire.holder, not acquire.lease)
        claim.marked = acquire.marked
        self._by_lease.rows[_pair(lease, lock.id)] = fence.to_bytes(8) + name
        if free:
            self._grant(lock, claim, time_ms)
        else:
            lock.waiters += 1
            self._wait(name, lock, claim, give_up_ms)
        self._locks.rows[name] = self._encode(lock)
        return claim

    def drop(self, name: bytes, fence: int) -> bool:
        """Remove a holder or a waiter, if it is there. `pass_on` must follow."""
        if not (lock := self.lock(name)) or not (claim := self._claim(lock, fence)):
            return False
        self._claims.delete(_pair(lock.id, fence))
        self._by_lease.delete(_pair(claim.lease, lock.id))
        if claim.is_waiting:
            self._stop_waiting(lock, claim)
        else:
            lock.holders -= 1
        self._locks.rows[name] = self._encode(lock)
        return True

    def drop_lease(self, lease: int) -> Steps[list[bytes]]:
        """Remove all a lease's claims, and return their locks' names. `pass_on` must follow."""
        names = []
        for row in self._by_lease.values(Range.of_prefix(lease.to_bytes(8))):
            names.append(row[8:])
            self.drop(row[8:], int.from_bytes(row[:8]))
            yield 2
        return names

    def drop_overdue(self, time_ms: int, limit: int) -> Steps[list[bytes]]:
        """Remove the waiters that have given up, likewise."""
        due = yield from self.waits.due(time_ms, limit)
        for _, fence, name in due:
            self.drop(name, fence)
            yield 2
        return [name for _, _, name in due]

    def pass_on(self, name: bytes, time_ms: int) -> Steps[None]:
        """Grant the lock to those at the head of its queue who can now have it."""
        if not (lock := self.lock(name)):
            return
        for claim in self._claims_after(lock, lock.served_to) if lock.waiters else ():
            if lock.holders and not (lock.shared and claim.shared):
                lock.served_to = claim.fence - 1  # The next scan skips those who have left.
                break
            self._stop_waiting(lock, claim)
            self._grant(lock, claim, time_ms)
            yield 2
        self._locks.rows[name] = self._encode(lock) if lock.holders else b""

    def _ask_again(self, acquire: Acquire, lock: Lock, fence: int, give_up_ms: int) -> Claim:
        claim = self._claim(lock, fence)
        assert claim
        if claim.shared != acquire.shared:
            how = "shared" if claim.shared else "exclusive"
            raise InvalidRequest(f"this lease has asked for the lock as {how}; release that first")
        if acquire.marked and not claim.marked:
            claim.marked = True
            self._claims.rows[_pair(lock.id, fence)] = self._encode(claim)
        if claim.is_waiting:
            self.waits.remove(claim.give_up_ms, fence)
            self._wait(acquire.name, lock, claim, give_up_ms)
        return claim

    def _wait(self, name: bytes, lock: Lock, claim: Claim, give_up_ms: int) -> None:
        claim.give_up_ms = give_up_ms
        self.waits.add(give_up_ms, claim.fence, name)
        self._claims.rows[_pair(lock.id, claim.fence)] = self._encode(claim)

    def _stop_waiting(self, lock: Lock, claim: Claim) -> None:
        lock.waiters -= 1
        self.waits.remove(claim.give_up_ms, claim.fence)
        self.settled.append(claim.fence)

    def _grant(self, lock: Lock, claim: Claim, time_ms: int) -> None:
        lock.holders, lock.shared, lock.served_to = lock.holders + 1, claim.shared, claim.fence
        claim.give_up_ms = 0
        self._claims.rows[_pair(lock.id, claim.fence)] = self._encode(claim)
        if claim.own_lease:
            self._leases.renew(claim.lease, time_ms)

    def _encode(self, row: Lock | Claim) -> bytes:
        return self._leases.counters.digested(_encode(row))

    def lock(self, name: bytes) -> Lock | None:
        row = self._locks.get(name)
        return _decode_lock(row) if row else None

    def _claim(self, lock: Lock, fence: int) -> Claim | None:
        row = self._claims.get(_pair(lock.id, fence))
        return _decode_claim(row) if row else None

    def _claims_after(self, lock: Lock, fence: int) -> Iterator[Claim]:
        later = Range(_pair(lock.id, fence + 1), _pair(lock.id + 1, 0))
        return map(_decode_claim, self._claims.values(later))


def busy(name: bytes) -> LockBusy:
    return LockBusy(f"the lock {quoted(name)} is held by someone else; ask again, or wait longer")


def _pair(first: int, second: int) -> bytes:
    return first.to_bytes(8) + second.to_bytes(8)
