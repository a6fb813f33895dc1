"""How callers wait for the protocols. Deadlines are swept each tick: no request owns a timer."""

import heapq
import itertools
from enum import Enum, auto
from typing import Any, Protocol


class Failure(Enum):
    OVERLOADED = auto()  # Refused on arrival.
    UNAVAILABLE = auto()  # Did not happen, and never will.
    UNKNOWN = auto()  # May have happened, or may yet.


class Waiter(Protocol):
    """Told one result, or a `Failure`. An `asyncio.Future` is one."""

    def set_result(self, result: Any, /) -> None: ...


Waiting = list[tuple[float, Waiter]]  # Each with its deadline.


def expire(waiting: Waiting, now_ms: float) -> None:
    """Fail and remove the waiters whose deadline has passed."""
    if late := [waiter for deadline_ms, waiter in waiting if deadline_ms <= now_ms]:
        waiting[:] = [item for item in waiting if item[0] > now_ms]
        for waiter in late:
            waiter.set_result(Failure.UNAVAILABLE)


class Waitlist:
    """Waiters for a counter that only rises. Each is told None when its mark is reached."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Waiting]] = []
        self._order = itertools.count()
        self.size = 0

    def add(self, mark: int, waiting: Waiting) -> None:
        heapq.heappush(self._heap, (mark, next(self._order), waiting))
        self.size += len(waiting)

    def reach(self, value: int) -> None:
        while self._heap and self._heap[0][0] <= value:
            waiting = heapq.heappop(self._heap)[2]
            self.size -= len(waiting)
            for _, waiter in waiting:
                waiter.set_result(None)

    def expire(self, now_ms: float) -> None:
        for _, _, waiting in self._heap:
            expire(waiting, now_ms)
        self._heap = sorted(group for group in self._heap if group[2])
        self.size = sum(len(group[2]) for group in self._heap)
