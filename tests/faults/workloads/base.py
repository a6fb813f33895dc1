"""What all workloads share: paced clients, the record of each call, and two common checks."""

import asyncio
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count

from kvstore import AsyncClient
from kvstore.api import errors
from tests.faults.history import Outcome, Violation
from tests.faults.workloads.etcd_client import EtcdClient
from tests.faults.workloads.raw import RawClient

ONCE, REPEATING, LIBRARY, GRPC = "http", "repeating", "library", "grpc"
FINAL = "final"  # The client of the final reads.
FINISH_S = 30  # How long a healed cluster gets to answer them.

_LIBRARY_TIMEOUT_S = 1.5
_LIBRARY_LIFE_S = 5
_REFUSALS = (
    errors.Unavailable,
    errors.Conflict,
    errors.ConditionFailed,
    errors.LockBusy,
    errors.LeaseNotFound,
    errors.HistoryTrimmed,
)
_UNEXPECTED = "unexpected "
_SUCCESSES_MIN = 3  # Of each kind. Few, because a round may keep the cluster down for most of it.


class Client:
    """Makes one call at a time, through `db`: a `RawClient`, `EtcdClient` or `AsyncClient`."""

    def __init__(self, workload, name, style):
        self.name, self.style, self.raw = name, style, style != LIBRARY
        self.db = None
        if style == GRPC:
            self.db = EtcdClient(workload.urls, workload.rng)
        elif self.raw:
            self.db = RawClient(workload.urls, workload.rng, style == REPEATING)
        self._workload, self._numbers, self._renew_at = workload, count(1), 0

    def unique(self):
        return f"{self.name}.{next(self._numbers)}"

    async def move(self, node=None):
        """Turn to any node. A library keeps to one, so it is replaced from time to time."""
        if self.raw:
            self.db.move(node)
        elif time.monotonic() >= self._renew_at:
            await self.close()
            rng, urls = self._workload.rng, list(self._workload.urls().values())
            rng.shuffle(urls)
            self.db = AsyncClient(urls, discover=rng.random() < 0.5, timeout=_LIBRARY_TIMEOUT_S)
            self._renew_at = time.monotonic() + _LIBRARY_LIFE_S

    async def close(self):
        if self.db:
            await self.db.close()

    @contextmanager
    def call(self, kind, key=None, value=None):
        """Records the block as one operation, which sets its `result`. Errors end up in it too."""
        workload, node = self._workload, self.db.node if self.raw else None
        op = workload.history.invoke(workload.name, self.name, node, kind, key, value)
        try:
            yield op
        except errors.KVError as error:
            refused = isinstance(error, _REFUSALS)
            expected = refused or isinstance(error, errors.OutcomeUnknown)
            text = f"{'' if expected else _UNEXPECTED}{error.code}: {error}"
            op.complete(Outcome.FAILED if refused else Outcome.UNKNOWN, op.result, text)
        else:
            op.complete(Outcome.OK, op.result)


class Workload:
    """A subclass has `async step(client)`, `async conclude(client)` and `judge(operations)`."""

    name: str
    kinds: tuple  # Of operations that must succeed now and then.
    styles = ONCE, ONCE, REPEATING, LIBRARY  # A client for each.
    pause_s = 0.1  # The mean, between a client's steps.

    def __init__(self, history, urls, rng):
        self.history, self.urls, self.rng = history, urls, rng
        self.prefix = f"{self.name}/"
        self.clients = []
        self._deadline = None
        self._unanswered = []

    async def setup(self):
        self.clients = [Client(self, f"{style}{n}", style) for n, style in enumerate(self.styles)]

    async def run(self, stop):
        try:
            async with asyncio.TaskGroup() as group:
                for client in self.clients:
                    group.create_task(self._work(client, stop))
        finally:
            for client in self.clients:
                await client.close()

    async def finish(self):
        self._deadline = time.monotonic() + FINISH_S
        client = Client(self, FINAL, ONCE)
        try:
            await self.conclude(client)
        finally:
            await client.close()

    def check(self):
        operations = self.history.of(self.name)
        violations = self.judge(operations)
        if odd := [op for op in operations if (op.error or "").startswith(_UNEXPECTED)]:
            violations.append(Violation(f"{len(odd)} errors that no fault excuses", odd[:5]))
        if self._unanswered:
            violations.append(Violation("the healed cluster did not answer", self._unanswered[:5]))
        violations += self._idleness(operations)
        return [Violation(f"{self.name}: {v.message}", v.operations) for v in violations]

    async def insist(self, client, call, *arguments, node=None):
        """Repeat a final `call`, which returns its operation, until that succeeds."""
        while True:
            await client.move(node)
            if (op := await call(client, *arguments)).ok:
                return op
            if self.out_of_time():
                self._unanswered.append(op)
                return op
            await asyncio.sleep(0.05)

    def out_of_time(self):
        return time.monotonic() >= self._deadline

    async def _work(self, client, stop):
        while not stop.is_set():
            await client.move()
            await self.step(client)
            await asyncio.sleep(self.rng.uniform(0, 2 * self.pause_s))

    def _idleness(self, operations):
        """A history in which next to nothing happened would pass any check."""
        done = Counter(op.kind for op in operations if op.ok and op.client != FINAL)
        for kind in self.kinds:
            if done[kind] < _SUCCESSES_MIN:
                tried = [op for op in operations if op.kind == kind]
                message = f"too little done to judge: {done[kind]} of {len(tried)} {kind} succeeded"
                yield Violation(message, tried[-3:])


class Keys:
    """A few keys at a time, each replaced after some use, so that its history stays short."""

    def __init__(self, prefix, rng, width, uses):
        self.used = {}  # As an ordered set.
        self._prefix, self._rng, self._width, self._uses = prefix, rng, width, uses
        self._picks = count()

    def pick(self, how_many=1):
        first = next(self._picks) // self._uses
        numbers = self._rng.sample(range(first, first + self._width), how_many)
        keys = [f"{self._prefix}{number}" for number in numbers]
        self.used |= dict.fromkeys(keys)
        return keys
