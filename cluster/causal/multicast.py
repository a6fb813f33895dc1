"""Spread messages to every member, and relay what one has missed.

A node sends its own messages at once. Heartbeats carry vectors, and a peer that stays behind on
some sender is sent that sender's messages by whoever has them, so a dead sender blocks nobody. One
that lacks what the backlog has dropped is told to merge a whole state instead. A peer is not
behind on what is still on its way to it, from here or from another node (see `suppliers`).

The application calls `hold_back.take_ready`, makes those durable in order, and calls `on_durable`.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate

from kvstore_cluster.causal.backlog import Backlog, size_of
from kvstore_cluster.causal.holdback import HoldBack
from kvstore_cluster.causal.preloads import Preloads
from kvstore_cluster.causal.suppliers import Suppliers
from kvstore_cluster.clocks.vector import Vector, covers, join
from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.lanes import SESSIONS, Parcel, is_on_its_way
from kvstore_cluster.messages import Gap, Gossip, Stamped
from kvstore_cluster.records import Rollback
from kvstore_cluster.watermarks import LEVEL

_MISSED_SLOTS_MAX = 1024
_SLOTS_MAX = 64  # No run takes a slot of its own beyond this. A token can hold twice as many.


@dataclass(slots=True)
class _Stream:
    """One sender's messages, on their way to one peer."""

    acked: int
    sent: int
    moved_ms: float  # When `acked` last rose, or sending last began.
    active: bool = False
    in_flight: deque[int] = field(default_factory=deque)  # Sizes, of those after `acked`.
    in_flight_bytes: int = 0
    parcel: Parcel | None = None  # The last that had any of them.


@dataclass(slots=True)
class _Peer:
    disk: int = 0
    run: int = 0
    vector: Vector = field(default_factory=dict)
    streams: dict[int, _Stream] = field(default_factory=dict)  # Only for what it lacks.
    owed_vector: bool = False
    needs_merge: bool = False


