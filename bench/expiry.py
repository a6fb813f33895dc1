"""Time how long keys that are all due at one moment take to go.

Each way to write them returns that moment, reckoned from when a request was sent, so the figure
errs on the long side. A key that is gone early, or an election, fails the row.
"""

import time
from collections.abc import Callable

from bench.errors import BenchError
from bench.measures import Measure, Sample, Settings
from bench.systems.base import System, settle
from bench.systems.ours import Kvstore
from bench.workloads import KEY_COUNT, KEYS, VALUE, batches, fill

PREFIX = "key-"
LEASE_TTL_S = 4
LAST_LOOK_S = 1  # How long before they are due the keys are counted.
POLL_S = 0.02
LATE_S_MAX = 60


def by_lease(system: System, url: str) -> float:
    """All under one lease, which is renewed until they are written."""
    lease = system.lease_in(system.grant(LEASE_TTL_S).send(url))
    for keys in batches(KEYS):
        system.put_many(keys, VALUE, lease).send(url)
        renewed_at = time.monotonic()
        system.renew(lease).send(url)
    return renewed_at + LEASE_TTL_S


def by_ttl(system: System, url: str) -> float:
    """Each with a `ttl` of the time then left. etcd has no such thing."""
    assert isinstance(system, Kvstore)
    began = time.monotonic()
    fill(system)  # Shows how long writing takes here. The real thing is allowed twice that.
    due = time.monotonic() + 2 * (time.monotonic() - began) + LAST_LOOK_S
    for keys in batches(KEYS):
        if (ttl_s := due - time.monotonic()) < LAST_LOOK_S:
            raise BenchError("the keys were due before they were all written")
        system.put_many(keys, VALUE, ttl_s=ttl_s).send(url)
    return due


def gone_ms(write: Callable[[System, str], float]) -> Measure:
    """From the moment that they are due until a linearizable count finds none."""

    def measure(system: System, settings: Settings) -> Sample:
        primary = settle(system)
        due = write(system, system.nodes.url(primary))
        epoch = system.epoch()
        time.sleep(max(0, due - LAST_LOOK_S - time.monotonic()))
        if (found := system.count(primary, PREFIX)) != KEY_COUNT:
            raise BenchError(f"{found} of {KEY_COUNT} keys were there before they were due")
        # A count of them all is work enough to slow expiry, so it waits for one key to go.
        for prefix in (KEYS[-1], PREFIX):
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
