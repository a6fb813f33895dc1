"""The root's children set their clocks by one exchange with it; then theirs do, level by level.

Promises: every node has the root's time, though it talks only to its neighbours. Each level adds
the error of one exchange, and asymmetry adds up in full.
Assumes: the tree is known. The paper finds it with a flood, like the spanning-tree election's.
From: Ganeriwal, Kumar and Srivastava, "Timing-sync Protocol for Sensor Networks", 2003.
"""

from bench.lab.algorithm import Algorithm, Drawn
from bench.lab.clocks import trial
from bench.lab.findings import Findings
from bench.lab.world import World
from kvstore_cluster.clocks.estimates import Estimate


class TreeNode(trial.Timekeeper):
    def wake_children(self) -> None:
        children = 2 * self.id, 2 * self.id + 1
        self.send_all((child for child in children if child in self.world.ids), "your_turn")

    def on_your_turn(self, sender: int) -> None:
        self.send(sender, "ask", self.raw_ms)

    def on_ask(self, sender: int, asked_ms: float) -> None:
        self.send(sender, "tell", asked_ms, self.time_ms)

    def on_tell(self, sender: int, asked_ms: float, theirs_ms: float) -> None:
        self.offset_ms = Estimate.of_exchange(asked_ms, theirs_ms, theirs_ms, self.raw_ms).offset_ms
        self.mark(f"level {trial.depth(self.id)}")
        self.wake_children()


def bound(found: Findings) -> float:
    return trial.depth(found.n) * trial.reading_ms(found) + trial.drift_ms(found)


def run(world: World) -> None:
    nodes = [TreeNode(world, node) for node in world.ids]
    trial.trial(world, nodes, nodes[0].wake_children, bound)
    world.found.figures["d"] = trial.depth(world.n)


ALGORITHM = Algorithm(
    "Tree sync",
    run,
    [trial.at_most("d(j+a)/2 + 2rT", bound), trial.per_follower(3)],
    trial.FAULTS,
    drawn=Drawn(n=4),
)
