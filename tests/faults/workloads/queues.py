"""A job that was enqueued is never lost, and is acknowledged once, however many workers take it.

Each ack also adds one to its job's key, in the same transaction.
"""

import asyncio
from collections import Counter
from contextlib import aclosing

from tests.faults.history import Violation
from tests.faults.workloads import receipts
from tests.faults.workloads.base import Workload

_QUEUE, _DONE = "queues/q", "queues/done/"
_DEAD = _QUEUE + "/dead"
_VISIBILITY_S, _WAIT_S = 0.3, 0.2


class Queues(Workload):
    name = "queues"
    kinds = "enqueue", "take", "ack"

    async def step(self, client):
        rng = self.rng
        if rng.random() < 0.45:
            job = {"op": "enqueue", "queue": _QUEUE, "value": client.unique(), "max_attempts": 3}
            with client.call("enqueue", job["value"]):
                await client.db.txn(then=[job | {"delay": rng.choice([0, 0, 0.2])}])
        elif job := (await self._take(client, _QUEUE)).result:
            await asyncio.sleep(rng.choice([0, 0, 0, 2 * _VISIBILITY_S]))
            if (choice := rng.random()) < 0.1:
                with client.call("retry", job["value"], job["receipt"]):
                    await client.db.txn(then=[_on(job, "retry", _QUEUE)])
            elif choice < 0.9:  # Or else the worker has died.
                await self._ack(client, _QUEUE, job)

    async def conclude(self, client):
        while (await self.insist(client, self._count)).result and not self.out_of_time():
            for queue in _QUEUE, _DEAD:
                while job := (await self._take(client, queue)).result:
                    await self._ack(client, queue, job)
        await self.insist(client, self._read_done)

    @staticmethod
    def judge(operations):
        violations = []
        acks = [op for op in operations if op.kind == "ack" and op.ok]
        for value, times in Counter(op.key for op in acks).items():
            if times > 1:
                twice = [op for op in acks if op.key == value]
                violations.append(Violation(f"a job was acknowledged {times} times", twice))
        enqueues = {op.key: op for op in operations if op.kind == "enqueue"}
        for op in operations:
            if op.kind == "done" and op.ok:
                violations += receipts.check(enqueues, Counter(op.result).elements())
        return violations

    async def _take(self, client, queue):
        with client.call("take", queue) as op:
            if client.raw:
                op.result = await client.db.take(queue, _VISIBILITY_S, _WAIT_S)
            else:
                jobs = client.db.jobs(queue, visibility=_VISIBILITY_S, wait=_WAIT_S)
                async with aclosing(jobs):
                    if job := await anext(jobs, None):
                        op.result = {"value": job.value, "receipt": job.receipt}
        return op

    async def _ack(self, client, queue, job):
        count = {"op": "add", "key": _DONE + job["value"], "by": 1}
        with client.call("ack", job["value"], job["receipt"]):
            await client.db.txn(then=[_on(job, "ack", queue), count])

    async def _count(self, client):
        with client.call("depth") as op:
            depth = await client.db.request("GET", f"/v1/queues/{_QUEUE}")
            op.result = sum(depth[state] for state in ("ready", "delayed", "taken", "dead"))
        return op

    async def _read_done(self, client):
        with client.call("done") as op:
            op.result = {it.key.removeprefix(_DONE): it.value async for it in client.db.list(_DONE)}
        return op


def _on(job, op, queue):
    return {"op": op, "queue": queue, "receipt": job["receipt"]}
