"""A consistent cut across all nodes, by Chandy and Lamport's markers (1985).

The initiator records its state and sends a marker on every channel. On its first marker a node does
the same, and then records what comes on each other channel until that channel's marker does. So
each causal message that was sent before the cut is in its receiver's state or in a recorded
channel. Nothing pauses.

The paper assumes channels that lose and reorder nothing. Ours number their messages, and a cut that
meets a gap fails; the caller then starts another. A node also relays what the initiator lacks just
ahead of its marker, so that the initiator's record alone covers everyone's. A member that is left
out gets no marker, and may relay a message from after the cut into it; that cut fails too.

A backup from such a cut holds every write that was acknowledged before it began, but for a session
write that only a member that is down has. The backup's manifest names such members.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from kvstore_cluster.causal.multicast import CausalMulticast
from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.lanes import SESSIONS
from kvstore_cluster.messages import Gossip, Marker, NodeRecord, Report, Stamped
from kvstore_cluster.waiting import Failure, Waiter

_TIMEOUTS, _TIMEOUTS_MAX = 5, 150  # A cut gets longer while markers may wait behind bulk data.


@dataclass(slots=True)
class Cut:
    records: dict[int, NodeRecord] = field(default_factory=dict)
    in_flight: list[Stamped] = field(default_factory=list)  # To the initiator.


@dataclass(slots=True)
class _Recording:
    marker: Marker
    record: NodeRecord
    open: set[int]  # The channels whose marker has not come.
    began_ms: float
    deadline_ms: float
    cut: Cut = field(default_factory=Cut)
    waiter: Waiter | None = None
    closed: bool = False
    noted: set[tuple[int, int]] = field(default_factory=set)  # Held back, or in a channel.


class Snapshots:
    def __init__(
        self,
        context: Context,
        detector: FailureDetector,
        causal: CausalMulticast,
        applied: Callable[[], tuple[int, int]],
    ) -> None:
        self._context = context
        self._detector = detector
        self._causal = causal
        self._applied = applied  # The index and digest of the ordered state.
        self._recordings: dict[int, _Recording] = {}  # By the id of the cut.
        self._last_gossip = context.per_peer("last gossip", int)  # Its number, to detect gaps.

    def start(self, waiter: Waiter) -> None:
        """Record this node now. The waiter is told a `Cut`, or a `Failure`."""
        context = self._context
        nodes = [context.id, *self._detector.in_touch()]
        marker = Marker(context.new_id(), context.id, nodes, dict(self._causal.hold_back.vector), 0)
        recording = self._record(marker)
        recording.waiter = waiter
        self._finish_if_complete(recording)

    def on_gossip(self, node: int, gossip: Gossip) -> None:
        in_order = gossip.number == self._last_gossip[node] + 1
        self._last_gossip[node] = gossip.number
        for recording in self._recordings.values():
            if node in recording.open:
                self._record_channel(recording, node, gossip.messages)
                if not in_order:
                    self._close(recording, whole=False)

    def on_marker(self, node: int, marker: Marker) -> None:
        recording = self._recordings.get(marker.cut)
        if recording is None and marker.initiator != self._context.id:
            recording = self._record(marker, heard_from=node)
        if recording and node in recording.open:
            recording.open.remove(node)
            in_order = marker.last_gossip == self._last_gossip[node]
            self._last_gossip[node] = marker.last_gossip
            if not in_order:
                self._close(recording, whole=False)
            self._finish_if_complete(recording)

    def on_report(self, node: int, report: Report) -> None:
        if (recording := self._recordings.get(report.cut)) and recording.waiter:
            if report.record is None:
                self._close(recording, whole=False)
            else:
                recording.cut.records[node] = report.record
                self._finish_if_complete(recording)

    def disconnected(self, node: int) -> None:
        for recording in self._recordings.values():
            if node in recording.open:
                self._close(recording, whole=False)

    def on_tick(self) -> None:
        now_ms, timeout_ms = self._context.awake_ms, self._context.timers.timeout_ms
        for cut, recording in list(self._recordings.items()):
            if self._is_held_up(recording):
                latest_ms = recording.began_ms + _TIMEOUTS_MAX * timeout_ms
                recording.deadline_ms = min(now_ms + _TIMEOUTS * timeout_ms, latest_ms)
            if now_ms >= recording.deadline_ms:
                self._close(recording, whole=False)
                del self._recordings[cut]

    def _is_held_up(self, recording: _Recording) -> bool:
        others = set(recording.marker.nodes) - {self._context.id}
        all_are_up = all(map(self._detector.hears, others))
        return all_are_up and self._causal.suppliers.is_any_link_backed_up()

    def _record(self, marker: Marker, heard_from: int | None = None) -> _Recording:
        context, causal = self._context, self._causal
        others = [node for node in marker.nodes if node in context.peers]
        record = NodeRecord(*self._applied(), causal.vector, causal.hold_back.received(), {})
        channels = {node for node in others if node == heard_from or self._detector.hears(node)}
        deadline_ms = context.awake_ms + _TIMEOUTS * context.timers.timeout_ms
        recording = _Recording(marker, record, channels, context.awake_ms, deadline_ms)
        self._recordings[marker.cut] = recording
        recording.noted.update(record.received[1])
        for node in others:
            if node == marker.initiator:
                causal.relay_all(node, marker.vector)
            own_marker = replace(marker, last_gossip=causal.last_gossip(node))
            context.lanes.send(node, own_marker, 0, SESSIONS)
        return recording

    def _record_channel(self, recording: _Recording, node: int, messages: list[Stamped]) -> None:
        """A repeat of a message that the record already has is not in flight."""
        record = recording.record
        for message in messages:
            name = sender, count = message.sender, message.count
            if count > record.received[0].get(sender, 0) and name not in recording.noted:
                recording.noted.add(name)
                record.channels.setdefault(node, []).append(name)
                if recording.waiter:
                    recording.cut.in_flight.append(message)

    def _finish_if_complete(self, recording: _Recording) -> None:
        awaited = len(recording.marker.nodes) - 1 if recording.waiter else 0
        if not recording.open and len(recording.cut.records) >= awaited:
            self._close(recording, whole=not (recording.waiter and self._runs_ahead(recording)))

    def _runs_ahead(self, recording: _Recording) -> bool:
        """Whether some record has a message that its sender made after its own."""
        context = self._context
        records = recording.cut.records | {context.id: recording.record}
        slots = {node: peer.disk for node, peer in self._detector.peers.items() if node in records}
        slots[context.id] = context.log.hard_state.disk
        sent = {slot: records[node].received[0].get(slot, 0) for node, slot in slots.items()}
        return any(
            count > sent.get(sender, count)
            for record in records.values()
            for names in (record.received[0].items(), record.received[1], *record.channels.values())
            for sender, count in names
        )

    def _close(self, recording: _Recording, whole: bool) -> None:
        """It is remembered until its deadline, so that a late marker does not start it again."""
        if recording.closed:
            return
        marker, cut, waiter = recording.marker, recording.cut, recording.waiter
        recording.closed, recording.open, recording.cut, recording.waiter = True, set(), Cut(), None
        if waiter:
            cut.records[self._context.id] = recording.record
            waiter.set_result(cut if whole else Failure.UNAVAILABLE)
        else:
            self._context.send(
                marker.initiator, Report(marker.cut, recording.record if whole else None)
            )
