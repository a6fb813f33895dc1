"""What the `lease` and `lock` blocks give their holder.

`W` is what waiting gives: a `bool` from `Client`, and something to await from `AsyncClient`.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from kvstore.client.effects import Plan
from kvstore.client.leases import Tenure
from kvstore.client.locks import LockTenure

W = TypeVar("W")


class Lost(Generic[W]):
    """Like an `Event`, that is set before the lease can end, and stays set."""

    def __init__(self, tenure: Tenure, run: Callable[[Plan[bool]], W]) -> None:
        self._tenure = tenure
        self._run = run

    def is_set(self) -> bool:
        return self._tenure.is_lost()

    __bool__ = is_set

    def seconds_left(self) -> float:
        """How long until it is set, unless the lease is renewed. Not above 0 once it is set."""
        return self._tenure.seconds_left()

    def wait(self, timeout: float | None = None) -> W:
        """True once it is set. False after `timeout` seconds, or if the block is left first."""
        return self._run(self._tenure.wait_until_lost(timeout))


class Lease(Generic[W]):
    """Pass it as `lease=`, to make a key end with it."""

    def __init__(self, tenure: Tenure, run: Callable[[Plan[bool]], W]) -> None:
        self.id = tenure.id
        self.ttl = tenure.ttl_s
        self.lost = Lost(tenure, run)


class Held(Generic[W]):
    """A lock that was granted. Pass it as `fence=`, to make a write depend on still holding it."""

    def __init__(self, tenure: LockTenure, run: Callable[[Plan[bool]], W]) -> None:
        self.name = tenure.name
        self.fence = tenure.fence
        self.lease = Lease(tenure, run)
        self.lost = self.lease.lost
