"""Random writes with `ttl`, `keep_ttl` and leases, against a dict of what ends each key."""

import json
from random import Random

import pytest

from kvstore.api import operations as ops
from kvstore.api.operations import Command, Expiry, Range, ValueType
from kvstore.state.keys import decode_head
from kvstore.state.lease_commands import Expire
from kvstore.state.steps import finish
from tests.state.rig import EVERYTHING, MemoryDisk, Rig, read

KEYS = [b"a", b"b", b"c", b"d"]
LEASES = range(1, 5)
TABLES = ["expiries", "lease_keys", "leases", "lease_deadlines"]


def operation(random):
    key, ttl_ms = random.choice(KEYS), random.choice([0, 5, 30])
    expiry = random.choice([(ttl_ms, 0), (0, random.choice(LEASES))])
    put = ops.Put(key, b"1", ValueType.TEXT, Expiry(*expiry, keep=random.random() < 0.4))
    others = ops.Add(key, 1, ttl_ms), ops.Delete(key), ops.DeleteRange(Range(key, b"d"))
    return random.choice([put, put, ops.Put(key, b"1", ValueType.TEXT), *others])


def after(operations, lives, leases, now_ms):
    """Each key's expiry and lease once a transaction has run, or been refused."""
    new = dict(lives)
    for op in operations:
        if isinstance(op, ops.Delete):
            new.pop(op.key, None)
        elif isinstance(op, ops.DeleteRange):
            new = {key: new[key] for key in new if not op.range.start <= key < op.range.end}
        else:
            expiry = (
                Expiry(op.ttl_ms, keep=True) if isinstance(op, ops.Add) else op.expiry or Expiry()
            )
            if not (expiry.keep and op.key in new):
                if expiry.lease and expiry.lease not in leases:
                    return lives
                new[op.key] = expiry.ttl_ms and now_ms + expiry.ttl_ms + 1, expiry.lease
    return new


@pytest.mark.parametrize("seed", range(20))
def test_keys_end_as_their_last_write_said(seed):
    random, rig, lives, leases = Random(seed), Rig(), {}, {}
    for lease in LEASES:
        rig.apply(Command(ops.Grant(40 * lease)))
        leases[lease] = 40 * lease + 1
    while rig.time_ms < 200:
        rig.wall_ms = rig.time_ms = now_ms = rig.time_ms + random.randrange(5)
        operations = [operation(random) for _ in range(random.randint(1, 4))]
        rig.apply(Command(ops.Txn([], operations)))
        lives = after(operations, lives, leases, now_ms)
        if random.random() < 0.5:
            rig.apply(Expire(rig.wall_ms))
            leases = {lease: end_ms for lease, end_ms in leases.items() if end_ms > now_ms}
            lives = {k: v for k, v in lives.items() if not 0 < v[0] <= now_ms}
            lives = {k: v for k, v in lives.items() if v[1] in (0, *leases)}
        if random.random() < 0.2:
            random.choice([rig.freeze, rig.flush, rig.restart])()
        heads, _ = rig.machine.keys.scan(EVERYTHING, rig.machine.revision, False, 100)
        heads = {key: decode_head(row) for key, row in heads.items()}
        assert {key: (head.expires_ms, head.lease) for key, head in heads.items()} == lives
    rig.wall_ms = rig.time_ms = 1000
    rig.apply(Expire(rig.wall_ms))
    assert [rig.rows(table) for table in TABLES] == [0] * len(TABLES)
    assert len(finish(read(rig.machine, rig.machine.revision))) == [*lives.values()].count((0, 0))


def test_waiters_that_leave_in_turn_do_not_each_scan_past_all_who_left_before():
    class CountingDisk(MemoryDisk):
        scans = 0

        def scan(self, *arguments):
            self.scans += 1
            return super().scan(*arguments)

    rig, acquire = Rig(disk := CountingDisk()), Command(ops.Acquire(b"door", 0, 1000, 1000))
    _, *waiters = [json.loads(rig.apply(acquire).body) for _ in range(200)]
    disk.scans = 0
    for waiter in waiters:
        rig.apply(Command(ops.Withdraw(b"door", waiter["fence"], waiter["until"])))
    assert disk.scans <= len(waiters)
    assert len(list(rig.machine.locks.claims(b"door"))) == 1
