"""What the `lease` and `lock` blocks give their holder.

`W` is what waiting gives: a `bool` from `Client`, and something to await from `AsyncClient`.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from kvstore.client.core.effects import Plan
from kvstore.client.core.encoding import Duration, seconds_or_none
from kvstore.client.core.leases import LeaseKeeper
from kvstore.client.core.locks import LockKeeper

W = TypeVar("W")


class Lost(Generic[W]):
    """Like an `Event`, that is set before the lease can end, and stays set.

    It is set when the lease is found to have ended, or 80% of `ttl` after the last successful
    renewal was sent. A renewal that hangs or a blocked event loop cannot delay that.

    A process can be paused between a look at this and a write, and someone else can release the
    lock by its fence. Only `fence=` on the write covers those cases.
    """

    def __init__(self, keeper: LeaseKeeper, run: Callable[[Plan[bool]], W]) -> None:
        self._keeper = keeper
        self._run = run

    def is_set(self) -> bool:
        """Whether the lease has ended, or may soon."""
        return self._keeper.is_lost()

    __bool__ = is_set

    def seconds_left(self) -> float:
        """How long until it is set, unless the lease is renewed. Not above 0 once it is set."""
        return self._keeper.seconds_left()

    def wait(self, timeout: Duration | None = None) -> W:
        """True once it is set. False after `timeout` seconds, or if the block is left first."""
        return self._run(self._keeper.wait_until_lost(seconds_or_none(timeout)))


class Lease(Generic[W]):
    """Pass it as `lease=`, to make a key end with it.

    It has its `id`, its `ttl` in seconds, and `lost`, which is a `Lost`.
    """

    def __init__(self, keeper: LeaseKeeper, run: Callable[[Plan[bool]], W]) -> None:
        self.id = keeper.id
        self.ttl = keeper.ttl_s
        self.lost = Lost(keeper, run)


class Held(Generic[W]):
    """A lock that was granted. Pass it as `fence=`, to make a write depend on still holding it.

    It has its `name`, its `fence`, its own `lease`, and that lease's `lost`.
    """

    def __init__(self, keeper: LockKeeper, run: Callable[[Plan[bool]], W]) -> None:
        self.name = keeper.name
        self.fence = keeper.fence
        self.lease = Lease(keeper, run)
        self.lost = self.lease.lost
