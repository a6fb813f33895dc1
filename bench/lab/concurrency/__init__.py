"""Transactions that overlap must come out as if they had run one at a time. Who waits, who aborts?

N clients share 64 keys on one whole store node, so contention rises with N. A transaction reads one
key, reads two more, writes those two, thinks for 4 ms, and commits; each step is a round trip. A
client makes six attempts, each on random keys. The node's disk takes no time, so any time that a
request spends there is spent waiting for another transaction. All six run the store's code.

A loser does not retry its keys, and wasted work costs nothing here. Both flatter the modes that
abort: `docs/reference/performance.md` has real rates. The diagrams are of runs on just six keys.
"""

from bench.lab.algorithm import Family, Plot
from bench.lab.concurrency import (
    optimistic,
    shrinking,
    strict,
    timestamp,
    up_front,
    up_front_early,
)
from bench.lab.concurrency.trial import ABORTS, DEADLOCKS, RATE, WAITING

FAMILY = Family(
    "Concurrency control",
    __doc__,
    [it.ALGORITHM for it in (up_front, up_front_early, strict, shrinking, timestamp, optimistic)],
    [Plot(RATE), Plot(ABORTS), Plot(DEADLOCKS), Plot(WAITING)],
)
