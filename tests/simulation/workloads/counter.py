"""A counter counts each acknowledged add once, each doubtful one at most once, and no other."""

import orjson

from kvstore.api.operations import Add
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_KEY = b"counter"


class Counter:
    def __init__(self, random):
        self._totals = set()  # That acknowledged adds came to.
        self._possible = 0  # Adds that were begun, and not refused.

    async def step(self, client):
        self._possible += 1
        reply = await client.write(Add(_KEY, 1))
        if reply is Failure.UNAVAILABLE:
            self._possible -= 1
        elif reply is not Failure.UNKNOWN:
            total = orjson.loads(reply.body)["value"]
            require(total not in self._totals, "durability", f"two adds came to {total}")
            self._totals.add(total)

    async def check(self, client):
        record = await insist(lambda: client.get(_KEY))
        total, least = int(record.value) if record else 0, max(self._totals, default=0)
        require(total >= least, "durability", f"the counter fell from {least} to {total}")
        require(total <= self._possible, "exactly once", f"{self._possible} adds came to {total}")
