"""Replicas stay equal only if they apply the same updates in the same order.

Every replica holds 1,000. At the same moment, node 1 says "add 100" and node 2 says "add 1%".
Whoever takes them in that order ends at 1,111, and whoever takes them the other way at 1,110. Then
one update is sent alone, to count its cost; and then several at random, over one slow link.
"""

from bench.lab.algorithm import Family, Plot
from bench.lab.ordering import causal, lamport, sequencer, unordered

FAMILY = Family(
    "Ordering",
    __doc__,
    [module.ALGORITHM for module in (unordered, causal, lamport, sequencer)],
    [Plot("messages per update", logarithmic=True), Plot("ms until all have it")],
)
