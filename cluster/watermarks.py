"""Remember how far each voter's disk has got, so that one that has gone back is found out.

A disk that is put back from an older copy has forgotten promises and acknowledgements that the
others count on, and nothing on it says so. So each node announces a mark of its progress once that
is synced, and its peers store the last one that they heard. A disk keeps the mark at which each of
its recent runs ended. If none of those reaches a mark that a peer has stored, it has gone back.

Runs have random ids, because a copy that is started counts its starts as the original did. A crash
cannot look like going back, because a mark counts only what a crash leaves in place.

A new run or epoch is stored at once. The index moves all the time, so it is stored with other
records, or when the log falls quiet. This node's commit index is stored with it, for `forks`.
"""

from msgspec.structs import replace

from kvstore_cluster.context import Context
from kvstore_cluster.records import Watermark

LEVEL = 2  # The feature level from which marks and epoch_starts are stored.
_RUNS_MAX = 32  # A mark from before the runs that a disk keeps cannot be checked.


def reaches(runs: list[Watermark], mark: Watermark) -> bool:
    """Whether the disk that had these runs can be the one that once announced `mark`."""
    if runs and runs[-1].starts - mark.starts >= _RUNS_MAX:
        return True
    return any(run.run == mark.run and run.place >= mark.place for run in runs)


class Watermarks:
    def __init__(self, context: Context) -> None:
        self._context = context
        hard_state, tip = context.log.hard_state, context.log.tip
        self.of_peers = dict(hard_state.peers)
        self.store_is_due = False  # With the next records that are written anyway.
        self._place = hard_state.epoch, tip.index if tip.epoch == hard_state.epoch else 0
        self._ended = list(hard_state.runs)
        if self._ended:
            self._ended[-1] = replace(self._ended[-1], place=self._place)
        self._first_epoch = hard_state.epoch
        self._start: Watermark | None = None
        self._start_writes = 0
        self._stored_ms = 0.0
        self._stored_epoch_id = context.log.epoch_id_at(context.log.commit)
        self._writes_at_heartbeat = 0

    @property
    def is_announced(self) -> bool:
        """Whether `runs` counts this run, as far as it has to."""
        return self._start_writes <= self._context.log.writes_synced

    def count_start(self) -> None:
        """Call it on meeting a peer, so that starts that nobody saw push no others out."""
        context = self._context
        if self._start or not (self._ended or context.level >= LEVEL):
            return
        starts = self._ended[-1].starts + 1 if self._ended else 1
        self._start = Watermark(context.log.hard_state.disk, starts, context.run, self._place)
        context.update_hard_state(runs=(*self._ended, self._start)[-_RUNS_MAX:])
        self._start_writes = context.log.writes

    def runs(self) -> list[Watermark]:
        """How far this disk got in each of its recent runs, oldest first. It is all synced."""
        if not (self._start and self.is_announced):
            return self._ended
        log = self._context.log
        epoch = log.synced_hard_state.epoch
        # Within an epoch, only an entry of that epoch is sure never to be replaced.
        is_safe = log.durable >= log.base.index and log.epoch_at(log.durable) == epoch
        self._place = max(self._place, (epoch, log.durable if is_safe else 0))
        return [
            *self._ended,
            Watermark(
                log.synced_hard_state.disk, self._start.starts, self._context.run, self._place
            ),
        ]

    def has_gone_back_from(self, mark: Watermark) -> bool:
        return mark.disk == self._context.log.hard_state.disk and not reaches(self.runs(), mark)

    def on_runs(self, node: int, disk: int, runs: list[Watermark]) -> None:
        """Move a peer's mark on, unless it is evidence against that peer."""
        if not (runs and runs[-1].disk == disk and self._context.votes(node, disk)):
            return
        old, new = self.of_peers.get(node), runs[-1]
        if old and old.disk == disk and not reaches(runs, old):
            return
        self.of_peers[node] = new
        if not old or (old.disk, old.run, old.place[0]) != (new.disk, new.run, new.place[0]):
            self.store()

    def on_tick(self) -> None:
        context, log = self._context, self._context.log
        is_quiet = log.idle and log.writes == self._writes_at_heartbeat
        self._writes_at_heartbeat = log.writes
        if not context.peers:
            return
        if log.hard_state.epoch > self._first_epoch:  # A sole voter gets on without meeting anyone.
            self.count_start()
        if is_quiet or log.epoch_id_at(log.commit) != self._stored_epoch_id:
            self.store()
        else:
            self.store_is_due = context.awake_ms - self._stored_ms >= context.timers.timeout_ms

    def store(self) -> None:
        """Write what has changed. It reaches the disk with the next sync."""
        context, log = self._context, self._context.log
        self.store_is_due, self._stored_ms = False, context.awake_ms
        self._stored_epoch_id = log.epoch_id_at(log.commit)
        members = log.membership.addresses
        self.of_peers = {node: mark for node, mark in self.of_peers.items() if node in members}
        changed = (self.of_peers, log.commit) != (log.hard_state.peers, log.hard_state.commit)
        if changed and context.peers and context.level >= LEVEL:
            context.update_hard_state(peers=dict(self.of_peers), commit=log.commit)
