"""Keep this node's state following the committed log: apply, flush, and cut the log behind.

Invariants: the overlay is frozen only between entries, and the log is cut only up to what a flush
has made durable. So after a crash the state and the rest of the log always meet. The durable state
may be ahead of the log's entries, but never of the cluster and epoch that the log has recorded.
"""

from math import inf

from kvstore.node.host import Host
from kvstore.node.lock_waiters import LockWaiters
from kvstore.node.take_waiters import TakeWaiters
from kvstore.state.machine import Machine
from kvstore.state.steps import SLICE, Steps
from kvstore.storage.settings import StorageSettings
from kvstore.storage.tables import Snapshot
from kvstore.storage.volume import Flusher, Volume
from kvstore.storage.wal import Wal
from kvstore_cluster import levels
from kvstore_cluster.member import Member
from kvstore_cluster.records import Entry, epoch_id_at
from kvstore_cluster.waiting import Waitlist

_IDLE_SPLITS = 16  # Of the segments that keys are counted by, in one tick: about 5 ms.


class ApplyLoop:
    def __init__(
        self,
        member: Member,
        machine: Machine,
        wal: Wal[Entry],
        volume: Volume,
        storage: StorageSettings,
        host: Host,
    ) -> None:
        self.machine = machine
        self.last_applied = machine.revision, machine.digest  # After the last whole entry.
        self.revision_waiters = Waitlist()
        self.lock_waiters = LockWaiters()
        self.take_waiters = TakeWaiters(lambda: self.machine)
        self.flusher = Flusher(volume, member.context, storage, machine.position.index)
        self._sync_began_ms: float | None = None
        self._member = member
        self._context = member.context
        self._host = host
        self._format_level = levels.FIRST
        self._wal = wal
        self._volume = volume
        self._storage = storage
        self._applying: Steps[None] | None = None
        self._index_at_tick = 0
        self._recovered_index = member.log.tip.index  # An earlier run logged what these did.
        self._archive_needs_after: int | None = None
        self._archive_bytes_max = 0

    def sync(self) -> bool:
        """Start making the log durable. Returns whether some of it became so on the spot."""
        # Mark the directory before it holds anything that an older release would misread.
        if (level := (log := self._member.log).membership.level) > self._format_level:
            self._host.raise_format(level)
            self._format_level = level
        if not (records := log.begin_sync()):
            return False
        self._sync_began_ms = self._context.awake_ms
        if done := self._volume.sync(self._wal.prepare(records)):
            self.on_synced()
        return done

    def on_synced(self) -> None:
        self._sync_began_ms = None
        self._member.log.end_sync()

    def on_tick(self) -> None:
        member, context, machine = self._member, self._context, self.machine
        overdue_ms = context.awake_ms - context.timers.disk_timeout_ms
        last_progress_ms = self._sync_began_ms, self.flusher.progress_ms
        member.set_disk_stalled(any(ms is not None and ms < overdue_ms for ms in last_progress_ms))
        self.revision_waiters.expire(context.now_ms)
        self.lock_waiters.expire(context.now_ms)
        self.take_waiters.expire(context.now_ms)
        if machine.keys.counts:
            is_idle, self._index_at_tick = member.applied == self._index_at_tick, member.applied
            machine.keys.counts.split_large(_IDLE_SPLITS if is_idle else 1)
        if (source := member.state_source) is not None:
            self._volume.fetch_state(source)
        if self.flusher.is_due and self._may_flush and not (self._applying or self.flusher.held):
            self.flusher.flush(machine, machine.position.index)

    def advance(self) -> bool:
        """Apply one slice. Returns whether more could be applied right away."""
        member, machine = self._member, self.machine
        if member.applied >= member.log.commit or self.flusher.held:
            return False
        work = 0
        while self._applying or self._start_entry():
            assert self._applying
            for cost in self._applying:
                work += cost
                if work >= SLICE:
                    self.revision_waiters.reach(machine.revision)
                    return True
            self._applying = None
            self.last_applied = revision, digest = machine.revision, machine.digest
            member.on_applied(machine.position.epoch, digest, machine.position.epoch_starts)
            self.revision_waiters.reach(revision)
            if machine.locks.settled:
                self.lock_waiters.wake(machine.locks.settled)
                machine.locks.settled.clear()
            if machine.audit:
                self._log_audit()
            if machine.jobs.filled:
                self.take_waiters.wake(machine.jobs.filled)
                machine.jobs.filled.clear()
            work += 4
            if work >= SLICE:
                return True
        return False

    def keep_for_archive(self, after_index: int | None, has_spare_room: bool) -> None:
        """Keep the later entries, up to a size limit. With None, the archive needs none."""
        storage = self._storage
        self._archive_needs_after = after_index
        self._archive_bytes_max = (
            storage.log_bytes_max if has_spare_room else storage.log_keep_bytes
        )

    def on_flushed(self, snapshot: Snapshot) -> None:
        """Cut the log behind the flush. What a replica still needs stays, up to a size limit."""
        self.flusher.progress_ms = None
        self.machine.tables.thaw(snapshot)
        wal, flushed, storage = self._wal, self.flusher.index, self._storage
        unwanted = self._cut(min(flushed, self._member.needed_by_peers()), storage.log_keep_bytes)
        self._member.log.forget(max(unwanted, wal.cut(flushed, storage.log_bytes_max)))

    def cut_log(self, keep_bytes: int) -> list[str]:
        """Cut further than a flush does, but keep what any member, up or down, has yet to apply."""
        log, detector, needed = self._member.log, self._member.detector, self.flusher.index
        for node, peer in detector.peers.items():
            applied = peer.heartbeat.applied if peer.heartbeat else log.base.index
            # One that is down and behind the whole log will need a state transfer anyway.
            if applied >= log.base.index or detector.hears(node):
                needed = min(needed, applied)
        if self.flusher.progress_ms is None:
            log.forget(self._cut(needed, keep_bytes))
        return self._wal.take_obsolete()

    def would_advance(self, snapshot: Snapshot) -> bool:
        """Whether a peer's state is of this node's history, further on, and safe to install."""
        state, member = Machine(snapshot).position, self._member
        shared = min(member.log.commit, state.index)
        same_history = member.log.agrees(shared, epoch_id_at(state.epoch_starts, shared))
        return (
            same_history and state.index > member.applied and member.log.has_recorded(state.epoch)
        )

    def install(self, snapshot: Snapshot) -> None:
        """Replace the state with a peer's, which is durable. No flush may be in flight."""
        assert self.flusher.progress_ms is None
        self.machine = machine = Machine(snapshot)
        assert machine.position.index > self._member.applied
        self._applying = None
        self.last_applied = machine.revision, machine.digest
        self.flusher.index = machine.position.index
        self._member.on_installed(machine.position, machine.digest)
        self.revision_waiters.reach(machine.revision)
        self.lock_waiters.wake()
        self.take_waiters.expire(inf)

    def _log_audit(self) -> None:
        if self.machine.position.index > self._recovered_index:
            for line in self.machine.audit:
                self._host.note(line)
        self.machine.audit.clear()

    def _cut(self, index: int, keep_bytes: int) -> int:
        """As `Wal.cut`, but it spares what the archive needs."""
        if (archived := self._archive_needs_after) is None:
            return self._wal.cut(index, keep_bytes)
        unwanted = self._wal.cut(min(index, archived), keep_bytes)
        return max(unwanted, self._wal.cut(index, max(keep_bytes, self._archive_bytes_max)))

    @property
    def _may_flush(self) -> bool:
        return self._member.log.has_recorded(self.machine.position.epoch)

    def _start_entry(self) -> bool:
        member, machine = self._member, self.machine
        if member.applied >= member.log.commit:
            return False
        if not self.flusher.can_apply(machine, member.applied, self._may_flush):
            return False
        self._applying = machine.apply(member.log.entry(member.applied + 1), member.forwarder)
        return True
