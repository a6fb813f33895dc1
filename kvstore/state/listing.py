"""Pages of all the locks, leases and queues.

The pages are not one snapshot. An item that lasts from the first page to the last is listed
exactly once.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from kvstore.api.errors import LeaseNotFound
from kvstore.api.operations import DEAD_SUFFIX, Range
from kvstore.state.jobs import Depth
from kvstore.state.lease_commands import time_of
from kvstore.state.locks import Claim, Lock
from kvstore.state.results import LeaseTime
from kvstore.state.state import State
from kvstore.state.steps import Steps

T = TypeVar("T")

_ROWS = 64  # Between pauses.


class Page(NamedTuple, Generic[T]):
    items: list[T]
    rest: Range | None  # The names that are left, if any.


class OwnedLease(NamedTuple):
    time: LeaseTime
    owner: tuple[int, str]  # The id and the name of its token.


class OwnedClaim(NamedTuple):
    claim: Claim
    owner: tuple[int, str]  # That of its lease.


class HeldLock(NamedTuple):
    name: bytes
    lock: Lock
    oldest: OwnedClaim


def lease(state: State, lease_id: int, time_ms: int) -> OwnedLease:
    found = state.leases.get(lease_id)
    return OwnedLease(time_of(found, time_ms), state.owner_of(found))


def claims(state: State, name: bytes, after_fence: int = 0) -> Iterator[OwnedClaim]:
    """A lock's holders, and then its waiters."""
    for claim in state.locks.claims(name, after_fence):
        with suppress(LeaseNotFound):  # The lease is half way through ending.
            yield OwnedClaim(claim, state.owner_of(state.leases.get(claim.lease)))


class QueueDepth(NamedTuple):
    name: bytes
    depth: Depth
    dead: int  # How many jobs the queue of its dead letters has.


def depth_of(state: State, name: bytes) -> QueueDepth:
    return QueueDepth(name, state.jobs.queue(name), state.jobs.queue(name + DEAD_SUFFIX).total)


def queues(state: Callable[[], State], names: Range, limit: int) -> Steps[Page[QueueDepth]]:
    return _page(state, "queues", lambda name: depth_of(state(), name), names, limit)


def locks(state: Callable[[], State], names: Range, limit: int) -> Steps[Page[HeldLock]]:
    def look_up(name: bytes) -> HeldLock | None:
        lock, oldest = state().locks.lock(name), next(claims(state(), name), None)
        # With no holder, it is being passed on or freed.
        return HeldLock(name, lock, oldest) if lock and lock.holders and oldest else None

    return _page(state, "locks", look_up, names, limit)


def leases(
    state: Callable[[], State], ids: Range, limit: int, time_ms: int
) -> Steps[Page[OwnedLease]]:
    def look_up(lease_id: bytes) -> OwnedLease:
        return lease(state(), int.from_bytes(lease_id), time_ms)

    return _page(state, "leases", look_up, ids, limit)


def _page(
    state: Callable[[], State],
    table: str,
    look_up: Callable[[bytes], T | None],
    keys: Range,
    limit: int,
) -> Steps[Page[T]]:
    """Nothing of the state is kept across a pause, in which a transfer may replace it."""
    found: list[T] = []
    rest: Range | None = keys
    while rest:
        rows, rest = state().tables.open(table).scan(rest, False, _ROWS)
        for key in rows:
            if len(found) == limit:
                return Page(found, Range(key, keys.end))
            if item := look_up(key):
                found.append(item)
        yield _ROWS + 8 * len(rows)
    return Page(found, None)
