"""An add counts once if it succeeded, however often it was sent, and never if it was refused."""

from tests.checkers import linearizability
from tests.faults.workloads.base import LIBRARY, ONCE, REPEATING, Keys, Workload


class Counters(Workload):
    """Each style of client has its own counters.

    Otherwise the many unknown adds of those that never repeat could explain an add counted twice.
    """

    name = "counters"
    kinds = "add", "read"
    styles = ONCE, ONCE, REPEATING, REPEATING, LIBRARY
    pause_s = 0.12

    def __init__(self, history, urls, rng):
        super().__init__(history, urls, rng)
        self._keys = {
            style: Keys(f"{self.prefix}{style}/", rng, width=1, uses=50) for style in self.styles
        }

    async def step(self, client):
        [key] = self._keys[client.style].pick()
        if self.rng.random() < 0.25:
            await self._read(client, key)
        else:
            with client.call("add", key, 1) as op:
                op.result = await client.db.add(key, 1)

    async def conclude(self, client):
        for keys in self._keys.values():
            for key in keys.used:
                await self.insist(client, self._read, key)

    @staticmethod
    def judge(operations):
        return linearizability.check(operations, linearizability.Counter)

    async def _read(self, client, key):
        with client.call("read", key) as op:
            op.result = await client.db.get(key, 0)
        return op
