"""Reads, writes and compare-and-sets of a few keys are linearizable, on every node."""

from kvstore.api.errors import ConditionFailed
from tests.checkers import linearizability
from tests.faults.workloads.base import LIBRARY, ONCE, REPEATING, Keys, Workload


class Registers(Workload):
    name = "registers"
    kinds = "read", "write", "swap"
    styles = ONCE, ONCE, ONCE, REPEATING, LIBRARY
    pause_s = 0.06

    def __init__(self, history, urls, rng):
        super().__init__(history, urls, rng)
        self._keys = Keys(self.prefix, rng, width=2, uses=150)
        self._latest = {}  # By key: a good guess at its value, so that many swaps succeed.

    async def step(self, client):
        [key] = self._keys.pick()
        call = self.rng.choice([self._read, self._write, self._swap])
        await call(client, key)
        if call != self._read:  # Another node is most likely to be behind right now.
            await client.move()
            await self._read(client, key)

    async def conclude(self, client):
        for key in self._keys.used:
            await self.insist(client, self._read, key)

    @staticmethod
    def judge(operations):
        return linearizability.check(operations, linearizability.Register)

    async def _read(self, client, key):
        with client.call("read", key) as op:
            op.result = self._latest[key] = await client.db.get(key)
        return op

    async def _write(self, client, key):
        with client.call("write", key, client.unique()) as op:
            await client.db.put(key, op.value)

    async def _swap(self, client, key):
        old, new = self._latest.get(key), client.unique()
        condition = {"key": key} | ({"exists": False} if old is None else {"equals": old})
        with client.call("swap", key, [old, new]) as op:
            try:
                await client.db.txn(if_=[condition], then=[{"op": "put", "key": key, "value": new}])
                op.result = True
            except ConditionFailed:
                op.result = False
