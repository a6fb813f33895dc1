"""Pages of all the locks and all the leases.

The pages are not one snapshot. A lock or lease that lasts from the first page to the last is listed
exactly once.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from kvstore.api.operations import Range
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


class HeldLock(NamedTuple):
    name: bytes
    lock: Lock
    oldest: Claim


def locks(state: Callable[[], State], names: Range, limit: int) -> Steps[Page[HeldLock]]:
    def look_up(name: bytes) -> HeldLock | None:
        lock, oldest = state().locks.lock(name), next(state().locks.claims(name), None)
        # With no holder, it is being passed on or freed.
        return HeldLock(name, lock, oldest) if lock and lock.holders and oldest else None

    return _page(state, "locks", look_up, names, limit)


def leases(
    state: Callable[[], State], ids: Range, limit: int, time_ms: int
) -> Steps[Page[LeaseTime]]:
    def look_up(lease_id: bytes) -> LeaseTime:
        return time_of(state().leases.get(int.from_bytes(lease_id)), time_ms)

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
