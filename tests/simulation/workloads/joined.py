"""Each call in a joined batch is applied once or is left out, though its keys are being locked.

A call that is left out goes again alone, under another idempotency key, as a client sends it.
"""

from collections import Counter

import orjson

from kvstore.api.errors import Conflict
from kvstore.api.operations import Add, Get, Joined, Txn
from kvstore.transactions.calls import Abort, Begin, Mode, TransactionId, TransactionStep
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_KEYS = [b"joined/%d" % number for number in range(3)]
_IDLE_MS = 300


class JoinedCalls:
    def __init__(self, random):
        self._random = random
        self._totals = {key: set() for key in _KEYS}  # That acknowledged adds came to.
        self._possible = Counter()  # By key: adds that were begun, and not refused or left out.

    async def step(self, client):
        await (self._lock if self._random.random() < 0.3 else self._add_together)(client)

    async def check(self, client):
        for key, totals in self._totals.items():
            record = await insist(lambda key=key: client.get(key))
            total, least = int(record.value) if record else 0, max(totals, default=0)
            require(total >= least, "durability", f"{key} fell from {least} to {total}")
            possible = self._possible[key]
            require(total <= possible, "exactly once", f"{possible} adds to {key} came to {total}")

    async def _lock(self, client):
        random = self._random
        key = random.choice(_KEYS)
        step = TransactionStep(0, Txn([], [Get(key)]))
        begin = Begin(random.getrandbits(63), Mode.TWO_PHASE, step, [], [key], None, _IDLE_MS)
        reply = await client.call(begin)
        if not isinstance(reply, Failure) and reply.status == 200:
            await client.sim.sleep(random.random() * _IDLE_MS)
            await client.call(Abort(TransactionId.parse(orjson.loads(reply.body)["id"])))

    async def _add_together(self, client):
        keys = self._random.choices(_KEYS, k=3)
        joined = Joined([Add(key, 1) for key in keys], self._random.getrandbits(63))
        if not (reply := await self._write(client, joined, keys)):
            return
        for key, result in zip(keys, reply["results"], strict=True):
            if "error" in result:
                require(result["error"]["code"] == Conflict.code, "joined calls", result)
                self._possible[key] -= 1
                result = await self._write(client, Add(key, 1), [key])
            if result:
                total = result["value"]
                require(total not in self._totals[key], "durability", f"two adds came to {total}")
                self._totals[key].add(total)

    async def _write(self, client, action, keys):
        self._possible.update(keys)
        reply = await client.write(action)
        if reply is Failure.UNAVAILABLE:
            self._possible.subtract(keys)
        return None if isinstance(reply, Failure) else orjson.loads(reply.body)
