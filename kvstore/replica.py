"""Keep this node's state following the committed log: apply, flush, and cut the log behind.

Invariants: the overlay is frozen only between entries, and the log is cut only up to what a flush
has made durable. So after a crash the state and the rest of the log always meet. The durable state
may be ahead of the log's entries, but never of the cluster and epoch that the log has recorded.
"""

from collections.abc import Callable

from cluster.member import Member
from cluster.waiting import Waitlist
from kvstore.lock_waiters import LockWaiters
from kvstore.policy import Policy
from kvstore.state.machine import Machine
from kvstore.state.steps import SLICE, Steps
from kvstore.storage.tables import Changes, Snapshot
from kvstore.storage.wal import Wal


class Replica:
    def __init__(
        self,
        member: Member,
        machine: Machine,
        wal: Wal,
        policy: Policy,
        flush: Callable[[Changes], None],
    ) -> None:
        self.machine = machine
        self.revision_waiters = Waitlist()
        self.lock_waiters = LockWaiters()
        self.flush_began_ms: float | None = None
        self.held = False  # No applies or flushes, while a peer's state is being put in place.
        self._member = member
        self._wal = wal
        self._policy = policy
        self._flush = flush
        self._applying: Steps[None] | None = None
        self._frozen_index = machine.position.index
        self._flush_at_ms = 0.0

    def advance(self) -> bool:
        """Apply one slice. Returns whether more could be applied right away."""
        member, machine = self._member, self.machine
        if self.held:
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
            member.on_applied(machine.position.epoch, machine.digest)
            self.revision_waiters.reach(machine.revision)
            if machine.locks.settled:
                self.lock_waiters.wake(machine.locks.settled)
                machine.locks.settled.clear()
            work += 4
            if work >= SLICE:
                return True
        if member.local.now_ms >= self._flush_at_ms:
            self._start_flush()
        return False

    def on_flush_progress(self) -> None:
        """A long flush that moves is not a stalled disk. Any thread may call this."""
        self.flush_began_ms = self._member.local.awake_ms

    def on_flushed(self, snapshot: Snapshot) -> None:
        self.flush_began_ms = None
        self.machine.tables.thaw(snapshot)
        wal, flushed, policy = self._wal, self._frozen_index, self._policy
        unwanted = wal.cut(min(flushed, self._member.needed_by_peers()), policy.log_keep_bytes)
        self._member.log.forget(max(unwanted, wal.cut(flushed, policy.log_bytes_max)))

    def would_advance(self, snapshot: Snapshot) -> bool:
        state, member = Machine(snapshot).position, self._member
        return state.index > member.applied and member.log.has_recorded(state.epoch)

    def install(self, snapshot: Snapshot) -> None:
        """Replace the state with a peer's, which is durable. No flush may be in flight."""
        assert self.flush_began_ms is None
        self.machine = machine = Machine(snapshot)
        assert machine.position.index > self._member.applied
        self._applying = None
        self._frozen_index = machine.position.index
        self._member.on_installed(machine.position, machine.digest)
        self.revision_waiters.reach(machine.revision)
        self.lock_waiters.wake()

    def _start_entry(self) -> bool:
        member, machine, policy = self._member, self.machine, self._policy
        if member.applied >= member.log.commit:
            return False
        fullness = max(
            machine.tables.fresh_rows / policy.flush_rows, machine.fresh_bytes / policy.flush_bytes
        )
        if fullness >= 1 and not self._start_flush() and fullness >= 2:
            return False
        entry, forwarder = member.log.entry(member.applied + 1), member.forwarder
        self._applying = machine.apply(entry, forwarder.boot, forwarder.answer)
        return True

    def _start_flush(self) -> bool:
        local, state = self._member.local, self.machine.position
        if self.flush_began_ms is not None or not local.log.has_recorded(state.epoch):
            return False
        self._flush_at_ms = local.now_ms + self._policy.flush_ms
        if state.index > self._frozen_index:
            self._frozen_index, self.flush_began_ms = state.index, local.awake_ms
            self._flush(self.machine.freeze())
        return True