class CausalMulticast:
    def __init__(self, context: Context, detector: FailureDetector) -> None:
        self._context = context
        self._detector = detector
        self.hold_back = HoldBack({}, context.timers.queue_bytes_max)
        self.backlog = Backlog(context.timers.backlog_bytes_max)
        self.vector: Vector = {}  # Delivered and durable. Replaced, never changed in place.
        self.suppliers = Suppliers(
            context, detector, lambda: self.hold_back.next_after(self.vector)
        )
        self.preloads = Preloads(context)
        self._flushed: Vector = {}  # Covered by the flushed state. The backlog must keep the rest.
        self.has_work = False  # Whether `advance` has anything to do.
        self._gap: tuple[int, Vector] | None = None
        self._missed_ms: dict[int, float] = {}  # By slot: since when no member has been its disk.
        self._peers = context.per_peer("causal", _Peer)
        self._gossiped = context.per_peer("gossip sent", int)
        self._last_peers = set(context.peers)
        self._disk_at_start = context.log.synced_hard_state.disk
        self._has_heard_all = False
        self._spoiled_slot = 0  # This disk's, if a peer had messages in it that the disk lacked.

    @property
    def slot(self) -> int | None:
        """The slot for this node's next message, once it has one in which no count is taken.

        This disk may be an old copy, and any peer may have later messages in its slot. So until it
        has seen every peer's vector, the node waits for a timeout, and then uses its run's id.
        """
        context = self._context
        said, synced = context.log.hard_state, context.log.synced_hard_state
        if not (synced.cluster and synced.disk == said.disk):
            return None
        if synced.disk == self._spoiled_slot:
            return context.run if len(self.vector) < _SLOTS_MAX else None
        if not self._has_heard_all:
            self._has_heard_all = all(peer.disk for peer in self._peers.values())
        if self._has_heard_all or synced.disk != self._disk_at_start or context.level < LEVEL:
            return synced.disk
        if context.awake_ms < context.timers.timeout_ms:
            return None
        return context.run if len(self.vector) < _SLOTS_MAX else synced.disk

    @property
    def merge_source(self) -> int | None:
        """The peer whose state this node needs, because messages alone can no longer reach it."""
        if self._gap and covers(self.hold_back.vector, self._gap[1]):
            self._gap = None
        return self._gap[0] if self._gap and self._detector.hears(self._gap[0]) else None

    def copies(self, message: Stamped) -> int:
        sender, count = message.sender, message.count
        return 1 + sum([peer.vector.get(sender, 0) >= count for peer in self._peers.values()])

    def can_copy(self) -> bool:
        return any(not self._peers[node].needs_merge for node in self._detector.in_touch())

    def room_bytes(self) -> float:
        """How much the link to each peer takes at once."""
        window_bytes = self._context.lanes.window_bytes
        return min(map(window_bytes, self._detector.in_touch()), default=math.inf)

    def preload(self, end: bytes) -> dict[int, Parcel]:
        """Send ahead the end of a payload that this node means to stamp."""
        nodes = [node for node in self._detector.in_touch() if not self._peers[node].needs_merge]
        return self.preloads.send(nodes, end)

    def is_preloaded(self, parcels: dict[int, Parcel]) -> bool:
        """Whether these have left for one peer, or no peer can still be expected to read."""
        queued = [node for node, parcel in parcels.items() if parcel.is_queued]
        return len(queued) < len(parcels) or not any(map(self._detector.hears, queued))

    def on_durable(self, messages: list[Stamped]) -> None:
        vector = dict(self.vector)
        for message in messages:
            vector[message.sender] = max(message.count, vector.get(message.sender, 0))
            if self._peers:
                self.backlog.add(message)
        for peer in self._peers.values():
            peer.owed_vector |= vector.get(peer.disk) != self.vector.get(peer.disk)
            peer.owed_vector |= vector.get(peer.run) != self.vector.get(peer.run)
        self.vector, self.has_work = vector, True

    def on_state(self, vector: Vector) -> None:
        """A durable state covers `vector`: the one found at start-up, or a merged one."""
        self.vector, self._flushed, self._gap = join(self.vector, vector), vector, None
        self.hold_back.skip_to(self.vector)

    def on_flushed(self, vector: Vector) -> None:
        """The state that a peer would merge now covers `vector`."""
        self._flushed = vector

    def on_vector(self, node: int, disk: int, vector: Vector) -> None:
        peer = self._peers[node]
        if peer.disk != disk:
            peer = self._peers[node] = _Peer(disk)
            self.hold_back.drop_held()  # The old disk may have had the only copy of their causes.
        if vector == peer.vector:
            return
        peer.vector, self.has_work = join(peer.vector, vector), True
        own = self._context.log.hard_state.disk
        if vector.get(own, 0) > self.hold_back.vector.get(own, 0):
            self._spoiled_slot, context = own, self._context
            evidence = f"node {node} has session writes of its own that it lacks"
            if context.has_new_entries or context.log.hard_state.rollback:
                context.suspend_vote(Rollback.WRITTEN_SINCE, evidence)
            else:
                context.disown_disk(evidence)

    def on_run(self, node: int, run: int) -> None:
        self._peers[node].run = run

    def on_gossip(self, node: int, disk: int, message: Gossip) -> None:
        self.on_vector(node, disk, message.vector)
        if message.messages:
            self.suppliers.heard(node)
        for stamped in message.messages:
            self.hold_back.offer(stamped)

    def on_gap(self, node: int, message: Gap) -> None:
        self._gap = node, {message.sender: message.count}

    def disconnected(self, node: int) -> None:
        self._peers[node].streams.clear()
        self.preloads.disconnected(node)

    def on_tick(self) -> None:
        """Send again what a peer is slow to get, or tell it to merge if the backlog lacks that."""
        context, timers = self._context, self._context.timers
        if self._last_peers - self._peers.keys():
            self.hold_back.drop_held()  # One that left may have had the only copy of their causes.
        self._last_peers = set(self._peers)
        self.preloads.on_tick()
        self.backlog.drop_covered([self._flushed, *(peer.vector for peer in self._peers.values())])
        for node, peer in self._peers.items():
            peer.needs_merge = False
            if not self._reaches(node, peer):
                for silent in peer.streams.values():  # What was sent may yet arrive.
                    silent.moved_ms = context.awake_ms
                continue
            for sender in self.vector:
                if (stream := self._update_stream(peer, sender)) is None:
                    continue
                is_anothers = self._is_sent_by_another(node, sender, stream)
                stream.active &= not is_anothers
                has_next = sender in self.suppliers.traffic_of(node).waiting
                if is_anothers or has_next or is_on_its_way(stream.parcel):
                    stream.moved_ms = context.awake_ms
                stalled_ms = context.awake_ms - stream.moved_ms
                if not any(self.backlog.after(sender, stream.acked)):
                    peer.needs_merge = True
                    if stalled_ms >= timers.timeout_ms:  # Nobody else has relayed it either.
                        context.send(node, Gap(sender, stream.acked + 1))
                elif stalled_ms >= self._patience_ms(sender, stream):
                    peer.streams[sender] = _Stream(
                        stream.acked, stream.acked, context.awake_ms, True
                    )
                self.has_work = True

    def advance(self) -> None:
        """Send each peer this node's new messages, and those that are being relayed to it."""
        self.has_work = False
        own = dict.fromkeys((self._context.run, self._context.log.hard_state.disk))
        for node, peer in self._peers.items():
            if not self._reaches(node, peer):
                continue
            messages: list[Stamped] = []
            filled, bytes_max = [], self._context.timers.window_bytes_max
            for sender in own | peer.streams:
                stream = self._update_stream(peer, sender)
                is_due = stream and (stream.active or sender in own)
                if stream and is_due and self._fill(stream, sender, messages, bytes_max):
                    filled.append(stream)
            if messages or peer.owed_vector:
                peer.owed_vector = False
                self._gossip(node, messages, filled)

    def last_gossip(self, node: int) -> int:
        return self._gossiped[node]

    def relay_all(self, node: int, vector: Vector) -> None:
        """Send a node, now, all that the backlog has beyond its vector, but no bulk data twice."""
        messages: list[Stamped] = []
        filled, others = [], set(self.suppliers.traffic_of(node).suppliers) - {self._context.id}
        for sender in self.vector:
            stream = self._update_stream(self._peers[node], sender)
            if not (stream and self._is_bulk(sender, stream)):
                messages += self.backlog.after(sender, vector.get(sender, 0))
            elif self._author(sender) not in others:
                self._fill(stream, sender, messages, math.inf)
                filled.append(stream)
        self._gossip(node, messages, filled)

    def obtainable(self, vector: Vector) -> Vector:
        """The vector without the messages whose only copy was on a disk that has left."""
        if not self._all_members_agree():
            return vector
        context = self._context
        membership, peers = context.log.membership, self._peers.values()
        live = {context.log.hard_state.disk, *membership.disks.values(), *(p.disk for p in peers)}
        live |= {context.run, *(peer.run for peer in peers)}
        known = [self.hold_back.vector, *(peer.vector for peer in peers)]
        return vector | {
            slot: min(count, max(v.get(slot, 0) for v in known))
            for slot, count in vector.items()
            if self._has_left(slot, live)
        }

    def slots(self) -> list[int]:
        """Every member's slot, in order; or none, if this node cannot be sure of them just now."""
        context, own = self._context, self._context.log.hard_state.disk
        is_replaced = context.log.membership.disks.get(context.id, own) != own
        if is_replaced or not self._all_members_agree():
            return []
        return sorted([own, *(peer.disk for peer in self._peers.values())])

    def _all_members_agree(self) -> bool:
        """Whether every member is in touch, and has the same committed membership."""
        context, in_touch = self._context, self._detector.in_touch()
        membership = context.log.membership
        return (
            0 < membership.index <= context.log.commit
            and membership.addresses.keys() == {context.id, *in_touch}
            and all(
                heartbeat.membership.index == membership.index for heartbeat in in_touch.values()
            )
        )

    def _has_left(self, slot: int, live: set[int]) -> bool:
        """A disk may also be too new to be known here, until every member has been heard again."""
        if slot in live:
            self._missed_ms.pop(slot, None)
            return False
        if len(self._missed_ms) > _MISSED_SLOTS_MAX:
            self._missed_ms.clear()
        now_ms = self._context.awake_ms
        return now_ms - self._missed_ms.setdefault(slot, now_ms) > self._context.timers.timeout_ms

    def _gossip(self, node: int, messages: list[Stamped], streams: list[_Stream]) -> None:
        self._gossiped[node] += 1
        gossip = Gossip(self._gossiped[node], self.vector, messages)
        preload = self.preloads.abridge(node, gossip)
        size = sum([len(message.payload) for message in gossip.messages])
        if parcel := self._context.lanes.send(node, gossip, size, SESSIONS, after=preload):
            for stream in streams:
                stream.parcel = parcel

    def _author(self, sender: int) -> int | None:
        """The node that has that slot."""
        context = self._context
        if sender in (context.run, context.log.hard_state.disk):
            return context.id
        return next((n for n, peer in self._peers.items() if sender in (peer.disk, peer.run)), None)

    def _goes_before(self, sender: int, stream: _Stream) -> list[int]:
        """The peers that could send a stream's next message: its author, and the lower ids."""
        author, own_id = self._author(sender), self._context.id
        return [
            node
            for node, peer in self._peers.items()
            if author != own_id
            and (node == author or node < own_id)
            and peer.vector.get(sender, 0) > stream.acked
        ]

    def _is_sent_by_another(self, node: int, sender: int, stream: _Stream) -> bool:
        suppliers = self.suppliers.traffic_of(node).suppliers
        return any(other in suppliers for other in self._goes_before(sender, stream))

    def _patience_ms(self, sender: int, stream: _Stream) -> float:
        """How long a stream may stall. Nodes that could relay bulk data take turns to try."""
        timers = self._context.timers
        if stream.active:
            return timers.timeout_ms
        if self._is_bulk(sender, stream):
            return timers.timeout_ms * max(1, len(self._goes_before(sender, stream)))
        return 2 * timers.heartbeat_ms

    def _is_bulk(self, sender: int, stream: _Stream) -> bool:
        sizes = accumulate(len(it.payload) for it in self.backlog.after(sender, stream.acked))
        return any(size > self._context.timers.small_bytes_max for size in sizes)

    def _reaches(self, node: int, peer: _Peer) -> bool:
        return bool(peer.disk) and self._detector.hears(node)

    def _update_stream(self, peer: _Peer, sender: int) -> _Stream | None:
        """Drop what the peer has acknowledged. None if it has all of `sender`'s messages."""
        acked, now_ms = peer.vector.get(sender, 0), self._context.awake_ms
        if acked >= self.vector.get(sender, 0):
            peer.streams.pop(sender, None)
            return None
        if (stream := peer.streams.get(sender)) is None:
            stream = peer.streams[sender] = _Stream(acked, acked, now_ms)
        elif acked > stream.acked:
            for _ in range(min(acked - stream.acked, len(stream.in_flight))):
                stream.in_flight_bytes -= stream.in_flight.popleft()
            stream.acked, stream.sent, stream.moved_ms = acked, max(acked, stream.sent), now_ms
        return stream

    def _fill(
        self, stream: _Stream, sender: int, messages: list[Stamped], bytes_max: float
    ) -> bool:
        """Returns whether it added any."""
        stream.active, sent = True, stream.sent
        for message in self.backlog.after(sender, sent):
            if stream.in_flight_bytes >= bytes_max:
                break
            messages.append(message)
            stream.sent += 1
            stream.in_flight.append(size := size_of(message))
            stream.in_flight_bytes += size
        return stream.sent > sent
