"""At most one node may be in the critical section, and each that asks should get its turn.

After 100 idle ms, node 1 enters alone. Then all ask at random times, which the diagrams show, and
then all ask at once. A node stays inside for 3 ms, or for 12 when voters are being reset. It is
fair if nobody is overtaken by a request that was made more than a message's time after its own.
"""

from bench.lab.algorithm import Family, Plot
from bench.lab.mutex import central, lamport, maekawa, ricart_agrawala, token_ring, voting

FAMILY = Family(
    "Mutual exclusion",
    __doc__,
    [each.ALGORITHM for each in (central, lamport, ricart_agrawala, token_ring, voting, maekawa)],
    [
        Plot("messages per entry, alone", logarithmic=True),
        Plot("messages per entry, all at once", logarithmic=True),
        Plot("messages before entry"),
        Plot("most times overtaken"),
    ],
)
