"""Queue for a named lock, under a lease of its own. Ending that lease leaves the lock or its queue.

A waiter cannot tell a long wait from a dead connection, so it asks again every few seconds, which
keeps its place. A node drops a waiter whose latest request hangs up, so each request stays open
until the next has had time to arrive.
"""

from collections import deque
from contextlib import suppress
from math import inf
from time import monotonic

from kvstore.api.errors import InvalidRequest, LockBusy, Unavailable, quoted
from kvstore.api.paths import path_of
from kvstore.client.core import encoding
from kvstore.client.core.effects import Job, Plan, Sleep, Spawn, WaitForJob
from kvstore.client.core.encoding import Duration, Key
from kvstore.client.core.leases import LeaseKeeper
from kvstore.client.core.sender import Sender

_ASK_EVERY_S = 2
_QUEUE_S = 3600  # What a node is told. The waiter itself decides when to give up.
_RETRY_PAUSE_S = 0.05


class LockKeeper(LeaseKeeper):
    def __init__(
        self,
        sender: Sender,
        name: Key,
        ttl: Duration,
        wait: Duration | None,
        shared: bool,
        holder: str | None,
    ) -> None:
        super().__init__(sender, ttl)
        wait_s = encoding.seconds_or_none(wait)
        if wait_s is not None and not wait_s >= 0:
            raise InvalidRequest(f"wait is a number of seconds, or None, not {wait_s!r}")
        self.name = name
        self.fence = 0
        self._path = path_of("locks", encoding.to_bytes(name))
        self._wait_s = inf if wait_s is None else wait_s
        self._options = encoding.options(shared=shared, holder=holder)

    def _acquire(self) -> Plan[None]:
        deadline = monotonic() + self._wait_s
        with suppress(LockBusy):
            self.fence = yield from self._ask(0)
            return
        self.fence = yield from self._queue(deadline)

    def _describe(self) -> str:
        return f"the lock {quoted(encoding.to_bytes(self.name))}"

    def _queue(self, deadline: float) -> Plan[int]:
        requests: deque[Job] = deque()
        try:
            while (left_s := deadline - monotonic()) > 0:
                if len(requests) == 2:
                    requests.popleft().cancel()
                requests.append(latest := (yield Spawn(self._ask(_QUEUE_S))))
                yield WaitForJob(latest, min(left_s, _ASK_EVERY_S))
                if self._renewer and self._renewer.done() and not self._lost:
                    raise Unavailable(
                        f"the client was closed while it waited for {self._describe()}"
                    )
                if latest.done():
                    with suppress(LockBusy, Unavailable):
                        return int(requests.pop().result())
                    yield Sleep(_RETRY_PAUSE_S)
        finally:
            for request in requests:
                request.cancel()
        raise LockBusy(f"{self._describe()} is held by someone else; ask again, or wait longer")

    def _ask(self, wait_s: float) -> Plan[int]:
        fields = {"lease": self.id, "wait": wait_s, **self._options}
        return int((yield from self._post(self._path, fields, long_poll_s=wait_s))["fence"])
