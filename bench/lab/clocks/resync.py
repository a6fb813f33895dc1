"""Two clocks that each drift by r part at up to 2r. So to stay within p, resync every p/(2r).

Here p is 1 ms and r is 50 ppm, so Berkeley runs every 10 s, over a network with no jitter.

Promises: precision p, to within 0.1%.
Assumes: readings are exact. Any error in them comes on top, so a real system polls more often.
From: the standard bound; Tanenbaum and van Steen derive it. It sets `POLL_MS` in
`cluster/clocks/discipline.py`.
"""

from dataclasses import replace

from bench.lab.algorithm import Algorithm, Difference, Fault, Formula
from bench.lab.clocks.berkeley import BerkeleyNode
from bench.lab.clocks.trial import per_follower, watch
from bench.lab.world import World

P_MS = 1
HELD, SPREAD, EXCESS = "precision p", "widest gap, ms", "excess over p, µs"


def run(world: World) -> None:
    if world.fault != "jitter":
        world.network.weather = replace(world.network.weather, delay_ms_max=0)
    nodes = [BerkeleyNode(world, node) for node in world.ids]
    period_ms = P_MS / (2e-6 * world.conditions.drift_ppm) * (2 if world.fault == "late" else 1)
    # Node 1 is one of the fastest, so its distance from the slowest is the widest gap of all.
    gap_ms = max(watch(world, nodes, nodes[0].begin_round, period_ms))
    world.found.figures |= {"period, s": period_ms / 1000, SPREAD: gap_ms}
    world.found.figures[EXCESS] = 1000 * (gap_ms - P_MS)
    world.found.check(HELD, gap_ms <= 1.001 * P_MS, f"clocks were {gap_ms:.2f} ms apart")


_STALE = Difference(
    "A reading is up to 2 ms old when its correction lands, and clocks drift in that time too. "
    "That adds at most 0.2 µs.",
    lambda found: (P_MS, P_MS + 0.0002),
)

ALGORITHM = Algorithm(
    "Resync every p/(2r)",
    run,
    [Formula(SPREAD, "p", lambda found: P_MS, _STALE), per_follower(3)],
    {
        "late": Fault("Clocks are corrected half as often.", [HELD]),
        "jitter": Fault("Delays vary by up to 0.5 ms.", [HELD]),
    },
)
