"""A master reads every clock, averages those that are sane, and tells each how far to move.

Promises: clocks that agree with each other, with no outside source. A wild one moves nobody.
Assumes: most clocks are about right, and the master is up.
From: Gusella and Zatti, 1989. The readings and the average are `cluster/clocks/estimates.py`, on
which our clock is built.
"""

from bench.lab.algorithm import Algorithm, Fault
from bench.lab.clocks import trial
from bench.lab.findings import Findings
from bench.lab.world import World
from kvstore_cluster.clocks.estimates import Estimate, berkeley

HOUR_MS = 3_600_000


class BerkeleyNode(trial.Timekeeper):
    def begin_round(self) -> None:
        self.readings = {self.id: Estimate(0, 0, self.time_ms)}
        self.send_all(self.others, "ask", self.time_ms)

    def on_ask(self, sender: int, asked_ms: float) -> None:
        self.send(sender, "tell", asked_ms, self.time_ms)

    def on_tell(self, sender: int, asked_ms: float, theirs_ms: float) -> None:
        self.readings[sender] = Estimate.of_exchange(asked_ms, theirs_ms, theirs_ms, self.time_ms)
        if len(self.readings) < self.world.n:
            return
        if average := berkeley(list(self.readings.values()), quorum=self.world.n // 2 + 1):
            for node, reading in self.readings.items():
                self.send(node, "adjust", average.offset_ms - reading.offset_ms)

    def on_adjust(self, sender: int, by_ms: float) -> None:
        self.offset_ms += by_ms
        self.mark(f"{by_ms:+,.0f} ms")


def bound(found: Findings) -> float:
    return trial.reading_ms(found) + trial.drift_ms(found)


def run(world: World) -> None:
    nodes = [BerkeleyNode(world, node) for node in world.ids]
    if world.fault == "wild":
        nodes[-1].offset_ms = HOUR_MS
    trial.trial(world, nodes, nodes[0].begin_round, bound)
    moved_ms = abs(nodes[0].offset_ms)
    world.found.check("stays with the sane", moved_ms < 1000, f"node 1 moved {moved_ms:,.0f} ms")


ALGORITHM = Algorithm(
    "Berkeley",
    run,
    [trial.at_most("(j+a)/2 + 2rT", bound), trial.per_follower(3)],
    trial.FAULTS | {"wild": Fault("One clock starts an hour ahead.")},
)
