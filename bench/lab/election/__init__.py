"""When the leader is gone, the others must settle on one new one.

Node N leads, and its process dies. Node 1 notices at once, which is the bully's worst case; in ours
and in gossip all do. A machine that only falls silent would add a timeout to each. In a partition
node N stays up, cut off with a minority. A second later, at most one node may still claim to lead.
"""

from bench.lab.algorithm import Family, Plot
from bench.lab.election import bully, gossip, majority_bully, ring, wireless

FAMILY = Family(
    "Election",
    __doc__,
    [module.ALGORITHM for module in (bully, majority_bully, ring, wireless, gossip)],
    [Plot("messages", logarithmic=True), Plot("ms until agreed", logarithmic=True)],
)
