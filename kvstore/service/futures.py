"""What the service's coroutines may await. It needs no event loop, so the simulator runs them too.

A coroutine yields a `Future` to wait for it, or None to give others a turn. Whoever runs it gives a
`Future` the coroutine and a way to resume it.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Generator
from types import coroutine
from typing import Any, Generic, TypeVar

from msgspec import Struct

from kvstore.state.steps import SLICE, Steps

T = TypeVar("T")
Job = Coroutine["Future[Any] | None", None, None]


def _never_waited_for(job: Job) -> None:
    raise AssertionError("a future has a job, but no way to resume it")


class Future(Struct, Generic[T], eq=False):
    """A result that one coroutine waits for. The node takes it as a `Waiter`."""

    _result: tuple[T] | None = None
    job: Job | None = None
    resume: Callable[[Job], None] = _never_waited_for

    def set_result(self, result: T, /) -> None:
        self._result = (result,)
        if job := self.job:
            self.job = None
            self.resume(job)

    def __await__(self) -> Generator["Future[T]", None, T]:
        while self._result is None:
            yield self
        return self._result[0]


class Wakeup(Future[None]):
    """A wait with no result, for use over and over. Its owner resumes `job`, if there is one."""

    def __await__(self) -> Any:
        return iter((self,))


class Semaphore:
    """Lets only so many coroutines into a block at once, in order of arrival."""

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


async def in_slices(steps: Steps[T]) -> T:
    """Run long work, and give others a turn between slices."""
    work = 0
    while True:
        try:
            work += next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if work >= SLICE:
            work = 0
            await pause()


@coroutine
def together(calls: list[Coroutine[Any, None, T]]) -> Generator[Any, None, list[T]]:
    """Run each call up to its first wait, and then finish them in order.

    That wait must be for a `Future`, which may be awaited again. An error abandons the later calls.
    """
    if len(calls) == 1:
        return [(yield from calls[0].__await__())]
    results: dict[int, T] = {}
    started = [call.__await__() for call in calls]
    try:
        for index, steps in enumerate(started):
            try:
                next(steps)
            except StopIteration as stop:
                results[index] = stop.value
        for index, steps in enumerate(started):
            if index not in results:
                results[index] = yield from steps
    finally:
        for call in calls:
            call.close()
    return [results[index] for index in range(len(calls))]
