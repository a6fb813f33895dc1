"""The primary's side of replication, for one epoch: feed each replica, and decide what commits.

An entry commits when a majority has it on disk *and* it is of this epoch. Counting copies of an
older entry is not enough: a node with a later last entry could still be elected and replace it
(figure 8 of Ongaro and Ousterhout's Raft paper). Older entries commit with the first of ours.

With three nodes, the primary's copy and any replica's are a majority. So the primary tells replicas
what it has on disk, and each commits without waiting to be told. On a quick disk it syncs before it
sends, so that one message does it all; on a slow one it sends first, so that the syncs overlap.

On quick disks the cost of a write is the waking of processes. So there, a replica that neither the
majority nor any client is waiting for is sent entries at most once in `soon_ms`: a lone write
reaches it at once, and a stream of them in batches.

A slow replica is fed from disk through a bounded window, so it holds up nobody.
"""

from collections import deque
from dataclasses import dataclass, field

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.lanes import LOG, Parcel
from kvstore_cluster.messages import Abridged, Ack, Append, CommandId, CommitIndex, Preload, Reject
from kvstore_cluster.records import CommandBatch, Entry
from kvstore_cluster.total_order.preloads import SentPreloads

COPY_PATIENCE_MS = 60_000  # How long a node may be out of touch, and go on with its state copy.


@dataclass(slots=True)
class _Replica:
    """What the primary knows of one replica. etcd's raft calls it `Progress`."""

    sent: int  # Raft's nextIndex, less one.
    disk: int = 0  # The id of the disk that `acked` is about.
    acked: int = 0  # Raft's matchIndex.
    announced: int = 0  # How far it can commit on what it was last sent.
    awaited: int = 0  # Someone waits for it to get this far.
    due_ms: float = 0  # If nobody does, when it is next sent entries.
    probing: bool = False  # Where the logs agree is in doubt, so no entries are sent.
    in_flight: deque[tuple[int, int]] = field(default_factory=deque)  # Last index, bytes.
    in_flight_bytes: int = 0
    keep_log_until_ms: float = 0  # Set while it copies the state, and catches up from there.
    preloads: SentPreloads = field(default_factory=SentPreloads)


