"""Watchers that hop between nodes, some of them slow, are sent exactly what was committed."""

from kvstore.api import operations as ops
from kvstore.api.errors import HistoryTrimmed
from kvstore.api.operations import Range, ValueType
from kvstore.frontends.rest.watch_lines import Format
from kvstore.watches.messages import Subject
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require
from tests.simulation.watching import WatchClient

_KEYS = [b"watched/%d" % n for n in range(5)]
_SPANS = [Range.of_prefix(b"watched/"), Range(_KEYS[1], _KEYS[4]), Range(*_KEYS[2:4]), _KEYS[2]]
_FOLLOWERS = 5


class Watches:
    def __init__(self, random):
        self._random = random
        self._subjects = [  # Few, so that followers share groups.
            Subject(random.choice(_SPANS), random.choice(list(Format)), random.random() < 0.5)
            for _ in range(3)
        ]
        self._following = []
        self._last_revision = None

    async def step(self, client):
        random, sim = self._random, client.sim
        if len(self._following) < _FOLLOWERS:
            watch_client = WatchClient(sim.referee, random.choice(self._subjects))
            self._following.append(sim.spawn(self._follow(sim, watch_client)))
        operations = [self._operation(client) for _ in range(random.choice([1, 1, 2, 6]))]
        await client.write(random.choice([ops.Txn([], operations), ops.Batch(operations)]))

    async def check(self, client):
        last = ops.Put(_KEYS[2], b"last", ValueType.TEXT)  # In every span.
        self._last_revision = (await insist(lambda: client.write(last))).revision
        for following in self._following:
            await following

    def _operation(self, client):
        random = self._random
        key, value = random.choice(_KEYS), client.unique() + b"\n" * random.choice([0, 40])
        expiry = random.choice([None, None, ops.Expiry(ttl_ms=random.randint(1, 300))])
        put = ops.Put(key, value, ValueType.TEXT, expiry)
        return random.choice([put, put, put, ops.Delete(key), ops.DeleteRange(Range(key, b"x"))])

    async def _follow(self, sim, watch_client):
        random = self._random
        while not self._is_done(watch_client):
            await sim.sleep(random.uniform(0, 100))
            initial = watch_client.revision is None or random.random() < 0.3
            room, causal = random.choice([1, 500, 1 << 20]), random.random() < 0.3
            if watch_client.revision and random.random() < 0.3:  # It has lost its latest work.
                watch_client.revision = random.randint(0, watch_client.revision)
            stream, opening = watch_client.connect(
                random.choice(list(sim)), initial, room, causal, random.random() < 0.4
            )
            if isinstance(refusal := await opening, HistoryTrimmed):
                watch_client.revision = None
            elif not isinstance(refusal, Failure):
                require(not refusal, "exact watches", f"refused with {refusal!r}")
                await self._read(sim, watch_client, stream)

    async def _read(self, sim, watch_client, stream):
        random = self._random
        pause_ms, leave_ms = random.choice([20, 60, 300]), sim.scheduler.now_ms + 2000
        while not self._is_done(watch_client) and random.random() > 0.04:
            await sim.sleep(random.uniform(0, pause_ms))
            watch_client.read(stream)
            if stream.over or sim.scheduler.now_ms > leave_ms:
                break
        if stream.ended:
            require(stream.error or stream.cut_short, "exact watches", "it ended with no error")
        stream.close()

    def _is_done(self, watch_client):
        return self._last_revision and (watch_client.revision or 0) >= self._last_revision
