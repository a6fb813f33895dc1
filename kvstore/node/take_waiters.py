"""The takes on this node that wait for a job.

A take goes through the log only when it has a *turn*, and a node gives out no more turns than the
queue has ready jobs. So a new job wakes one take on each node, however many wait.

Replicated waiters, as locks have, would save the take's own commit. But the waiters of a dead node
would go on taking jobs.
"""

from collections import deque
from collections.abc import Callable, Iterable

from kvstore.api.operations import Take
from kvstore.state.state import State
from kvstore_cluster.waiting import Waiter


class TakeWaiters:
    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state
        self._waiting: dict[bytes, deque[tuple[float, Take, Waiter]]] = {}  # With deadlines.
        self._wanted: dict[bytes, int] = {}  # How many jobs the takes that have turns ask for.

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def try_turn(self, take: Take) -> bool:
        """Give a turn if there is a job that no other take here is about to ask for."""
        if has_turn := self._has_spare_job(take.queue):
            self._start_turn(take)
        return has_turn

    def end_turn(self, take: Take) -> None:
        if wanted := self._wanted.pop(take.queue) - take.limit:
            self._wanted[take.queue] = wanted
        self.wake((take.queue,))

    def add(self, take: Take, deadline_ms: float, waiter: Waiter) -> None:
        """The waiter is told True when it has a turn, or else False at its deadline."""
        self._waiting.setdefault(take.queue, deque()).append((deadline_ms, take, waiter))

    def wake(self, queues: Iterable[bytes]) -> None:
        for queue in queues:
            while (waiting := self._waiting.get(queue)) and self._has_spare_job(queue):
                _, take, waiter = waiting.popleft()
                self._start_turn(take)
                waiter.set_result(True)

    def expire(self, now_ms: float) -> None:
        for queue, waiting in list(self._waiting.items()):
            if late := [waiter for deadline_ms, _, waiter in waiting if deadline_ms <= now_ms]:
                waiting = self._waiting[queue] = deque(it for it in waiting if it[0] > now_ms)
            if not waiting:
                del self._waiting[queue]
            for waiter in late:
                waiter.set_result(False)

    def _has_spare_job(self, queue: bytes) -> bool:
        return self._state().jobs.queue(queue).ready > self._wanted.get(queue, 0)

    def _start_turn(self, take: Take) -> None:
        self._wanted[take.queue] = self._wanted.get(take.queue, 0) + take.limit
