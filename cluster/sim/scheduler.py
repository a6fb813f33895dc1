"""Simulated time, and the processes that run in it.

Events run one at a time, by time and then in the order they were scheduled. None takes any time.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass
from random import Random
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Event = Callable[[], object]


class Future(Generic[T]):
    """A result that comes later. A task on a `Process` can await it."""

    result: T

    def __init__(self) -> None:
        self.done = False
        self._callbacks: list[Event] = []

    def set_result(self, result: T) -> None:
        assert not self.done, f"answered twice: {self.result}, then {result}"
        self.done, self.result = True, result
        for callback in self._callbacks:
            callback()

    def __await__(self) -> Generator[list[Event], None, T]:
        if not self.done:
            yield self._callbacks
        return self.result


class Scheduler:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.now_ms = 0.0
        self._events: list[tuple[float, int, Event]] = []
        self._order = itertools.count()
        self._watches: list[tuple[Callable[[], object], float, Future[bool]]] = []

    def at(self, time_ms: float, event: Event) -> None:
        heapq.heappush(self._events, (time_ms, next(self._order), event))

    def when(self, condition: Callable[[], object], within_ms: float = math.inf) -> Future[bool]:
        """Told True right after the event that makes `condition` hold, or False if none does."""
        future: Future[bool] = Future()
        self._watches.append((condition, self.now_ms + within_ms, future))
        return future

    def run_until(self, condition: Callable[[], object], within_ms: float) -> bool:
        """Run events until `condition` holds. Returns whether it did in time."""
        end_ms, events = self.now_ms + within_ms, self._events
        while not condition():
            if not events or events[0][0] > end_ms:
                self.now_ms = end_ms
                return False
            self.now_ms, _, event = heapq.heappop(events)
            event()
            if self._watches:
                self._check_watches()
        return True

    def run_for(self, duration_ms: float) -> None:
        self.run_until(lambda: False, duration_ms)

    def run_events(self, count: int) -> None:
        ran = itertools.count()
        self.run_until(lambda: next(ran) >= count, math.inf)

    def _check_watches(self) -> None:
        for watch in list(self._watches):
            condition, deadline_ms, future = watch
            if (holds := bool(condition())) or self.now_ms >= deadline_ms:
                self._watches.remove(watch)
                future.set_result(holds)


@dataclass(slots=True)
class Clock:
    """One machine's idea of the time."""

    scheduler: Scheduler
    rate: float = 1
    monotonic_offset_ms: float = 0
    wall_offset_ms: float = 1_800_000_000_000

    @property
    def monotonic_ms(self) -> float:
        return self.scheduler.now_ms * self.rate + self.monotonic_offset_ms

    @property
    def wall_ms(self) -> float:
        return self.scheduler.now_ms * self.rate + self.wall_offset_ms


class Process:
    """Owns events and tasks. They wait while it is paused, and never run once it is killed."""

    def __init__(
        self, scheduler: Scheduler, on_error: Callable[[Exception], None] | None = None
    ) -> None:
        self._scheduler = scheduler
        self._on_error = on_error
        self._held: list[Event] = []
        self.alive = True
        self.paused = False

    def run(self, event: Event) -> None:
        if not self.alive:
            return
        if self.paused:
            self._held.append(event)
            return
        try:
            event()
        except Exception as error:
            if not self._on_error:
                raise
            self._on_error(error)

    def after(self, delay_ms: float, event: Event) -> None:
        self._scheduler.at(self._scheduler.now_ms + delay_ms, lambda: self.run(event))

    def sleep(self, duration_ms: float) -> Future[None]:
        future: Future[None] = Future()
        self.after(duration_ms, lambda: future.set_result(None))
        return future

    def spawn(self, task: Coroutine[Any, None, T]) -> Future[T]:
        """Run `task` up to its first wait now, and the rest as events of this process."""
        future: Future[T] = Future()

        def step() -> None:
            try:
                task.send(None).append(lambda: self.after(0, step))
            except StopIteration as stop:
                future.set_result(stop.value)

        step()
        return future

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        self.paused = False
        held, self._held = self._held, []
        for event in held:
            self.after(0, event)

    def kill(self) -> None:
        self.alive = False
