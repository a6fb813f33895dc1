"""No lease or `ttl` ends early, a lease's keys go together, and one that is left alone ends."""

from dataclasses import dataclass

import orjson

from kvstore.api import operations as ops
from kvstore.api.operations import Expiry, ValueType
from kvstore.state.leases import GRACE_MS
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_PREFIX = b"leased/"
_TTLS_MS = [1, 100, 400, 1500]
_KEY_TTL_MS = 200


def surely_until_ms(sent_ms, ttl_ms):
    """A primary's clock may run 5% fast, and each new primary rounds the log time afresh."""
    return sent_ms + ttl_ms / 1.05 - 3


@dataclass
class _Lease:
    id: int
    ttl_ms: int
    sent_ms: float  # When its grant, or its last renewal to succeed, was sent.
    revoked: bool = False

    @property
    def until_ms(self):
        return 0 if self.revoked else surely_until_ms(self.sent_ms, self.ttl_ms)


class Leases:
    def __init__(self, random):
        self._random = random
        self._leases = {}

    async def step(self, client):
        random, scheduler = self._random, client.sim.scheduler
        sent_ms, ttl_ms = scheduler.now_ms, random.choice(_TTLS_MS)
        if isinstance(reply := await client.write(ops.Grant(ttl_ms)), Failure):
            return
        lease = _Lease(int(orjson.loads(reply.body)["id"]), ttl_ms, sent_ms)
        require(self._leases.setdefault(lease.id, lease) is lease, "exactly once", "a reused id")
        for _ in range(random.randint(1, 5)):
            sent_ms, action = scheduler.now_ms, self._action(lease)
            if isinstance(reply := await client.write(action), Failure):
                continue
            if reply.status != 200:
                require(scheduler.now_ms >= lease.until_ms, "no early end", f"{lease} is gone")
            elif isinstance(action, ops.Renew):
                lease.sent_ms = sent_ms
            await client.sim.sleep(random.uniform(0, min(ttl_ms, 200)))

    async def check(self, client):
        sim = client.sim
        give_up_ms = sim.scheduler.now_ms + (max(_TTLS_MS) + GRACE_MS) / 0.95 + 3000
        while left := [e for e in await insist(lambda: client.list(_PREFIX)) if "lease" in e]:
            require(sim.scheduler.now_ms < give_up_ms, "leases end", f"{left} are still there")
            await sim.sleep(200)
        ended_at = {}
        for changes in sim.referee.changes.values():
            for change in changes:
                if change.record.key.startswith(_PREFIX) and not change.record.version:
                    self._check_end(change, ended_at)

    def _action(self, lease):
        random = self._random
        if random.random() < 0.4:
            return ops.Renew(lease.id)
        if random.random() < 0.1:
            lease.revoked = True
            return ops.Revoke(lease.id)
        # Leases take keys from each other, and writes keep or clear what a key had.
        lives = [*[Expiry(lease=lease.id)] * 4, Expiry(keep=True), Expiry(_KEY_TTL_MS), None]
        keys = [_PREFIX + b"%d" % random.randrange(12) for _ in range(3)]
        return ops.Txn([], [ops.Put(k, b"", ValueType.TEXT, random.choice(lives)) for k in keys])

    def _check_end(self, change, ended_at):
        delete, entry = change.record, change.replaced
        if lease := self._leases.get(entry.lease):
            require(change.committed_ms >= lease.until_ms, "no early end", f"{lease}: {change}")
            together = ended_at.setdefault(lease.id, delete.revision) == delete.revision
            require(together, "atomicity", f"the keys of {lease} went at two revisions")
        else:
            due = 0 < entry.expires_ms <= hybrid.wall_ms(delete.hlc)
            require(due, "no early end", change)
