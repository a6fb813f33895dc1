"""Have nodes ask for the critical section, and watch who is inside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from bench.lab.algorithm import Fault
from bench.lab.findings import TRANSIT_MS
from bench.lab.world import Peer, World

EXCLUSION, PROGRESS, FAIRNESS = "exclusion", "progress", "fairness"
ALONE, AT_ONCE = "messages per entry, alone", "messages per entry, all at once"
BEFORE = "messages before entry"
CRASH = Fault("Node N dies while it wants nothing.", [PROGRESS])

_IDLE_MS = 100
_INSIDE_MS = 3
_RESET_EVERY_MS = 4


class Contender(Peer):
    on_entry: Callable[[], None]  # The trial's.

    def request(self) -> None:
        """Ask for the section, and call `enter` once it is ours."""
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError

    def enter(self) -> None:
        self.on_entry()


@dataclass
class _Visit:
    node: Contender
    asked_ms: float
    entered_ms: float | None = None


class _Section:
    def __init__(self, world: World) -> None:
        self.visits: list[_Visit] = []
        self.asked = self.left = 0
        self._world = world
        self._inside: list[int] = []
        # A reset does its harm only if another node asks before the holder has left.
        self._inside_ms = _INSIDE_MS * (4 if world.fault == "reset" else 1)

    def ask(self, node: Contender, in_ms: float = 0) -> None:
        self.asked += 1
        self.visits.append(visit := _Visit(node, self._world.now_ms + in_ms))
        node.on_entry = partial(self._enter, visit)
        node.after(in_ms, node.request)

    def serve_all(self) -> bool:
        world = self._world
        served = world.run_until(lambda: self.left == self.asked, 400 * world.n)
        world.found.check(PROGRESS, served, f"{self.asked - self.left} nodes wait for ever")
        return served

    def _enter(self, visit: _Visit) -> None:
        self._inside.append(visit.node.id)
        evidence = f"nodes {self._inside} are inside together"
        self._world.found.check(EXCLUSION, len(self._inside) == 1, evidence)
        visit.entered_ms = self._world.now_ms
        visit.node.after(self._inside_ms, partial(self._leave, visit))

    def _leave(self, visit: _Visit) -> None:
        self._inside.remove(visit.node.id)
        self.left += 1
        visit.node.mark("inside", visit.entered_ms)
        visit.node.release()


def trial(
    world: World,
    nodes: Sequence[Contender],
    victim: Peer | None = None,
    forget: Callable[[], None] | None = None,
) -> None:
    """A crash takes the `victim`, or else the last node. A reset calls `forget`."""
    section = _Section(world)
    _alone(world, section, nodes[0])
    with world.filming():
        if world.fault == "crash":
            (victim or nodes[-1]).crash()
        elif world.fault == "reset" and forget:
            _keep_resetting(nodes[0], forget)
        live = [node for node in nodes if node.alive]
        served = _at_random(world, section, live)
    if served:
        _all_at_once(world, section, live)


def _alone(world: World, section: _Section, node: Contender) -> None:
    with world.counting("alone") as sent:
        world.run_for(_IDLE_MS)
        with world.counting("before") as before:
            section.ask(node)
            visit = section.visits[0]
            world.run_until(lambda: visit.entered_ms, 10 * world.n)
        waited_ms = world.now_ms - visit.asked_ms
        section.serve_all()
    world.found.figures |= {
        ALONE: sent.total(),
        BEFORE: before.total(),
        "ms before entry": waited_ms,
    }
    world.run_for(_IDLE_MS / 10)


def _at_random(world: World, section: _Section, nodes: Sequence[Contender]) -> bool:
    section.visits.clear()
    for node in nodes:
        section.ask(node, in_ms=world.random.uniform(0, 2 * len(nodes)))
    served = section.serve_all()
    entered = [(each.asked_ms, each.entered_ms) for each in section.visits if each.entered_ms]
    heard_ms = TRANSIT_MS + world.conditions.jitter_ms  # By then a request can be known to all.
    overtaken = [
        sum(asked > my_ask + heard_ms and entry < my_entry for asked, entry in entered)
        for my_ask, my_entry in entered
    ]
    most = world.found.figures["most times overtaken"] = max(overtaken, default=0)
    world.found.check(FAIRNESS, not most, f"a node was overtaken by {most} that asked later")
    return served


def _all_at_once(world: World, section: _Section, nodes: Sequence[Contender]) -> None:
    world.run_for(_IDLE_MS / 10)
    with world.counting("at once") as sent:
        for node in nodes:
            section.ask(node)
        served = section.serve_all()
    if served:
        world.found.figures[AT_ONCE] = sent.total() / len(nodes)


def _keep_resetting(timer: Peer, forget: Callable[[], None]) -> None:
    forget()
    timer.after(_RESET_EVERY_MS, partial(_keep_resetting, timer, forget))
