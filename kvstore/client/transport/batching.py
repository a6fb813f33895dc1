"""Send the calls that are made in one turn of the event loop as batches.

There is no timer: a batch is sent as soon as the tasks that are ready have run. Reads and writes go
in separate batches, so that reads stay out of the log. So do the calls that settle jobs, which a
token's rate must not hold up, and the first pages of lists, which must not hold up gets.

Invariant: each call ends as it would have alone, by the same deadline. `KV-Joined` tells a node to
skip the calls that would wait for a transaction's lock, and each of these is resent alone. Calls
that may have failed because of other calls are resent in smaller batches, until they are alone. A
write is put in another batch only when it is certain that the first did not apply it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from copy import copy
from functools import partial
from math import ceil
from time import monotonic
from typing import Any

from kvstore.api import errors
from kvstore.client import results
from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Lane, NoAnswer, Plan, SendInBatch
from kvstore.client.core.sender import Sender
from kvstore.client.results import Result

# Far below the server's limits, so that one batch never holds up a node for long.
_CALLS_MAX: dict[Lane, int] = {"keys": 500, "jobs": 500, "lists": 16}
_BYTES_MAX = 512 * 1024  # By default nginx takes 1 MiB.
_SPLIT_PARTS = 16  # Three splits of a full batch leave every call alone.

# Nothing was applied, and the cause may lie with just one call. `NoSuchRoute` is a proxy's refusal.
_REFUSALS = (errors.InvalidRequest, errors.DiskFull, errors.Forbidden, errors.NoSuchRoute)

_PendingCall = tuple[bytes, asyncio.Future[Result]]


class _SplitBatch(Exception):
    """Ends a batch that is not in doubt, and should not be resent as it is."""


class Batcher:
    def __init__(
        self, sender: Sender, run: Callable[[Plan[list[Result]]], Awaitable[list[Result]]]
    ) -> None:
        self._sender = sender
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[tuple[Kind, Lane], list[_PendingCall]] = {}
        self._tasks: dict[asyncio.Task[None], list[_PendingCall]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def submit(self, join: SendInBatch) -> asyncio.Future[Result]:
        if (calls := self._waiting.get(group := (join.kind, join.lane))) is None:
            calls = self._waiting[group] = []
            self._start(self._flush(*group), calls)
        future = self._loop.create_future()
        calls.append((join.operation, future))
        return future

    async def drain(self) -> None:
        """Wait for the batches that some call still waits for, and end the others."""
        await asyncio.sleep(0)  # So that every task has started, and can clean up after itself.
        while self._tasks:
            for task, calls in self._tasks.items():
                if not _unanswered(calls):
                    task.cancel()
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)

    def _start(self, work: Coroutine[Any, Any, None], calls: list[_PendingCall]) -> None:
        # Not `create_task`: with an eager task factory, that would flush an empty batch.
        task = asyncio.Task(work, loop=self._loop)
        self._tasks[task] = calls
        task.add_done_callback(self._tasks.pop)

    async def _flush(self, kind: Kind, lane: Lane) -> None:
        deadline = monotonic() + self._sender.timeout_s
        *others, last = _batches(self._waiting.pop((kind, lane)), _CALLS_MAX[lane])
        for calls in others:
            self._start(self._send(calls, kind, deadline), calls)
        await self._send(last, kind, deadline)

    async def _send(self, calls: list[_PendingCall], kind: Kind, deadline: float) -> None:
        if not (calls := _unanswered(calls)):
            return
        try:
            again = _answer(calls, await self._run(self._request(calls, kind, deadline)))
        except asyncio.CancelledError:
            for _, future in calls:
                future.cancel()
            raise
        except Exception as error:
            again = _fail(calls, error)
        for part in again:
            self._start(self._send(part, kind, deadline), part)

    def _request(
        self, calls: list[_PendingCall], kind: Kind, deadline: float
    ) -> Plan[list[Result]]:
        return self._sender.request(
            kind,
            "POST",
            "/v1/batch",
            encoding.batch([operation for operation, _ in calls]),
            results.decode_results,
            headers={"KV-Joined": "true"} if kind is Kind.WRITE and len(calls) > 1 else None,
            deadline=deadline,
            before_resend=partial(_before_resend, calls),
        )


def _unanswered(calls: list[_PendingCall]) -> list[_PendingCall]:
    return [call for call in calls if not call[1].done()]


def _batches(calls: list[_PendingCall], calls_max: int) -> Iterator[list[_PendingCall]]:
    batch: list[_PendingCall] = []
    size = 0
    for call in calls:
        size += len(call[0])
        if batch and (size > _BYTES_MAX or len(batch) == calls_max):
            yield batch
            batch, size = [], len(call[0])
        batch.append(call)
    yield batch


def _split(calls: list[_PendingCall]) -> list[list[_PendingCall]]:
    size = ceil(len(calls) / _SPLIT_PARTS) or 1
    return [calls[start : start + size] for start in range(0, len(calls), size)]


def _before_resend(calls: list[_PendingCall], problem: Exception, in_doubt: bool) -> None:
    """Raises if the batch should not be resent as it is. One in doubt must stay as it is."""
    if not (wanted := _unanswered(calls)):
        raise asyncio.CancelledError
    if in_doubt or len(calls) == 1:
        return
    if len(wanted) < len(calls) or _may_be_caused_by_size(problem):
        raise _SplitBatch


def _may_be_caused_by_size(problem: Exception) -> bool:
    if isinstance(problem, errors.KVError):
        has_long_key = isinstance(problem, errors.NeedsUpgrade)
        return has_long_key or "large" in problem.details
    return isinstance(problem, NoAnswer) and problem.sent


def _answer(calls: list[_PendingCall], done: list[Result]) -> list[list[_PendingCall]]:
    """Give each call its result. Returns the batches of calls that must be resent."""
    blocked, too_large = [], []
    for call, result in zip(calls, done, strict=True):
        code = result["error"]["code"] if "error" in result and len(calls) > 1 else None
        if code == errors.Conflict.code:
            blocked.append([call])
        elif code == errors.TooLarge.code:  # The others may have used up the request's limits.
            too_large.append(call)
        elif not call[1].done():
            call[1].set_result(result)
    return blocked + _split(too_large)


def _fail(calls: list[_PendingCall], error: Exception) -> list[list[_PendingCall]]:
    """Fail every call, unless smaller batches might succeed. Returns those batches."""
    if isinstance(error, (_SplitBatch, *_REFUSALS)) and len(calls) > 1:
        return _split(calls)
    for _, future in _unanswered(calls):
        future.set_exception(copy(error))  # Each gets a traceback of its own.
    return []
