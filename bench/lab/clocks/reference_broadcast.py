"""A beacon sends a pulse that carries no time. Receivers compare when each of them heard it.

Whatever delays a pulse for all of them cancels out, so asymmetry does no harm. A line fitted to the
last 8 comparisons gives the rate as well as the offset, so neither does drift. What is left is the
receivers' jitter. On a radio that is tiny; here it is all of j, so this flatters the others.

Promises: receivers agree with each other. Reading the line one round on at most doubles the jitter.
Assumes: a shared medium, and steady rates. The network counts a pulse once for each receiver.
From: Elson, Girod and Estrin, "Fine-Grained Network Time Synchronization using Reference
Broadcasts", 2002.
"""

from collections import deque
from statistics import linear_regression

from bench.lab.algorithm import Algorithm, Formula
from bench.lab.clocks import trial
from bench.lab.findings import Findings
from bench.lab.world import Peer, World

COMPARE_AFTER_MS = 10  # By when everyone has heard the pulse.


class Receiver(trial.Timekeeper):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.heard_ms = 0.0
        self.pairs: deque[tuple[float, float]] = deque(maxlen=trial.MEMORY)  # Ours, node 1's.
        self.rate = 1.0

    @property
    def time_ms(self) -> float:
        return self.rate * self.raw_ms + self.offset_ms

    def on_pulse(self, sender: int) -> None:
        self.heard_ms = self.raw_ms
        if self.id == 1:
            self.after(COMPARE_AFTER_MS, lambda: self.send_all(self.others, "heard", self.heard_ms))

    def on_heard(self, sender: int, theirs_ms: float) -> None:
        self.pairs.append((self.heard_ms, theirs_ms))
        self.mark("compares")
        if len(self.pairs) > 1:
            ours, theirs = zip(*self.pairs, strict=True)
            self.rate, self.offset_ms = linear_regression(ours, theirs)


def bound(found: Findings) -> float:
    return 2 * found.conditions.jitter_ms


def run(world: World) -> None:
    beacon = Peer(world, 0, "beacon")
    nodes = [Receiver(world, node) for node in world.ids]
    trial.trial(world, nodes, lambda: beacon.send_all(world.ids, "pulse"), bound)


ALGORITHM = Algorithm(
    "Reference broadcast",
    run,
    [
        trial.at_most("2j", bound),
        Formula(trial.MESSAGES, "N + (N-1)", lambda found: 2 * found.n - 1),
    ],
    trial.FAULTS,
)
