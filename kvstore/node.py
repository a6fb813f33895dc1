"""One node: the protocols, the log and the state, wired together.

It is synchronous, and reaches the world only through its `Host` and its files. The server and the
simulator drive it alike: report what happened, then call `advance`.
"""

from random import Random
from typing import Protocol

from cluster.member import Member
from cluster.messages import Envelope
from cluster.tuning import Tuning
from kvstore.chores import Chores
from kvstore.policy import Policy
from kvstore.recovery import recover_log
from kvstore.replica import Replica
from kvstore.service import Service
from kvstore.state.machine import Machine
from kvstore.storage.files import Files
from kvstore.storage.tables import Changes, Snapshot
from kvstore.storage.wal import Wal, Write
from kvstore.transactions.coordinator import Coordinator


class Host(Protocol):
    def send(self, messages: list[tuple[int, Envelope]]) -> None:
        """Send each to its node, or drop it."""

    def sync(self, write: Write) -> bool:
        """Run a write. Return True if it is done, or else call `Node.on_synced` when it is."""

    def flush(self, changes: Changes) -> None:
        """Commit changes to the snapshot, atomically and durably; then `Replica.on_flushed`."""

    def fetch_state(self, node: int) -> None:
        """Unless already at it, fetch that node's snapshot, and `Replica.install` it."""

    def note(self, line: str) -> None:
        """Tell the operator."""


class Node:
    def __init__(
        self,
        node_id: int,
        peers: list[int],
        files: Files,
        snapshot: Snapshot,
        host: Host,
        random: Random,
        tuning: Tuning,
        policy: Policy,
    ) -> None:
        self._host = host
        self._wal = Wal(files, policy.segment_bytes)
        machine = Machine(snapshot)
        log = recover_log(self._wal, machine.position, node_id, peers, random, tuning)
        if log.tip.index:
            host.note(
                f"recovered revision {machine.revision} from the state, and "
                f"{log.tip.index - machine.position.index} later entries from the log"
            )
        self.member = Member(log, machine.position, machine.digest, peers, tuning, random)
        self.replica = Replica(self.member, machine, self._wal, policy, host.flush)
        self.service = Service(self.member, self.replica)
        self._chores = Chores(self.member, policy)
        self._coordinator: Coordinator | None = None
        self._sync_began_ms: float | None = None
        self._next_tick_ms = 0.0

    def on_synced(self) -> None:
        self._sync_began_ms = None
        self.member.log.end_sync()

    def advance(self, now_ms: float, wall_ms: float) -> bool:
        """Do what there is to do. Call it each tick, and again soon if it returns True."""
        member = self.member
        if now_ms >= self._next_tick_ms:
            self._tick(now_ms)
        self._run_protocols(now_ms, wall_ms)
        more = self.replica.advance()
        self._chores.advance(self.replica.machine)
        if self.service.hub.watchers:
            more |= self.service.hub.advance(now_ms, member.bully.primary is not None)
        return self._coordinate() or more or member.can_forward

    def _coordinate(self) -> bool:
        """Interactive transactions cost nothing until the first, and end with their primary."""
        leading = self.member.leading
        if self._coordinator and self._coordinator.primary is not leading:
            self._coordinator = None
        if leading and leading.calls and not self._coordinator:
            self._coordinator = Coordinator(self.member, leading, self.replica)
        if vanished := self.replica.machine.vanished:
            if self._coordinator:
                self._coordinator.on_vanished(vanished)
            vanished.clear()
        return self._coordinator is not None and self._coordinator.advance()

    def _run_protocols(self, now_ms: float, wall_ms: float) -> None:
        member, local, host = self.member, self.member.local, self._host
        while True:
            member.advance(now_ms, wall_ms)
            if local.outbox:  # Before our own sync, so that the replicas' overlap it.
                outbox, local.outbox = local.outbox, []
                host.send(outbox)
            while local.notes:
                host.note(local.notes.pop(0))
            if not (records := member.log.begin_sync()):
                return
            self._sync_began_ms = local.awake_ms
            if not host.sync(self._wal.prepare(records)):
                return
            self.on_synced()

    def _tick(self, now_ms: float) -> None:
        member, local = self.member, self.member.local
        self._next_tick_ms = now_ms + local.tuning.tick_ms * 1.5
        overdue_ms = local.awake_ms - local.tuning.disk_timeout_ms
        began = self._sync_began_ms, self.replica.flush_began_ms
        member.stalled = any(ms is not None and ms < overdue_ms for ms in began)
        self.replica.revision_waiters.expire(now_ms)
        self.replica.lock_waiters.expire(now_ms)
        self.service.check_room()
        if (source := member.state_source) is not None:
            self._host.fetch_state(source)
