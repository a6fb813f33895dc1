"""Tell the time as an interval, now ± ε. Stamp a commit with its end, and wait until that is past.

So whatever begins after a commit has been acknowledged gets a higher stamp, on any node and with no
message between them. The price is a wait of 2ε for each write, and that safety rests on the clocks.

Promises: stamps rise in the order in which commits really happened.
Assumes: the interval always holds the true time, here node 1's.
From: TrueTime, in Corbett and others, "Spanner", 2012. The interval is
`cluster/clocks/estimates.py`. The store reports one at `/v1/time`, but orders writes by its log.
"""

from statistics import fmean

from bench.lab.algorithm import Algorithm, Difference, Fault, Formula
from bench.lab.clocks import trial
from bench.lab.findings import Conditions, Findings
from bench.lab.world import World
from kvstore_cluster.clocks.estimates import DRIFT, Estimate, Samples

RISING = "stamps follow real time"
COMMITS = 12


class IntervalNode(trial.Timekeeper):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        self.samples = Samples()

    def interval(self) -> tuple[float, float]:
        error_ms = 0 if self.id == 1 else self.samples.best(self.raw_ms).error_ms
        return self.time_ms - error_ms, self.time_ms + error_ms

    def on_ask(self, sender: int, asked_ms: float) -> None:
        self.send(sender, "tell", asked_ms, self.time_ms)

    def on_tell(self, sender: int, asked_ms: float, theirs_ms: float) -> None:
        self.samples.add(Estimate.of_exchange(asked_ms, theirs_ms, theirs_ms, self.raw_ms))
        self.offset_ms = self.samples.best(self.raw_ms).offset_ms

    async def commit(self) -> float:
        _, stamp = self.interval()
        while self.world.fault != "no-wait" and (short_ms := stamp - self.interval()[0]) >= 0:
            await self.process.sleep(short_ms + 1e-6)
        return stamp


def bound(found: Findings) -> float:
    return trial.reading_ms(found) + trial.drift_ms(found, trial.MEMORY)


def run(world: World) -> None:
    nodes = [IntervalNode(world, node) for node in world.ids]

    def begin_round() -> None:
        for node in nodes[1:]:
            node.send(1, "ask", node.raw_ms)

    trial.trial(world, nodes, begin_round, bound)
    with world.filming():
        _commit_in_turn(world, nodes)


def _commit_in_turn(world: World, nodes: list[IntervalNode]) -> None:
    """A client begins each commit the moment that the last is acknowledged, on another node."""
    found, last, waits, errors = world.found, 0.0, [], []
    for number in range(COMMITS):
        node, began_ms = nodes[number % len(nodes)], world.now_ms
        earliest, latest = node.interval()
        found.check(trial.HONEST, earliest <= nodes[0].time_ms <= latest, f"not at node {node.id}")
        stamp = world.wait(node.process.spawn(node.commit()))
        found.check(RISING, stamp >= last, f"node {node.id} went back by {last - stamp:.2f} ms")
        if number < len(nodes):
            node.mark("waits" if node.id > 1 else "commits", began_ms)
        last = stamp
        waits.append(world.now_ms - began_ms)
        errors.append((latest - earliest) / 2)
    found.figures |= {"ε, ms": fmean(errors), "commit wait, ms": fmean(waits)}


_WIDENING = Difference(
    "The interval keeps widening, by 300 ppm, during the wait. That adds less than 0.1%.",
    lambda found: (2 * found.figures["ε, ms"], 2 * found.figures["ε, ms"] * (1 + 2 * DRIFT)),
)


ALGORITHM = Algorithm(
    "Commit wait",
    run,
    [
        trial.at_most("(j+a)/2 + 2r·8T", bound),
        trial.per_follower(2),
        Formula("commit wait, ms", "2ε", lambda found: 2 * found.figures["ε, ms"], _WIDENING),
    ],
    trial.FAULTS
    | {
        "no-wait": Fault("Commits are acknowledged at once.", [RISING]),
        "drift": Fault(
            "Clocks drift by 5,000 ppm.", [trial.HONEST, RISING], Conditions(drift_ppm=5000)
        ),
    },
)
