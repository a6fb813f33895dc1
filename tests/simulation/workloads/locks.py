"""Named locks: no two conflicting holders, fences that only rise, first come first served."""

import math
from dataclasses import dataclass
from itertools import combinations

import orjson

from kvstore.api import operations as ops
from kvstore.api.operations import ValueType
from kvstore_cluster.waiting import Failure
from tests.replies import Reply
from tests.simulation.client import insist
from tests.simulation.referee import require
from tests.simulation.workloads.leases import surely_until_ms

_NAME = b"door"
_PREFIX = b"fenced/"


@dataclass
class _Hold:
    fence: int
    shared: bool
    asked_ms: float
    granted_ms: float  # When its client heard of it.
    until_ms: float  # Its client may count on it up to here.


class Locks:
    def __init__(self, random):
        self._random = random
        self._holds = []
        self._contenders = []

    async def step(self, client):
        """Several contend at once, and do not hold up their client."""
        self._contenders += [client.sim.spawn(self._contend(client)) for _ in range(2)]
        await self._contenders[-1]

    async def check(self, client):
        for contender in self._contenders:
            await contender
        for one, later in combinations(self._holds, 2):
            if not (one.shared and later.shared):
                apart = min(one.until_ms, later.until_ms) <= later.granted_ms
                require(apart, "exclusion", f"{one} overlaps {later}")
            if one.granted_ms < later.asked_ms:
                require(one.fence < later.fence, "rising fences", f"{later} came after {one}")
        entries = await insist(lambda: client.list(_PREFIX))
        for (fence, shared), (later, also) in combinations([e["value"] for e in entries], 2):
            in_order = fence <= later or (shared and also)
            require(in_order, "rising fences", f"{later} wrote after {fence}")

    async def _contend(self, client):
        random, scheduler = self._random, client.sim.scheduler
        asked_ms, ttl_ms, lease = scheduler.now_ms, random.choice([30, 200, 600]), 0
        if random.random() < 0.5:
            if isinstance(reply := await client.write(ops.Grant(ttl_ms)), Failure):
                return
            lease = int(orjson.loads(reply.body)["id"])
        wait_ms, shared = random.choice([0, 50, 600, 600]), random.random() < 0.4
        acquire = ops.Acquire(_NAME, lease, 0 if lease else ttl_ms, wait_ms, shared)
        if fence := await self._acquire(client, acquire):
            until_ms = surely_until_ms(asked_ms, ttl_ms)
            self._holds.append(hold := _Hold(fence, shared, asked_ms, scheduler.now_ms, until_ms))
            await self._use(client, hold)

    async def _acquire(self, client, acquire):
        sim, key = client.sim, client.unique()
        leaves_ms = sim.scheduler.now_ms + self._random.choice([20, *[math.inf] * 9])
        for _ in range(3):  # At any node, for its place is not that of the node that it asked.
            reply = await self._random.choice(list(sim)).ask(
                lambda service, context: service.locks.acquire(context, acquire, key),
                500,
                is_cancelled=lambda: sim.scheduler.now_ms >= leaves_ms,
            )
            if not isinstance(reply, Failure):
                return isinstance(reply, Reply) and reply.status == 200 and reply.result.fence

    async def _use(self, client, hold):
        random, sim = self._random, client.sim
        if random.random() < 0.5:
            seen = await random.choice(list(sim)).read(lambda s, it: s.locks.get(it, _NAME), 200)
            if not isinstance(seen, Failure):
                passed = [it for it, _ in seen[0] if it.give_up_ms and it.fence < hold.fence]
                require(not passed, "first come, first served", f"{hold} passed {passed}")
        await sim.sleep(random.choice([0, 10, 100]))
        line = ops.Append(_PREFIX, orjson.dumps([hold.fence, hold.shared]), ValueType.JSON)
        reply = await client.write(line, (ops.FenceCondition(_NAME, hold.fence),))
        if not isinstance(reply, Failure) and reply.status != 200:
            require(sim.scheduler.now_ms >= hold.until_ms, "no early end", f"{hold} was lost")
        if random.random() < 0.9:
            hold.until_ms = min(hold.until_ms, sim.scheduler.now_ms)
            await client.write(ops.Release(_NAME, hold.fence))
