"""Pages of all the locks, leases and queues.

The pages are not one snapshot. An item that lasts from the first page to the last is listed
exactly once.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from kvstore.api import limits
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
    claims: list[OwnedClaim]  # If they were asked for. The oldest is always the first.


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


def queues(
    state: Callable[[], State], names: Range, limit: int, search: str
) -> Steps[Page[QueueDepth]]:
    def look_up(name: bytes) -> QueueDepth | None:
        return depth_of(state(), name) if _is_in(search, name.decode()) else None

    return _page(state, "queues", look_up, names, limit)


def locks(
    state: Callable[[], State], names: Range, limit: int, search: str, with_claims: bool
) -> Steps[Page[HeldLock]]:
    """A search looks at a lock's name, and at as many of its claims as one reply can show."""
    examined_max = limits.CLAIMS_SHOWN_MAX if search else limits.CLAIMS_LISTED_MAX

    def look_up(name: bytes) -> HeldLock | None:
        lock, rest = state().locks.lock(name), islice(claims(state(), name), examined_max)
        if not (lock and lock.holders and (oldest := next(rest, None))):
            return None  # With no holder, it is being passed on or freed.
        others: Iterator[OwnedClaim] = rest
        if not _is_in(search, name.decode(errors="replace")):
            matches = [each for each in rest if _matches(search, each)]
            if not (matches or _matches(search, oldest)):
                return None
            others = iter(matches)
        listed = [oldest, *islice(others, limits.CLAIMS_LISTED_MAX - 1)] if with_claims else []
        return HeldLock(name, lock, oldest, listed)

    def further_claims(name: bytes) -> int:
        lock = state().locks.lock(name) if search or with_claims else None
        return min(lock.holders + lock.waiters - 1, examined_max) if lock else 0

    return _page(state, "locks", look_up, names, limit, further_claims)


def leases(
    state: Callable[[], State], ids: Range, limit: int, time_ms: int, search: str
) -> Steps[Page[OwnedLease]]:
    def look_up(key: bytes) -> OwnedLease | None:
        found = lease(state(), lease_id := int.from_bytes(key), time_ms)
        return found if _is_in(search, str(lease_id), found.owner[1]) else None

    return _page(state, "leases", look_up, ids, limit)


def _is_in(search: str, *texts: str) -> bool:
    return not search or any(search.casefold() in text.casefold() for text in texts)


def _matches(search: str, owned: OwnedClaim) -> bool:
    return _is_in(search, owned.claim.holder, str(owned.claim.lease), owned.owner[1])


def _page(
    state: Callable[[], State],
    table: str,
    look_up: Callable[[bytes], T | None],
    keys: Range,
    limit: int,
    further_rows: Callable[[bytes], int] = lambda _: 0,
) -> Steps[Page[T]]:
    """Nothing of the state is kept across a pause, in which a transfer may replace it.

    `further_rows` says how many other rows a look-up reads. One that reads any is followed by a
    pause, so it must cope with a key that has gone.
    """
    found: list[T] = []
    rest: Range | None = keys
    while rest:
        rows, rest = state().tables.open(table).scan(rest, False, _ROWS)
        for key in rows:
            if item := look_up(key):
                if len(found) == limit:
                    return Page(found, Range(key, keys.end))
                found.append(item)
            if further := further_rows(key):
                yield 8 * further
        yield _ROWS + 8 * len(rows)
    return Page(found, None)
