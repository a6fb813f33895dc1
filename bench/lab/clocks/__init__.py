"""Clocks start up to a second apart and drift, and a message tells the time only as it was.

Unless a plot or a fault varies it, a message takes 1 ms plus a jitter j of up to 0.5, and the
asymmetry a between the two directions is 0. Each clock drifts by r = 50 ppm, odd nodes one way and
even nodes the other, and is corrected every T = 1 s. The error is the furthest that any clock gets
from node 1's, taken just before corrections land. In a tree, d is the depth: log₂ N, rounded down.
"""

from bench.lab.algorithm import Family, Plot, Sweep
from bench.lab.clocks import (
    berkeley,
    cluster_clock,
    commit_wait,
    ntp,
    reference_broadcast,
    resync,
    tree,
)
from bench.lab.clocks.trial import ERROR

FAMILY = Family(
    "Clock synchronization",
    __doc__,
    [
        each.ALGORITHM
        for each in (ntp, berkeley, cluster_clock, reference_broadcast, tree, commit_wait, resync)
    ],
    [
        Plot(ERROR, against="jitter, ms", sweep=Sweep("jitter_ms", (0, 1, 2, 4, 8))),
        Plot(ERROR, against="asymmetry, ms", sweep=Sweep("asymmetry_ms", (0, 1, 2, 4, 8))),
        Plot(ERROR, against="drift, ppm", sweep=Sweep("drift_ppm", (0, 25, 50, 100, 150))),
        Plot(ERROR, against="N; the trees of NTP and tree sync are log₂ N deep"),
    ],
)
