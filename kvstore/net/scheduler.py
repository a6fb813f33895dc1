"""Run the handlers, a few milliseconds in each turn of the event loop.

asyncio runs every task that is ready before it looks at a socket again, so a crowd of requests
would keep the node from its peers until they elected another primary. Here the ready handlers
queue, and the queue gets a bounded share of each turn.

Handlers are coroutines but not tasks. They may await only what this module offers, and are never
cancelled.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from time import monotonic
from types import coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_Job = Coroutine["Future[Any] | None", None, None]

_TURN_S = 0.005


class Future(Generic[T]):
    """A result that one handler waits for. The node takes it as a `Waiter`."""

    __slots__ = ("_result", "job", "resume")

    def __init__(self) -> None:
        self._result: tuple[T] | None = None
        self.job: _Job | None = None
        self.resume: Callable[[_Job], None]

    def set_result(self, result: T, /) -> None:
        self._result = (result,)
        if job := self.job:
            self.job = None
            self.resume(job)

    def __await__(self) -> Generator["Future[T]", None, T]:
        while self._result is None:
            yield self
        return self._result[0]


class Scheduler:
    def __init__(self) -> None:
        self._call_soon = asyncio.get_running_loop().call_soon
        self._ready: deque[_Job] = deque()
        self._due = False

    def run(self, job: _Job) -> None:
        self._ready.append(job)
        if not self._due:
            self._due = True
            self._call_soon(self._take_turn)

    def _take_turn(self) -> None:
        ready, resume, until = self._ready, self.run, monotonic() + _TURN_S
        try:
            for _ in range(len(ready)):  # Whoever pauses goes on in a later turn.
                job = ready.popleft()
                try:
                    pending = job.send(None)
                except StopIteration:
                    pass
                else:
                    if pending is None:
                        ready.append(job)
                    else:
                        pending.job, pending.resume = job, resume
                if monotonic() > until:
                    break
        finally:
            self._due = bool(ready)
            if ready:
                self._call_soon(self._take_turn)


class Semaphore:
    """Lets only so many handlers into a block at once, in order of arrival."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: deque[Future[None]] = deque()

    async def __aenter__(self) -> None:
        if self._free:
            self._free -= 1
        else:
            self._queue.append(Future())
            await self._queue[-1]

    async def __aexit__(self, *error: object) -> None:
        if self._queue:
            self._queue.popleft().set_result(None)
        else:
            self._free += 1


@coroutine
def pause() -> Generator[None, None, None]:
    """Go to the back of the queue."""
    yield


async def in_task(work: Coroutine[Any, Any, T]) -> T:
    """For work that needs asyncio's own waiting."""
    task, done = asyncio.create_task(work), Future[object]()
    task.add_done_callback(done.set_result)
    await done
    return task.result()
