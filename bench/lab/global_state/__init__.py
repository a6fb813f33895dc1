"""No node can see all the others at one instant. What can it truly say of the whole?

In the first three, each node holds 1,000, money is moving between them, and node 1 audits the
total. A cut is consistent if nothing in it was received without having been sent. With what was in
flight across it, such a cut conserves the money.
"""

from bench.lab.algorithm import Family, Plot
from bench.lab.global_state import chandy_lamport, lamport_cut, naive, predicates, termination

FAMILY = Family(
    "Global state",
    __doc__,
    [each.ALGORITHM for each in (naive, lamport_cut, chandy_lamport, termination, predicates)],
    [Plot("messages for the audit", logarithmic=True), Plot("error in the total")],
)
