"""The primary's side of replication, for one epoch: feed each replica, and decide what commits.

An entry commits when a majority has it on disk *and* it is of this epoch. Counting copies of an
older entry is not enough: a node with a later last entry could still be elected and replace it
(figure 8 of Ongaro and Ousterhout's Raft paper). Older entries commit with the first of ours.

A slow replica is fed from disk through a bounded window, so it holds up nobody.
"""

from collections import deque
from dataclasses import dataclass, field

from cluster.local import Local
from cluster.messages import Ack, Append, Commit, Reject
from cluster.records import Entry


@dataclass(slots=True)
class _Progress:
    sent: int
    disk: int = 0
    acked: int = 0
    told_commit: int = 0
    probing: bool = False  # Where the logs agree is in doubt, so no entries are sent.
    in_flight: deque[tuple[int, int]] = field(default_factory=deque)  # Last index, bytes.
    in_flight_bytes: int = 0


class Replication:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._replicas = {node: _Progress(local.log.tip.index) for node in local.peers}
        self._inherited = local.log.tip.index
        self._counted_durable = 0

    @property
    def established(self) -> bool:
        """Whether an entry of this epoch has committed. Until then the commit index may be old."""
        return self._local.log.commit > self._inherited

    def acked(self, node: int) -> int:
        return self._replicas[node].acked

    def sent(self, node: int) -> int:
        return self._replicas[node].sent

    def on_heartbeat(self, time_ms: int) -> None:
        for node, replica in self._replicas.items():
            self._append(node, replica, [], time_ms)

    def disconnected(self, node: int) -> None:
        self._replicas[node].probing = True

    def on_ack(self, node: int, disk: int, message: Ack) -> None:
        replica = self._progress(node, disk)
        replica.acked = max(replica.acked, message.index)
        while replica.in_flight and replica.in_flight[0][0] <= replica.acked:
            replica.in_flight_bytes -= replica.in_flight.popleft()[1]
        if replica.acked >= replica.sent:
            replica.sent, replica.probing = replica.acked, False
        if replica.acked > self._local.log.commit:
            self._count_copies()

    def on_reject(self, node: int, disk: int, message: Reject, time_ms: int) -> None:
        replica = self._progress(node, disk)
        replica.probing = True
        replica.in_flight.clear()
        replica.in_flight_bytes = 0
        retry_at = max(message.index, replica.acked, self._local.log.base.index)
        if retry_at < replica.sent:
            replica.sent = retry_at
            self._append(node, replica, [], time_ms)

    def advance(self, time_ms: int) -> None:
        local, log = self._local, self._local.log
        if self._counted_durable != log.durable:
            self._counted_durable = log.durable
            self._count_copies()
        for node, replica in self._replicas.items():
            if replica.sent < log.tip.index:
                self._feed(node, replica, time_ms)
            if replica.told_commit < log.commit and not replica.probing:
                replica.told_commit = log.commit
                local.send(node, Commit(log.commit))

    def _progress(self, node: int, disk: int) -> _Progress:
        replica = self._replicas[node]
        if replica.disk != disk:
            replica.disk, replica.acked = disk, 0
        return replica

    def _count_copies(self) -> None:
        log = self._local.log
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

    def _feed(self, node: int, replica: _Progress, time_ms: int) -> None:
        """Send one message at most, so that a replica's catching up is spread over many steps."""
        log, tuning = self._local.log, self._local.tuning
        replica.probing |= replica.sent < log.base.index
        if replica.probing or replica.in_flight_bytes >= tuning.window_bytes_max:
            return
        entries, size = [], 0
        for index in range(replica.sent + 1, min(log.tip.index, replica.sent + 1024) + 1):
            entries.append(entry := log.entry(index))
            size += entry.size
            if size >= tuning.batch_bytes_max:
                break
        self._append(node, replica, entries, time_ms)
        replica.in_flight.append((replica.sent, size))
        replica.in_flight_bytes += size

    def _append(self, node: int, replica: _Progress, entries: list[Entry], time_ms: int) -> None:
        log = self._local.log
        previous = max(replica.sent, log.base.index)
        replica.probing |= previous > replica.sent
        replica.sent = previous + len(entries)
        replica.told_commit = log.commit
        message = Append(
            previous,
            log.epoch_at(previous),
            entries,
            log.commit,
            time_ms,
            log.base.index,
            replica.disk,
            replica.acked,
        )
        self._local.send(node, message)
