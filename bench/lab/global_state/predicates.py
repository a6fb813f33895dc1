"""Collect every node's events, with vector clocks, and search all the consistent cuts.

A role is handed down the line of nodes, and a monitor asks whether two ever held it together. It is
*possibly* so if some cut shows it, and *definitely* so if every order of the events passes one. A
careful node lets go before it hands over. Under each fault, one node does not.

Promises: what definitely held did happen, and what happened possibly held; whatever the timing.
Assumes: few concurrent events. Here they form a chain; k events on each of N can make (k+1)^N cuts.
From: Cooper and Marzullo, 1991. This runs `cluster/predicates.py`, which reads `--trace` files.
"""

from bench.lab.algorithm import Algorithm, Fault, Formula
from bench.lab.world import Peer, World
from kvstore_cluster.clocks.vector import Vector, join
from kvstore_cluster.predicates import Event, cuts, definitely, possibly

NOT_POSSIBLY, NOT_DEFINITELY = "not possibly two holders", "not definitely two holders"
MONITOR = 0


class Monitor(Peer):
    def __init__(self, world: World) -> None:
        super().__init__(world, MONITOR, "monitor")
        self.traces: dict[int, list[Event[bool]]] = {node: [] for node in world.ids}

    def on_event(self, sender: int, vector: Vector, holds: bool) -> None:
        self.traces[sender].append(Event(vector, holds))


class Holder(Peer):
    holds = False
    habit: str | None = None

    def on_role(self, sender: int, vector: Vector, confirm: bool) -> None:
        self.vector, self.since_ms = vector, self.world.now_ms
        self.change(holds=True)
        if confirm:
            self.send(sender, "have_it", self.vector)
        self.after(2, self.hand_over)

    def hand_over(self) -> None:
        if not self.habit:
            self.change(holds=False)
        elif self.habit == "race":
            self.after(self.world.random.uniform(0, 2.5), lambda: self.change(holds=False))
        if self.id < self.world.n:
            self.send(self.id + 1, "role", self.vector, self.habit == "overlap")

    def on_have_it(self, sender: int, vector: Vector) -> None:
        self.vector = join(self.vector, vector)
        self.change(holds=False)

    def change(self, holds: bool) -> None:
        self.holds = holds
        self.vector = self.vector | {self.id: self.vector.get(self.id, 0) + 1}
        self.send(MONITOR, "event", self.vector, holds)
        if not holds:
            self.mark("holds", self.since_ms)


def two_hold(states: dict[int, bool]) -> bool:
    return sum(states.values()) > 1


def run(world: World) -> None:
    monitor, nodes = Monitor(world), [Holder(world, node) for node in world.ids]
    world.random.choice(nodes[:-1]).habit = world.fault
    really = world.scheduler.when(lambda: two_hold({node.id: node.holds for node in nodes}))
    with world.filming(), world.counting("run") as sent:
        nodes[0].on_role(1, {}, confirm=False)
        world.run_for(10 * world.n)
    found, traces = world.found, monitor.traces
    cut, surely = possibly(traces, two_hold), definitely(traces, two_hold)
    found.check(NOT_POSSIBLY, cut is None, f"two hold it at the cut {cut}")
    found.check(NOT_DEFINITELY, not surely, "every order of the events has two holders")
    verdicts = f"definitely {surely}, really {really.done}, possibly {cut is not None}"
    found.check("verdicts fit the facts", surely <= really.done <= (cut is not None), verdicts)
    found.figures |= {"events reported": sent["event"], "cuts": sum(1 for _ in cuts(traces))}


ALGORITHM = Algorithm(
    "Possibly and Definitely",
    run,
    [
        Formula("events reported", "2N", lambda found: 2 * found.n),
        Formula("cuts", "2N + 1, for a chain", lambda found: 2 * found.n + 1),
    ],
    {
        "race": Fault("One hands over, and lets go at about the same time.", [NOT_POSSIBLY]),
        "overlap": Fault(
            "One lets go only when its successor has confirmed.", [NOT_POSSIBLY, NOT_DEFINITELY]
        ),
    },
    shipped=True,
)
