"""Run the handlers, a few milliseconds in each turn of the event loop.

asyncio runs every task that is ready before it looks at a socket again, so a burst of requests
would keep the node from its peers until they elected another primary. Here the ready handlers
queue, and the queue gets a bounded share of each turn.

The replies of one share are written together at its end. A write wakes the client and sweeps the
processor's caches, so one after each handler would make a get a tenth dearer.

Handlers are coroutines but not tasks, and are never cancelled. They may await only what
`kvstore.service.futures` offers. For anything of asyncio's they must use `in_task`.
"""

import asyncio
from collections import deque
from collections.abc import Coroutine
from time import monotonic
from typing import Any, TypeVar

from kvstore.service.futures import Future, Job

T = TypeVar("T")

_FOREIGN = "a handler awaited a {}, which cannot resume it; wrap that in `in_task`"
_SLICE_S = 0.005


class Scheduler:
    def __init__(self) -> None:
        self._call_soon = asyncio.get_running_loop().call_soon
        self._ready: deque[Job] = deque()
        self._due = False
        # Written when the running share ends, which is before the event loop does anything else.
        self.replies: list[tuple[asyncio.WriteTransport, bytes]] = []

    def run(self, job: Job) -> None:
        self._ready.append(job)
        if not self._due:
            self._due = True
            self._call_soon(self._run_ready)

    def _run_ready(self) -> None:
        ready, resume, until = self._ready, self.run, monotonic() + _SLICE_S
        try:
            for _ in range(len(ready)):  # A job that pauses runs again in a later turn.
                job = ready.popleft()
                try:
                    pending = job.send(None)
                    while pending is not None and not isinstance(pending, Future):
                        pending = job.throw(TypeError(_FOREIGN.format(type(pending))))
                except StopIteration:
                    pass
                else:
                    if pending is None:  # It awaited `pause()`.
                        ready.append(job)
                    else:
                        pending.job, pending.resume = job, resume
                if monotonic() > until:
                    break
        finally:
            self._due = bool(ready)
            if ready:
                self._call_soon(self._run_ready)
            self._write_replies()

    def _write_replies(self) -> None:
        replies, self.replies = self.replies, []
        for transport, reply in replies:
            if not transport.is_closing():
                transport.write(reply)


async def in_task(work: Coroutine[Any, Any, T]) -> T:
    """For work that needs asyncio's own waiting."""
    task, done = asyncio.create_task(work), Future[object]()
    task.add_done_callback(done.set_result)
    await done
    return task.result()
