"""One run's simulator, and the node that the textbook algorithms are written on."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from msgspec import msgpack

from bench.lab.findings import TRANSIT_MS, Arrow, Conditions, Findings, Mark
from kvstore_cluster.sim.network import Network, Packet, Weather
from kvstore_cluster.sim.scheduler import Future, Process, Scheduler

_HEARTBEATS = {"Heartbeat", "AskTime", "TellTime"}  # The store's. They would bury a diagram.
_OVERTAKEN_MS = 4
_PATIENCE_MS = 10_000

T = TypeVar("T")


class Stuck(Exception):
    """The algorithm never gave the result that the rest of its trial needs."""


class World:
    def __init__(self, n: int, seed: int, fault: str | None, conditions: Conditions) -> None:
        self.n = n
        self.ids = range(1, n + 1)  # A server or a monitor, if there is one, is node 0.
        self.fault = fault
        self.conditions = conditions
        self.found = Findings(n, conditions)
        self.scheduler = Scheduler(seed)
        self.random = self.scheduler.random
        self.network = Network(self.scheduler)
        self.network.weather = Weather(conditions.jitter_ms)
        self.network.transit_ms = lambda sender, receiver: (
            TRANSIT_MS + conditions.asymmetry_ms * (sender < receiver)
        )
        self.peers: dict[int, Peer] = {}
        self.run_for = self.scheduler.run_for
        self.run_until = self.scheduler.run_until
        self._filming = False
        self._filmed: dict[int, tuple[Packet, Arrow]] = {}  # By identity: packets can be equal.

    @property
    def now_ms(self) -> float:
        return self.scheduler.now_ms

    def wait(self, future: Future[T]) -> T:
        if not self.run_until(lambda: future.done, _PATIENCE_MS):
            raise Stuck(f"no result after {_PATIENCE_MS:,} simulated ms")
        return future.result

    def spoil_network(self) -> None:
        """Begin to lose and reorder messages, if the conditions say so."""
        given, fair = self.conditions, self.network.weather
        self.network.weather = Weather(
            given.jitter_ms, given.loss, stragglers=given.overtaken, straggle_ms_max=_OVERTAKEN_MS
        )
        if given.spell_ms < math.inf:
            self.scheduler.at(
                self.now_ms + given.spell_ms, lambda: setattr(self.network, "weather", fair)
            )

    def reaches(self, sender: int, receiver: int) -> bool:
        """Whether a connection could be opened. Asking costs no message."""
        return self.peers[receiver].alive and self.network.passes(Packet(sender, receiver, ""))

    @contextmanager
    def counting(self, phase: str) -> Iterator[Counter[str]]:
        """Once the block ends, the counter holds what the network was given during it."""
        before = self.network.sent.copy()
        sent = self.found.sent[phase] = Counter()
        yield sent
        sent.update(self.network.sent - before)

    @contextmanager
    def filming(self) -> Iterator[None]:
        self._filming = True
        yield
        self._filming = False

    def finish_film(self) -> None:
        """Let what is still on its way arrive, or it would be drawn as lost."""
        self.run_until(lambda: not self._filmed, 2 * _OVERTAKEN_MS)

    def mark(self, node: int, label: str, since_ms: float | None = None) -> None:
        if self._filming:
            from_ms = self.now_ms if since_ms is None else since_ms
            self.found.film.marks.append(Mark(node, label, from_ms, self.now_ms))

    def send(self, packet: Packet) -> None:
        if self._filming and packet.kind not in _HEARTBEATS:
            arrow = Arrow(packet.sender, packet.receiver, packet.kind, self.now_ms)
            self._filmed[id(packet)] = packet, arrow
            self.found.film.arrows.append(arrow)
        self.network.send(packet)

    def on_arrival(self, packet: Packet) -> None:
        if filmed := self._filmed.pop(id(packet), None):
            filmed[1].arrived_ms = self.now_ms


class Peer:
    """A node. Its `send(other, "vote", 7)` calls `on_vote(sender, 7)` there, a little later."""

    def __init__(self, world: World, node: int, name: str = "node") -> None:
        self.world = world
        self.id = node
        self.others = [other for other in world.ids if other != node]
        self.process = Process(world.scheduler)
        world.peers[node] = self
        world.found.film.names[node] = f"{name} {node}" if node else name
        world.network.attach(node, self)

    @property
    def alive(self) -> bool:
        return self.process.alive

    def send(self, node: int, kind: str, *fields: object) -> None:
        packet = Packet(self.id, node, kind, msgpack.encode(fields))
        if node == self.id:  # This never meets the network, so it is not counted.
            self.after(0, partial(self.receive, packet))
        else:
            self.world.send(packet)

    def send_all(self, nodes: Iterable[int], kind: str, *fields: object) -> None:
        for node in nodes:
            self.send(node, kind, *fields)

    def after(self, delay_ms: float, event: Callable[[], object]) -> None:
        self.process.after(delay_ms, event)

    def mark(self, label: str, since_ms: float | None = None) -> None:
        """Put a label on this node's line in the diagram."""
        self.world.mark(self.id, label, since_ms)

    def crash(self, *, silently: bool = True) -> None:
        self.mark("down")
        self.process.kill()
        self.world.network.detach(self.id, silently=silently)

    def receive(self, packet: Packet) -> None:
        getattr(self, f"on_{packet.kind}")(packet.sender, *msgpack.decode(packet.data))

    def on_packet(self, packet: Packet) -> None:
        self.world.on_arrival(packet)
        self.receive(packet)

    def on_disconnected(self, node: int) -> None:
        """The textbook algorithms know nothing of connections."""
