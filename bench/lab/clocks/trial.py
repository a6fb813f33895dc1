"""Let nodes correct their clocks, and compare those clocks at one instant, as no node can."""

from collections.abc import Callable, Sequence

from bench.lab.algorithm import Fault, Formula
from bench.lab.findings import TRANSIT_MS, Conditions, Findings
from bench.lab.world import Peer, World
from kvstore_cluster.sim.scheduler import Clock

ERROR, MESSAGES = "error, ms", "messages per round"
WITHIN_BOUND, HONEST = "error within its bound", "interval holds the truth"
PERIOD_MS = 1000
MEMORY = 8  # How many rounds back an algorithm may look.
FAULTS = {
    "jitter": Fault("Delays vary by up to 8 ms.", conditions=Conditions(jitter_ms=8)),
    "asymmetry": Fault("One direction is 4 ms slower.", conditions=Conditions(asymmetry_ms=4)),
    "silence": Fault("No message arrives for ten minutes.", [WITHIN_BOUND]),
}

_ROUNDS = 6
_SILENCE_MS = 600_000


class Timekeeper(Peer):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        drift = world.conditions.drift_ppm * (1e-6 if node % 2 else -1e-6)
        self.crystal = Clock(world.scheduler, 1 + drift, world.random.uniform(0, 1000))
        self.offset_ms = 0.0

    @property
    def raw_ms(self) -> float:
        return self.crystal.monotonic_ms

    @property
    def time_ms(self) -> float:
        return self.raw_ms + self.offset_ms


def depth(node: int) -> int:
    """In the tree where a node's parent has half its id."""
    return node.bit_length() - 1


def reading_ms(found: Findings) -> float:
    """The most that one exchange can be out by: it takes the two ways to be equally long."""
    return (found.conditions.jitter_ms + found.conditions.asymmetry_ms) / 2


def drift_ms(found: Findings, rounds: float = 1) -> float:
    """How far two clocks part in that time. A reading is also up to 2% of a round old when used."""
    return 2e-6 * found.conditions.drift_ppm * PERIOD_MS * rounds * 1.02


def at_most(text: str, bound: Callable[[Findings], float]) -> Formula:
    return Formula(ERROR, f"at most {text}", lambda found: (0, bound(found)))


def per_follower(messages: int) -> Formula:
    return Formula(MESSAGES, f"{messages}(N-1)", lambda found: messages * (found.n - 1))


def trial(
    world: World,
    nodes: Sequence[Timekeeper],
    begin_round: Callable[[], None],
    bound: Callable[[Findings], float],
    period_ms: float = PERIOD_MS,
) -> None:
    errors = watch(world, nodes, begin_round, period_ms)
    if world.fault == "silence":  # Nothing would come of a round, so none is begun.
        world.run_for(_SILENCE_MS)
        errors.append(_error_ms(nodes))
    found = world.found
    error, most = max(errors), bound(found)
    found.figures[ERROR] = error
    found.check(WITHIN_BOUND, error <= most + 1e-3, f"{error:.2f} ms, against {most:.2f}")


def watch(
    world: World, nodes: Sequence[Timekeeper], begin_round: Callable[[], None], period_ms: float
) -> list[float]:
    """Run rounds, and return the error at each of the later ones."""
    with world.filming():
        begin_round()
        world.run_for(period_ms)
    for _ in range(MEMORY + depth(world.n)):
        begin_round()
        world.run_for(period_ms)
    errors, late_ms = [], 1.9 * TRANSIT_MS  # No answer can be back sooner.
    with world.counting("rounds") as sent:
        for _ in range(_ROUNDS):
            errors.append(_error_ms(nodes))
            begin_round()
            world.run_for(late_ms)
            errors.append(_error_ms(nodes))
            world.run_for(period_ms - late_ms)
    world.found.figures[MESSAGES] = sent.total() / _ROUNDS
    return errors


def _error_ms(nodes: Sequence[Timekeeper]) -> float:
    return max(abs(node.time_ms - nodes[0].time_ms) for node in nodes)
