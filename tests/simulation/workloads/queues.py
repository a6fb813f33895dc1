"""A job exists exactly if its order does, is never lost, and is acknowledged once.

Each enqueue also writes an order, and each ack also adds one to a key, in the same transaction.
"""

from kvstore.api import operations as ops
from kvstore.transactions.calls import Begin, Continue, Mode, TransactionId, TransactionStep
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_QUEUE = b"queues/q"
_ORDERS, _DONE = "queues/order/", "queues/done/"
_TEXT = ops.ValueType.TEXT
_DRAINS_MAX = 200


class Queues:
    def __init__(self, random):
        self._random = random
        self._enqueued, self._refused = set(), set()
        self._receipts = {}  # By queue, value and attempt.

    async def step(self, client):
        await (self._enqueue if self._random.random() < 0.45 else self._work)(client)

    async def check(self, client):
        for _ in range(_DRAINS_MAX):
            for queue in _QUEUE, _QUEUE + ops.DEAD_SUFFIX:
                for value, job in await self._take(client, queue, 500, limit=100):
                    await client.write(ops.Txn([], _finish(value, job)))
            if not client.sim.referee.jobs_left:
                break
        orders, done = [await self._values(client, prefix) for prefix in (_ORDERS, _DONE)]
        twice = [value for value, times in done.items() if times > 1]
        require(not twice, "one ack", f"{twice} were acknowledged more than once")
        lost = (self._enqueued | orders.keys()) - done.keys()
        require(not lost, "no lost job", sorted(lost))
        stray = (done.keys() - orders.keys()) | (self._refused & orders.keys())
        require(not stray, "no stray job", sorted(stray))

    async def _enqueue(self, client):
        random, value = self._random, client.unique()
        job = ops.Enqueue(_QUEUE, value, _TEXT, random.choice([1, 3]), random.choice([0, 0, 100]))
        reply = await client.write(ops.Txn([], [job, ops.Add(_ORDERS.encode() + value, 1)]))
        if reply is Failure.UNAVAILABLE:
            self._refused.add(value.decode())
        elif reply is not Failure.UNKNOWN:
            self._enqueued.add(value.decode())

    async def _work(self, client):
        random = self._random
        for value, job in await self._take(client, _QUEUE, random.choice([5, 50, 400]), limit=2):
            await client.sim.sleep(random.choice([0, 150]) * random.random())
            if random.random() < 0.2:
                await client.write(ops.Extend(*job, 100))
            if (choice := random.random()) < 0.15:
                await client.write(ops.Retry(*job, random.choice([0, 50])))
            elif choice < 0.4:
                await self._finish_interactively(client, _finish(value, job))
            elif choice < 0.9:  # Or else the worker has died.
                await client.write(ops.Txn([], _finish(value, job)))

    async def _finish_interactively(self, client, operations):
        random, step = self._random, TransactionStep(0, ops.Txn([], operations))
        begin = Begin(random.getrandbits(63), random.choice(list(Mode)), step, idle_timeout_ms=300)
        if not isinstance(reply := await client.call(begin), Failure) and reply.status == 200:
            await client.sim.sleep(100 * random.random())
            commit = TransactionStep(1, ops.Txn([], []), commit=True)
            await client.call(Continue(TransactionId.parse(reply.result.transaction), commit))

    async def _take(self, client, queue, visibility_ms, limit):
        """Each job's value, and what names it in an operation. A keyed take is sent twice."""
        random, take = self._random, ops.Take(queue, visibility_ms, limit)
        key, wait_ms = random.choice([b"", client.unique()]), random.choice([0, 200])
        answers = []
        for _ in range(2 if key else 1):
            server = random.choice(list(client.sim))
            taken = await server.take(take, wait_ms, key, timeout_ms=server.sim.timers.timeout_ms)
            if not isinstance(taken, Failure) and taken.outcome.result.jobs:
                answers.append(taken)
        if not answers:
            return []
        first, last = answers[0].outcome.result, answers[-1].outcome.result
        require(first == last, "same receipt", f"a take got {first}, and its repeat {last}")
        for it, record in answers[0].jobs:
            receipt = self._receipts.setdefault((queue, record.value, it.attempt), it.receipt)
            require(receipt == it.receipt, "one worker", f"two takes got {record.value} as {it}")
        return [(record.value, (queue, it.job, it.receipt)) for it, record in answers[0].jobs]

    async def _values(self, client, prefix):
        entries = await insist(lambda: client.list(prefix.encode()))
        return {entry["key"].removeprefix(prefix): entry["value"] for entry in entries}


def _finish(value, job):
    return [ops.Ack(*job), ops.Add(_DONE.encode() + value, 1)]
