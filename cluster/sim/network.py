"""A network that carries bytes between nodes, as badly as it is told to.

In fair weather each link is like a TCP connection: quick, in order and without loss. In any
weather a packet is never altered, and never reaches a later run of the node it was sent to.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from kvstore_cluster.sim.scheduler import Scheduler


class Packet(NamedTuple):
    sender: int
    receiver: int
    kind: str  # For counting and for rules; the receiver has only the data.
    data: bytes = b""


class Endpoint(Protocol):
    def on_packet(self, packet: Packet) -> None: ...
    def on_disconnected(self, node: int) -> None: ...


@dataclass(frozen=True, slots=True)
class Weather:
    delay_ms_max: float = 1
    loss: float = 0  # This and the next two are shares of all packets.
    duplicates: float = 0
    stragglers: float = 0  # These are late, and overtaken.
    straggle_ms_max: float = 0


class Rule:
    """Stops the packets that match as they arrive, until it is lifted or its block ends."""

    def __init__(self, rules: list["Rule"], matches: Callable[[Packet], bool], keeps: bool) -> None:
        self.matches = matches
        self.keeps = keeps
        self.kept: list[Callable[[], None]] = []
        self._rules = rules
        rules.append(self)

    def lift(self) -> None:
        self._rules.remove(self)
        for deliver in self.kept:
            deliver()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()


class Network:
    def __init__(self, scheduler: Scheduler) -> None:
        self.weather = Weather()
        self.sent: Counter[str] = Counter()  # By kind.
        self.sent_bytes: Counter[tuple[int, int]] = Counter()  # By sender and receiver.
        # Each link's bandwidth, by sender and receiver. Packets queue for it without limit.
        self.bytes_per_ms: Callable[[int, int], float] | None = None
        # The least that a packet takes, by sender and receiver. The weather's delay comes on top.
        self.transit_ms: Callable[[int, int], float] | None = None
        self._scheduler = scheduler
        self._endpoints: dict[int, Endpoint] = {}
        self._rules: list[Rule] = []
        self._connections: Counter[tuple[int, int]] = Counter()  # Rises as each link breaks.
        self._busy_until_ms: dict[tuple[int, int], float] = {}
        self._last_arrival_ms: dict[tuple[int, int], float] = {}

    def attach(self, node: int, endpoint: Endpoint) -> None:
        self._endpoints[node] = endpoint

    def detach(self, node: int, *, silently: bool) -> None:
        """A process that dies has its connections closed. A machine that dies just falls silent."""
        del self._endpoints[node]
        for peer in self._endpoints:
            self._connections[peer, node] += 1
            if not silently:
                self._carry(Packet(node, peer, _CLOSE))

    def reconnect(self, one: int, other: int) -> None:
        """Break a connection, losing what is in flight. Both ends notice, and a new one is made."""
        for link in (one, other), (other, one):
            self._connections[link] += 1
            self._carry(Packet(*link, _CLOSE))

    def send(self, packet: Packet) -> None:
        self.sent[packet.kind] += 1
        self.sent_bytes[packet[:2]] += len(packet.data)
        chance, weather = self._scheduler.random.random(), self.weather
        if chance >= weather.loss:
            self._carry(packet)
        if chance >= 1 - weather.duplicates:
            self._carry(packet)

    def drop(self, matches: Callable[[Packet], bool]) -> Rule:
        return Rule(self._rules, matches, keeps=False)

    def hold(self, matches: Callable[[Packet], bool]) -> Rule:
        """Keep packets back, and deliver them when the rule is lifted."""
        return Rule(self._rules, matches, keeps=True)

    def cut(self, links: Collection[tuple[int, int]]) -> Rule:
        """Drop all that goes over these links. Each is one way: `(sender, receiver)`."""
        return self.drop(lambda packet: packet[:2] in links)

    def isolate(self, *nodes: int) -> Rule:
        """Part these nodes from all the others."""
        return self.drop(lambda packet: (packet.sender in nodes) != (packet.receiver in nodes))

    def passes(self, packet: Packet) -> bool:
        return not any(rule.matches(packet) for rule in self._rules)

    def _carry(self, packet: Packet) -> None:
        if packet.receiver not in self._endpoints:
            return
        scheduler, weather, link = self._scheduler, self.weather, packet[:2]
        chance = scheduler.random.random
        left_ms = scheduler.now_ms
        if self.bytes_per_ms:
            left_ms = max(left_ms, self._busy_until_ms.get(link, 0))
            left_ms += len(packet.data) / self.bytes_per_ms(*link)
            self._busy_until_ms[link] = left_ms
        arrival_ms = left_ms + chance() * weather.delay_ms_max
        if self.transit_ms:
            arrival_ms += self.transit_ms(*link)
        if chance() < weather.stragglers:
            arrival_ms += chance() * weather.straggle_ms_max
        else:
            arrival_ms = max(arrival_ms, self._last_arrival_ms.get(link, 0))
            self._last_arrival_ms[link] = arrival_ms
        connection = self._connections[link]
        scheduler.at(arrival_ms, lambda: self._deliver(packet, connection))

    def _deliver(self, packet: Packet, connection: int) -> None:
        endpoint = self._endpoints.get(packet.receiver)
        if endpoint is None or connection != self._connections[packet[:2]]:
            return
        for rule in self._rules:
            if rule.matches(packet):
                if rule.keeps:
                    rule.kept.append(lambda: self._deliver(packet, connection))
                return
        if packet.kind == _CLOSE:
            endpoint.on_disconnected(packet.sender)
        else:
            endpoint.on_packet(packet)


_CLOSE = "close"
