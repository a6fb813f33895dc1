"""The store's own protocols as a lab node: a `Member`, with a disk that takes no time.

This is only the driver that `cluster.member` asks for. Every decision is the product's.
"""

import math
from collections.abc import Callable
from random import Random
from typing import TypeVar

from msgspec import msgpack

from bench.lab.world import Peer, World
from kvstore_cluster.context import InitialPeers
from kvstore_cluster.member import Member
from kvstore_cluster.messages import Envelope, Stamped
from kvstore_cluster.records import Entry, HardState, Membership, Position
from kvstore_cluster.sim.network import Packet
from kvstore_cluster.sim.scheduler import Clock, Future
from kvstore_cluster.snapshot import Cut, Snapshots
from kvstore_cluster.timers import Timers
from kvstore_cluster.total_order.forwarder import takes_effect
from kvstore_cluster.total_order.log import Log
from kvstore_cluster.waiting import Failure

TUNING = Timers()
_SETTLE_MS = 10  # By when all that a heartbeat stirs up is over.
_RETRY_MS = 20  # A backup pauses too. Or failed cuts would pile up, at N² markers each.
_decode = msgpack.Decoder(Envelope).decode


class StoreMember(Peer):
    def __init__(self, world: World, node: int) -> None:
        super().__init__(world, node)
        addresses = dict.fromkeys(world.ids, "")
        self._clock = Clock(world.scheduler)
        random = Random(world.random.getrandbits(64))
        log = founded_log(node, addresses)
        self.member = Member(log, Position(), 0, InitialPeers(addresses), TUNING, random)
        self.member.set_disk_quick(True)
        self.after(0, self._tick)

    def on_ordered(self, payload: bytes) -> None:
        """The total order has delivered this."""

    def on_causal(self, message: Stamped) -> None:
        """The causal multicast has delivered this."""

    def send_ordered(self, payload: bytes) -> None:
        self.member.forwarder.submit(payload, math.inf, Future())
        self.advance()

    def send_causal(self, payload: bytes) -> None:
        self.member.causal.hold_back.stamp(self.id, payload)
        self.advance()

    def record_with(self, state: Callable[[], int]) -> None:
        """Have snapshots record this number, where the store records its log's index."""
        member = self.member
        parts = member.context, member.detector, member.causal
        member.snapshots = Snapshots(*parts, applied=lambda: (state(), 0))

    async def snapshot(self) -> Cut:
        """As a backup does, it starts again if a channel loses a message or its order."""
        while True:
            result: Future[Cut | Failure] = Future()
            self.member.snapshots.start(result)
            self.advance()
            if isinstance(cut := await result, Cut):
                return cut
            await self.process.sleep(_RETRY_MS)

    def receive(self, packet: Packet) -> None:
        self.member.detector.heard(packet.sender)
        self.member.receive(packet.sender, _decode(packet.data))
        self.advance()

    def on_disconnected(self, node: int) -> None:
        self.member.disconnected(node)
        self.advance()

    def advance(self) -> None:
        member, context, clock = self.member, self.member.context, self._clock
        member.advance(clock.monotonic_ms, clock.wall_ms)
        while member.log.begin_sync():
            member.log.end_sync()
            member.advance(clock.monotonic_ms, clock.wall_ms)
        self._apply()
        self._deliver_causal()
        for node, envelope in context.outbox:
            kind = type(envelope.message).__name__
            self.world.send(Packet(self.id, node, kind, msgpack.encode(envelope)))
        context.outbox.clear()
        if member.wants_soon_timer:
            member.on_soon_timer()
            self.after(TUNING.soon_ms, self.advance)

    def _apply(self) -> None:
        member = self.member
        while member.applied < member.log.commit:
            entry = member.log.entry(member.applied + 1)
            for batch in (batch for batch in entry.batches if takes_effect(batch, entry)):
                for number, payload in zip(batch.numbers, batch.payloads, strict=True):
                    self.on_ordered(payload)
                    if batch.boot == member.forwarder.boot:
                        member.forwarder.answer(number, None)
            member.on_applied(entry.epoch, digest=0, epoch_starts=())

    def _deliver_causal(self) -> None:
        causal = self.member.causal
        if ready := causal.hold_back.take_ready():
            causal.on_durable(ready)
            for message in ready:
                self.on_causal(message)
        if causal.has_work:
            causal.advance()

    def _tick(self) -> None:
        self.advance()
        self.after(TUNING.tick_ms, self._tick)


M = TypeVar("M", bound=StoreMember)


def start(world: World, make: Callable[[World, int], M]) -> list[M]:
    """A cluster that node N leads, just after a heartbeat: the next 40 ms have none to count."""
    nodes = [make(world, node) for node in world.ids]
    last = nodes[-1].member
    world.run_for(TUNING.heartbeat_ms + _SETTLE_MS)
    last.bully.take_over()  # As in a hand-over, which spares every run a first election.
    nodes[-1].advance()
    world.run_for(TUNING.heartbeat_ms)
    assert last.leading and all(node.member.applied == last.log.tip.index > 1 for node in nodes)
    return nodes


def founded_log(node: int, addresses: dict[int, str]) -> Log:
    """As bootstrap leaves it, but each disk's id is its node's, so that vectors are readable."""

    def read_back(index: int) -> Entry:
        raise AssertionError("a run of the lab fits in the log's cache")

    log = Log(HardState(node, disk=node, cluster=1), read_back, TUNING.cache_bytes_max)
    log.replay(Entry(1, 0, 0, 0, [], Membership(1, {each: each for each in addresses}, addresses)))
    return log