class Replication:
    def __init__(self, context: Context, detector: FailureDetector) -> None:
        self._context = context
        self._detector = detector
        self._replicas = context.per_peer("replicas", lambda: _Replica(context.log.tip.index))
        self._inherited = context.log.tip.index  # The last entry of earlier epochs.
        self._counted_durable = 0
        self._primary_synced = 0  # It rises only while two voters are a majority.
        self._quickest = context.peers[0] if context.peers else context.id

    @property
    def established(self) -> bool:
        """Whether an entry of this epoch has committed. Until then the commit index may be old."""
        return self._context.log.commit > self._inherited

    @property
    def commit_bound(self) -> int:
        """No node can have committed beyond this, not even a replica that commits by itself."""
        return max(self._context.log.commit, self._primary_synced)

    def acked(self, node: int) -> int:
        return self._replicas[node].acked if node in self._replicas else 0

    def has(self, node: int, disk: int, index: int) -> bool:
        return self._replicas[node].disk == disk and self._replicas[node].acked >= index

    def needed_index(self) -> int:
        """The log must be kept from here on: for those in touch, and for state copies to go on."""
        context, needed = self._context, self._context.log.tip.index
        in_touch = self._detector.in_touch()
        for node, replica in self._replicas.items():
            is_copying = context.awake_ms < replica.keep_log_until_ms
            if node in in_touch:
                needed = min(needed, replica.sent)
                if is_copying and replica.sent < context.log.commit:
                    replica.keep_log_until_ms = context.awake_ms + COPY_PATIENCE_MS
            elif is_copying:
                needed = min(needed, replica.acked)
        return needed

    def preload(self, batch: CommandBatch) -> dict[int, Parcel]:
        """Send it to the replicas that keep up. Returns the parcels for voters."""
        context, parcels = self._context, {}
        for node, replica in self._replicas.items():
            if replica.probing or replica.preloads.is_full or not self._detector.hears(node):
                continue
            if parcel := context.lanes.send(node, Preload(batch), batch.size):
                replica.preloads.add(batch, parcel, context.awake_ms)
                if context.votes(node, replica.disk):
                    parcels[node] = parcel
        return parcels

    def is_preloaded(self, parcels: dict[int, Parcel]) -> bool:
        """Whether these have left for a majority, or for all who can still be expected to read."""
        queued = [node for node, parcel in parcels.items() if parcel.is_queued]
        has_majority = 1 + len(parcels) - len(queued) >= self._context.log.membership.majority
        return has_majority or not any(map(self._detector.hears, queued))

    def hurry(self, node: int, index: int) -> None:
        """Send a node the entries up to `index` without delay: a client there waits for them."""
        if replica := self._replicas.get(node):
            replica.awaited = index
        elif index > self._context.log.commit:  # It waits here, for anyone's acknowledgement.
            for replica in self._replicas.values():
                replica.awaited = index

    def on_sequenced(self, entry: Entry) -> None:
        """Hurry the entry to the nodes whose clients wait for it, and to at least one voter."""
        origins = {batch.origin for batch in entry.batches} - {self._context.id}
        if self._context.log.membership.disks.keys().isdisjoint(origins):
            origins.add(self._quickest)
        for node in origins:
            self.hurry(node, entry.index)

    def on_tick(self, time_ms: int) -> None:
        for node, replica in self._replicas.items():
            replica.preloads.commands.trim(self._context.awake_ms)
            if not self._context.lanes.is_in_use(node, LOG):
                self._send_append(node, replica, [], time_ms)

    def greet(self, node: int, time_ms: int) -> None:
        self._send_append(node, self._replicas[node], [], time_ms)

    def on_applied(self, node: int, index: int) -> None:
        """Skip the entries that a state copy has covered. The next `Append` checks the match."""
        replica, context = self._replicas[node], self._context
        if context.awake_ms < replica.keep_log_until_ms:
            replica.sent = max(replica.sent, min(index, context.log.commit))

    def disconnected(self, node: int) -> None:
        self._replicas[node].probing = True
        self._replicas[node].preloads = SentPreloads()

    def on_ack(self, node: int, disk: int, message: Ack) -> None:
        replica = self._replica_with(node, disk)
        replica.acked = max(replica.acked, message.index)
        while replica.in_flight and replica.in_flight[0][0] <= replica.acked:
            replica.in_flight_bytes -= replica.in_flight.popleft()[1]
        if replica.acked >= replica.sent:
            replica.sent, replica.probing = replica.acked, False
        if replica.acked > self._context.log.commit:
            self._count_copies()
            if self._context.log.commit == replica.acked:
                self._quickest = node

    def on_reject(self, node: int, disk: int, message: Reject, time_ms: int) -> None:
        replica = self._replica_with(node, disk)
        replica.probing = True
        replica.in_flight.clear()
        replica.in_flight_bytes = 0
        if message.index < self._context.log.base.index:
            replica.keep_log_until_ms = self._context.awake_ms + COPY_PATIENCE_MS
        retry_at = max(message.index, replica.acked, self._context.log.base.index)
        if retry_at < replica.sent:
            replica.sent = retry_at
            self._send_append(node, replica, [], time_ms)

    def count_own_copy(self) -> None:
        log = self._context.log
        if self._counted_durable != log.durable:
            self._counted_durable = log.durable
            if log.membership.majority == 2:
                self._primary_synced = log.durable
            self._count_copies()

    def advance(self, time_ms: int) -> None:
        context, log = self._context, self._context.log
        sends_lazily = context.quick_disk and log.membership.majority == 2
        sendable = log.durable if sends_lazily else log.tip.index
        for node, replica in self._replicas.items():
            if replica.sent < sendable:
                if (
                    not sends_lazily
                    or replica.sent < replica.awaited
                    or context.now_ms >= replica.due_ms
                ):
                    self._send_entries(node, replica, time_ms)
                else:
                    context.wake_soon = True
            if replica.announced < replica.sent and not replica.probing:
                self._announce(node, replica)

    def _announce(self, node: int, replica: _Replica) -> None:
        """Tell a replica if it can commit more of the entries that it has been sent."""
        if (index := self._committable_at(node, replica)) > replica.announced:
            replica.announced = index
            self._context.send(node, CommitIndex(self._context.log.commit, self._primary_synced))

    def _committable_at(self, node: int, replica: _Replica) -> int:
        context = self._context
        votes = context.log.membership.disks.get(node) == replica.disk
        return min(replica.sent, self.commit_bound if votes else context.log.commit)

    def _replica_with(self, node: int, disk: int) -> _Replica:
        """What an earlier disk of that node acknowledged no longer counts."""
        replica = self._replicas[node]
        if replica.disk != disk:
            replica.disk, replica.acked = disk, 0
        return replica

    def _count_copies(self) -> None:
        """Commit the last entry that a majority has on disk, if it is of this epoch."""
        log = self._context.log
        disks = log.membership.disks
        copies = [r.acked for node, r in self._replicas.items() if disks.get(node) == r.disk]
        copies.append(log.durable)
        majority = log.membership.majority
        if len(copies) >= majority:
            index = sorted(copies)[-majority]
            if index > log.commit and self._is_of_this_epoch(index):
                log.commit = index

    def _is_of_this_epoch(self, index: int) -> bool:
        return index > self._inherited

    def _send_entries(self, node: int, replica: _Replica, time_ms: int) -> None:
        """Send one message at most, so that a long backlog is spread over many steps."""
        log, timers = self._context.log, self._context.timers
        replica.probing |= replica.sent < log.base.index
        if replica.probing or replica.in_flight_bytes >= timers.window_bytes_max:
            return
        entries, size, wire_size = [], 0, 0
        omitted: list[CommandId] = []
        for index in range(replica.sent + 1, min(log.tip.index, replica.sent + 1024) + 1):
            entry = log.entry(index)
            if (abridged := replica.preloads.abridge(entry, omitted)) is None:
                break
            entries.append(abridged[0])
            wire_size += abridged[1]
            # What was preloaded takes the replica's memory too. But if it could fill the window,
            # the next small entry would wait a round trip.
            size += min(entry.size, abridged[1] + timers.batch_bytes_max)
            if size >= timers.batch_bytes_max:
                break
        if not entries:
            return
        self._send_append(node, replica, entries, time_ms, wire_size, omitted)
        replica.due_ms = self._context.now_ms + timers.soon_ms
        replica.in_flight.append((replica.sent, size))
        replica.in_flight_bytes += size

    def _concerns_only(self, node: int, entry: Entry) -> bool:
        """Whether that node can commit the entry by itself, and holds up nobody by telling late."""
        alone = len(entry.batches) == 1 and entry.batches[0].origin == node
        return alone and entry.index == self._primary_synced == self._context.log.commit + 1

    def _send_append(
        self,
        node: int,
        replica: _Replica,
        entries: list[Entry],
        time_ms: int,
        size: int = 0,
        omitted: list[CommandId] | None = None,
    ) -> None:
        log = self._context.log
        previous = max(replica.sent, log.base.index)
        replica.probing |= previous > replica.sent  # The entries that it needs have been cut.
        replica.sent = previous + len(entries)
        replica.announced = self._committable_at(node, replica)
        message = Append(
            previous_index=previous,
            previous_epoch=log.epoch_at(previous),
            entries=entries,
            commit=log.commit,
            primary_synced=self._primary_synced,
            time_ms=time_ms,
            base=log.base.index,
            acked_disk=replica.disk,
            acked=replica.acked,
            ack_may_wait=len(entries) == 1 and self._concerns_only(node, entries[0]),
            previous_epoch_id=log.epoch_id_at(previous),
        )
        self._context.lanes.send(
            node, Abridged(message, omitted) if omitted else message, size, LOG
        )
