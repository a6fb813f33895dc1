"""Time how long keys that are all due at one moment take to go.

Each way to write them returns that moment, reckoned from when a request was sent, so the figure
errs on the long side. A key that is gone early, or an election, fails the row.
"""

import random
import time
from collections.abc import Callable, Sequence

from bench.compare.drivers.workloads import VALUE, batches
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample
from bench.compare.setups import Settings, numbered
from bench.compare.systems.base import System, settle
from bench.compare.systems.ours import Kvstore

PREFIX = "expiring/"
KEYS = 100_000
PUTS_AT_ONCE = 128
LEASE_TTL_S = 4
LAST_COUNT_S = 1  # How long before they are due the keys are counted.
POLL_S = 0.02
LATE_S_MAX = 60


def by_lease(system: System, url: str, keys: Sequence[str]) -> float:
    """All under one lease, which is renewed until they are written."""
    lease = system.lease_in(system.grant(LEASE_TTL_S).send(url))
    for batch in batches(keys, PUTS_AT_ONCE):
        system.put_many(batch, VALUE, lease).send(url)
        renewed_at = time.monotonic()
        system.renew(lease).send(url)
    return renewed_at + LEASE_TTL_S


def by_ttl(system: System, url: str, keys: Sequence[str]) -> float:
    """Each with a `ttl` of the time then left. etcd has no such thing."""
    assert isinstance(system, Kvstore)
    began = time.monotonic()
    for batch in batches(keys, PUTS_AT_ONCE):  # The real thing is allowed twice this long.
        system.put_many(batch, VALUE).send(url)
    due = time.monotonic() + 2 * (time.monotonic() - began) + LAST_COUNT_S
    for batch in batches(keys, PUTS_AT_ONCE):
        if (ttl_s := due - time.monotonic()) < LAST_COUNT_S:
            raise BenchError("the keys were due before they were all written")
        system.put_many(batch, VALUE, ttl_s=ttl_s).send(url)
    return due


def gone_ms(write: Callable[[System, str, Sequence[str]], float]) -> Measure:
    """From the moment that they are due until a linearizable count finds none."""

    def measure(system: System, settings: Settings) -> Sample:
        primary = settle(system)
        count = settings.scaled(KEYS)
        keys = random.Random(0).sample(numbered(PREFIX, count), count)
        due = write(system, system.nodes.url(primary), keys)
        epoch = system.epoch()
        time.sleep(max(0, due - LAST_COUNT_S - time.monotonic()))
        if (found := system.count(primary, PREFIX)) != count:
            raise BenchError(f"{found} of {count} keys were there before they were due")
        # A count of them all is work enough to slow expiry, so it waits for one key to go.
        for prefix in (keys[-1], PREFIX):
            while system.count(primary, prefix):
                if time.monotonic() > due + LATE_S_MAX:
                    raise BenchError(f"keys were left {LATE_S_MAX} s after they were due")
                time.sleep(POLL_S)
        if (late_s := time.monotonic() - due) < 0:
            raise BenchError(f"the keys were gone {-late_s:.3f} s early")
        if any(system.count(node, PREFIX) for node in system.nodes.ids):
            raise BenchError("a node still has keys that the primary does not")
        settle(system)
        if system.epoch() != epoch:
            raise BenchError(f"there was an election; the keys were gone after {late_s:.1f} s")
        return Sample(1000 * late_s, remark="no election")

    return measure
