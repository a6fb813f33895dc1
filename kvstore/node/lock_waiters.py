"""The requests on this node that wait for a named lock. Their places are replicated state."""

from kvstore.metrics.measures import Histogram
from kvstore_cluster.waiting import Waiter, Waiting, expire


class LockWaiters:
    def __init__(self) -> None:
        self._waiting: dict[int, Waiting] = {}  # By fence.
        self.times = Histogram()  # Of whole waits, as the service measures them.

    def add(self, fence: int, deadline_ms: float, waiter: Waiter) -> None:
        self._waiting.setdefault(fence, []).append((deadline_ms, waiter))

    def wake(self, fences: list[int] | None = None) -> None:
        """Tell those with these fences, or everyone, to look at their claims again."""
        for fence in list(self._waiting) if fences is None else fences:
            for _, waiter in self._waiting.pop(fence, ()):
                waiter.set_result(None)

    def expire(self, now_ms: float) -> None:
        for fence, waiting in list(self._waiting.items()):
            expire(waiting, now_ms)
            if not waiting:
                del self._waiting[fence]
