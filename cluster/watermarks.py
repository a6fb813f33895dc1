"""Remember how far each voter's disk has got, so that a rollback of it can be detected.

Nothing on a disk says that it is an old copy. So each node announces a `Watermark` of what it has
synced, and its peers store the last one that they heard. A disk keeps the watermark at which each
of its recent runs ended; a run lasts from a start of the node to its stop. If none of those reaches
the watermark that a peer has stored, the disk was rolled back.

Runs have random ids, because a copy counts its starts just as the original did. A crash cannot look
like a rollback, because a watermark covers only what a crash leaves in place.

A peer's new run or epoch is synced to the log at once. Its index changes all the time, and so does
this node's commit index, which `forks` needs after a restart. No write may wait for a sync of those
two, so they go into the log only along with other records. In between they are saved as
`RecentProgress`, in a file of its own.
"""

from msgspec.structs import replace

from kvstore_cluster.context import Context
from kvstore_cluster.records import RecentProgress, Watermark

LEVEL = 2  # The feature level from which watermarks and epoch ids are stored.
_RUNS_MAX = 32  # How many runs a disk keeps. A watermark from before those cannot be checked.


def reaches(runs: list[Watermark], watermark: Watermark) -> bool:
    """Whether the disk that had these runs can be the one that once announced `watermark`."""
    if runs and runs[-1].starts - watermark.starts >= _RUNS_MAX:
        return True
    return any(run.run == watermark.run and run.position >= watermark.position for run in runs)


class Watermarks:
    def __init__(self, context: Context) -> None:
        self._context = context
        hard_state, tip = context.log.hard_state, context.log.tip
        self.of_peers = dict(hard_state.peers)
        self.store_is_due = False  # Asks for `store` when the log next has records to sync.
        self.save_is_due = False  # Asks the driver to save `take_recent()`.
        self.sync_is_due = False  # Asks it to sync what it has saved, now that the log is quiet.
        self._position = hard_state.epoch, tip.index if tip.epoch == hard_state.epoch else 0
        self._past_runs = list(hard_state.runs)
        if self._past_runs:  # The last run was stored as it began. It ended where the log does.
            self._past_runs[-1] = replace(self._past_runs[-1], position=self._position)
        self._epoch_at_start = hard_state.epoch
        self._this_run: Watermark | None = None  # As it began, once `record_start` has stored it.
        self._log_writes_at_start = 0
        self._log_writes_at_tick = 0
        self._stored_ms = 0.0
        self._stored_epoch_id = context.log.epoch_id_at(context.log.commit)
        self._saved_commit = context.log.commit
        self._has_unsynced_save = False

    @property
    def is_start_synced(self) -> bool:
        """Whether what `record_start` wrote, if anything, is on disk."""
        return self._log_writes_at_start <= self._context.log.writes_synced

    def record_start(self) -> None:
        """Store this run. Call it on meeting a peer, so that unseen starts push out no others."""
        context, past_runs = self._context, self._past_runs
        if self._this_run or not (past_runs or context.level >= LEVEL):
            return
        starts = past_runs[-1].starts + 1 if past_runs else 1
        self._this_run = Watermark(context.log.hard_state.disk, starts, context.run, self._position)
        context.update_hard_state(runs=(*past_runs, self._this_run)[-_RUNS_MAX:])
        self._log_writes_at_start = context.log.writes

    def runs(self) -> list[Watermark]:
        """How far this disk got in each of its recent runs, oldest first. It is all synced."""
        if not (self._this_run and self.is_start_synced):
            return self._past_runs
        log = self._context.log
        disk, epoch = log.synced_hard_state.disk, log.synced_hard_state.epoch
        # An entry of an earlier epoch can still be replaced in this one, so it does not count.
        is_of_this_epoch = log.durable >= log.base.index and log.epoch_at(log.durable) == epoch
        self._position = max(self._position, (epoch, log.durable if is_of_this_epoch else 0))
        this_run = Watermark(disk, self._this_run.starts, self._context.run, self._position)
        return [*self._past_runs, this_run]

    def shows_rollback(self, remembered: Watermark) -> bool:
        """Whether a watermark that a peer has stored is beyond anything that this disk holds."""
        is_of_this_disk = remembered.disk == self._context.log.hard_state.disk
        return is_of_this_disk and not reaches(self.runs(), remembered)

    def on_peer_runs(self, node: int, disk: int, runs: list[Watermark]) -> None:
        """Raise a voter's watermark, unless the old one is the evidence of its rollback."""
        if not (runs and runs[-1].disk == disk and self._context.votes(node, disk)):
            return
        old, new = self.of_peers.get(node), runs[-1]
        if old == new or (old and old.disk == disk and not reaches(runs, old)):
            return
        self.of_peers[node] = new
        self.save_is_due = True
        if not (old and _differ_only_in_index(old, new)):
            self.store()

    def on_tick(self) -> None:
        context, log = self._context, self._context.log
        is_quiet = log.idle and log.writes == self._log_writes_at_tick
        self._log_writes_at_tick = log.writes
        if not context.peers:
            return
        if log.hard_state.epoch > self._epoch_at_start:  # A sole voter needs to meet no peer.
            self.record_start()
        if log.epoch_id_at(log.commit) != self._stored_epoch_id:
            self.store()
        # A save waits for the log to be idle. If it has waited until now, use the log instead.
        is_overdue = context.awake_ms - self._stored_ms >= context.timers.timeout_ms
        self.store_is_due = self.save_is_due or is_overdue
        if context.level >= LEVEL and min(log.commit, log.durable) != self._saved_commit:
            self.save_is_due = True
        if is_quiet and self._has_unsynced_save:
            self.save_is_due = self.sync_is_due = True

    def store(self) -> None:
        """Write what has changed to the log. It reaches the disk with the next sync."""
        context, log = self._context, self._context.log
        self.store_is_due, self._stored_ms = False, context.awake_ms
        self._stored_epoch_id = log.epoch_id_at(log.commit)
        members = log.membership.addresses
        self.of_peers = {node: mark for node, mark in self.of_peers.items() if node in members}
        changed = (self.of_peers, log.commit) != (log.hard_state.peers, log.hard_state.commit)
        if changed and context.peers and context.level >= LEVEL:
            context.update_hard_state(peers=dict(self.of_peers), commit=log.commit)

    def take_recent(self) -> RecentProgress:
        log = self._context.log
        self._has_unsynced_save = not self.sync_is_due
        self.save_is_due = self.sync_is_due = False
        self._saved_commit = commit = min(log.commit, log.durable)
        disk, peers = log.hard_state.disk, dict(self.of_peers)
        return RecentProgress(disk, peers, commit, log.epoch_id_at(commit))

    def restore_recent(self, saved: RecentProgress) -> None:
        """At start-up, take whatever in the saved progress is newer than the log's."""
        log = self._context.log
        if saved.disk != log.hard_state.disk:
            return
        for node, new in saved.peers.items():
            if (old := self.of_peers.get(node)) and _differ_only_in_index(old, new):
                self.of_peers[node] = new if new.position > old.position else old
        is_in_log = log.commit < saved.commit <= log.tip.index
        if is_in_log and saved.epoch_id and log.epoch_id_at(saved.commit) == saved.epoch_id:
            log.commit = saved.commit


def _differ_only_in_index(old: Watermark, new: Watermark) -> bool:
    return (old.disk, old.run, old.position[0]) == (new.disk, new.run, new.position[0])
