"""A lock has one holder at a time, for all of its `ttl`, and a stale holder's writes are refused.

Holders append to a journal under their fence. Some never release, and write on past their `ttl`.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from itertools import pairwise
from math import inf

from kvstore.client.errors import LockLost
from tests.faults.history import Violation
from tests.faults.workloads import receipts
from tests.faults.workloads.base import Workload

_LOCK, _JOURNAL = "locks-mutex", "locks/journal/"
_WAIT_S = 0.5
_TTL_S, _LIBRARY_TTL_S = 0.6, 1.5
_TTL_SHARE = 0.98  # That must have passed: nodes count in whole milliseconds.


class Locks(Workload):
    name = "locks"
    kinds = "acquire", "write"
    pause_s = 0.25

    async def step(self, client):
        await (self._hold_over_http if client.raw else self._hold_with_library)(client)

    async def conclude(self, client):
        await self.insist(client, self._read_journal)

    @staticmethod
    def judge(operations):
        grants = [op for op in operations if op.kind == "acquire" and op.ok]
        grants.sort(key=lambda op: op.result)
        released = {op.value: op.invoked for op in operations if op.kind == "release"}
        safe_until = {
            op.result: min(op.invoked + _TTL_SHARE * op.value, released.get(op.result, inf))
            for op in grants
        }
        writes = {op.key: op for op in operations if op.kind == "write"}
        violations = [*_check_grants(grants, safe_until)]
        violations += _check_writes(writes.values(), grants, safe_until)
        for journal in (op for op in operations if op.kind == "journal" and op.ok):
            violations += receipts.check(writes, journal.result)
            applied = [writes[receipt] for receipt in journal.result if receipt in writes]
            violations += [
                Violation("a write landed after one with a higher fence", [first, second])
                for first, second in pairwise(applied)
                if second.value < first.value
            ]
        return violations

    async def _hold_over_http(self, client):
        path, asked = f"/v1/locks/{_LOCK}", {"ttl": _TTL_S, "wait": _WAIT_S}
        with client.call("acquire", _LOCK, _TTL_S) as grant:
            grant.result = (await client.db.request("POST", path, asked, held_s=_WAIT_S))["fence"]
        if not grant.ok:
            return
        await self._write(client, grant.result)
        if self.rng.random() < 0.1:
            await asyncio.sleep(self.rng.uniform(0.5, 2) * _TTL_S)
        else:
            with client.call("release", _LOCK, grant.result):
                await client.db.request("DELETE", path, fence=grant.result)
        await client.move()
        await self._write(client, grant.result)

    async def _hold_with_library(self, client):
        async with AsyncExitStack() as holding:
            with client.call("acquire", _LOCK, _LIBRARY_TTL_S) as grant:
                lock = client.db.lock(_LOCK, _LIBRARY_TTL_S, wait=_WAIT_S)
                grant.result = (await holding.enter_async_context(lock)).fence
            if grant.ok:
                await self._write(client, grant.result)
                with client.call("release", _LOCK, grant.result), suppress(LockLost):
                    await holding.aclose()

    async def _write(self, client, fence):
        with client.call("write", client.unique(), fence) as op:
            await client.db.txn(
                if_=[{"lock": _LOCK, "fence": fence}],
                then=[{"op": "append", "prefix": _JOURNAL, "value": op.key}],
            )

    async def _read_journal(self, client):
        with client.call("journal") as op:
            op.result = [entry.value async for entry in client.db.list(_JOURNAL)]
        return op


def _check_grants(grants, safe_until):
    for first, second in pairwise(grants):
        if first.result == second.result:
            yield Violation("two holders have one fence", [first, second])
    for first, second in _with_successors(grants):
        if second.completed < first.invoked:
            yield Violation("a later grant has a lower fence", [second, first])
        elif second.completed < safe_until[first.result]:
            yield Violation("the lock passed on while it was held", [first, second])


def _check_writes(writes, grants, safe_until):
    successors = {first.result: second for first, second in _with_successors(grants)}
    for op in writes:
        successor = successors.get(op.value)
        if op.ok and successor and successor.completed < op.invoked:
            yield Violation("a stale holder's write was accepted", [successor, op])
        refused = (op.error or "").startswith("condition_failed")
        if refused and op.completed < safe_until[op.value]:
            yield Violation("a holder's write was refused within its ttl", [op])


def _with_successors(grants):
    """Each grant, with the first to be answered of those with higher fences."""
    successor = None
    for grant in reversed(grants):
        if successor:
            yield grant, successor
        if not successor or grant.completed < successor.completed:
            successor = grant
