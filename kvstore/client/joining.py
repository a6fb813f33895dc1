"""Join the calls that are made in one turn of the event loop into batches.

Nothing waits for company: a batch leaves as soon as the tasks that are ready have run. Reads and
writes go apart, so that reads stay out of the log.

Invariants: each call gets its own result or error. A call that was refused for what others did
with the request's limits is run again without them. Cancelling a call affects no other.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from copy import copy
from typing import Any

from kvstore.api.errors import DiskFull, Forbidden, InvalidRequest, TooLarge
from kvstore.api.limits import MIB
from kvstore.client.effects import Join, Kind
from kvstore.client.results import Result

# Far below the server's limits, so that one batch never holds up a node for long.
_CALLS_MAX = 500
_BYTES_MAX = MIB

_Call = tuple[bytes, asyncio.Future[Result]]


class Joiner:
    def __init__(self, run: Callable[[list[bytes], Kind], Awaitable[list[Result]]]) -> None:
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[Kind, list[_Call]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, join: Join) -> asyncio.Future[Result]:
        if (calls := self._waiting.get(join.kind)) is None:
            calls = self._waiting[join.kind] = []
            self._start(self._flush(join.kind))
        future = self._loop.create_future()
        calls.append((join.operation, future))
        return future

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        # Not `create_task`: with an eager task factory, that would flush before anyone had joined.
        task = asyncio.Task(work, loop=self._loop)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _flush(self, kind: Kind) -> None:
        *others, last = _batches(self._waiting.pop(kind))
        for calls in others:
            self._start(self._send(calls, kind))
        await self._send(last, kind)

    async def _send(self, calls: list[_Call], kind: Kind) -> None:
        if not (calls := [call for call in calls if not call[1].done()]):
            return
        try:
            again = _answer(calls, await self._run([operation for operation, _ in calls], kind))
        except asyncio.CancelledError:
            for _, future in calls:
                future.cancel()
            raise
        except Exception as error:
            again = _fail(calls, error)
        for call in again:
            self._start(self._send([call], kind))


def _batches(calls: list[_Call]) -> Iterator[list[_Call]]:
    batch: list[_Call] = []
    size = 0
    for call in calls:
        size += len(call[0])
        if batch and (size > _BYTES_MAX or len(batch) == _CALLS_MAX):
            yield batch
            batch, size = [], len(call[0])
        batch.append(call)
    yield batch


def _answer(calls: list[_Call], results: list[Result]) -> list[_Call]:
    """Returns the calls to run again, alone."""
    again = []
    for call, result in zip(calls, results, strict=True):
        if "error" in result and result["error"]["code"] == TooLarge.code and len(calls) > 1:
            again.append(call)
        elif not call[1].done():
            call[1].set_result(result)
    return again


def _fail(calls: list[_Call], error: Exception) -> list[_Call]:
    """Returns the calls to run again, alone."""
    if isinstance(error, InvalidRequest | DiskFull | Forbidden) and len(calls) > 1:
        return calls  # Nothing was applied, and the cause may lie with just one of them.
    for _, future in calls:
        if not future.done():
            future.set_exception(copy(error))  # Each gets a traceback of its own.
    return []
