"""Protect the cluster from a rollback: a data directory that was put back from an older copy.

Such a disk has forgotten promises and acknowledgements that other nodes count on. So every
heartbeat carries a `HistorySummary`, and after a start two nodes do a handshake with those. A node
trusts a peer once the peer has replied to its current run, and it has checked two things:

1. The two have committed the same entries. If not, their histories have forked (see `forks`). They
   then ignore each other, and the side without a majority sets its files aside and rejoins.
2. The peer does not remember a later state of this disk (see `watermarks`). If it does, this disk
   was rolled back, and must give up its vote (see `suspension`).

A peer that is not trusted is not in touch, and nothing that it says about the log or the sessions
is read, not even its epoch.
"""

from dataclasses import dataclass

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.forks import Forked
from kvstore_cluster.messages import Heartbeat, HistorySummary
from kvstore_cluster.records import EpochStart, Rollback
from kvstore_cluster.suspension import VoteSuspension
from kvstore_cluster.watermarks import LEVEL, Watermarks

# How long the other side of a fork must have led before this node sets its files aside. A deposed
# primary can claim a majority for one election timeout, so it takes more than that.
_FORK_TIMEOUTS = 2


@dataclass(slots=True)
class _Peer:
    """What is known about the current run of a peer."""

    history: HistorySummary | None = None  # The latest that it sent.
    forked: bool = False
    winning_since_ms: float | None = None  # See `_wins_fork`.


class RollbackGuard:
    def __init__(
        self, context: Context, detector: FailureDetector, epoch_starts: tuple[EpochStart, ...]
    ) -> None:
        self._context = context
        self._detector = detector
        self.watermarks = Watermarks(context)
        self.trusted = context.per_peer("trusted", bool)
        self.awaits_sync = False  # Whether a handshake waits for this start to be on disk.
        self.applied_epoch_starts = epoch_starts  # Unlike the log's, these have their revisions.
        self._peers = context.per_peer("rollback guard", _Peer)
        self._suspension = VoteSuspension(context, detector)
        self._is_suspended = False
        # Whether the entries beyond the commit index count as committed when logs are compared.
        self._keeps_tail = False

    def is_forked(self, node: int) -> bool:
        return self._peers[node].forked

    @property
    def must_not_lead(self) -> bool:
        return self._is_suspended or any(
            self._wins_fork(node, has_primary=True) if peer.forked else self.is_overtaken_by(node)
            for node, peer in self._peers.items()
        )

    def is_overtaken_by(self, node: int) -> bool:
        """Whether that peer has committed other entries in place of the end of this log.

        That end can never commit, however recent its epoch. After a rollback it may even be the
        current primary's, if that was elected without entries that the peer then brought back.
        """
        history = self._peers[node].history if self.trusted.get(node) else None
        return history is not None and self._conflicts_with(history, self._context.log.tip.index)

    def summary_for(self, node: int) -> HistorySummary:
        context, log = self._context, self._context.log
        theirs = self._peers[node].history if node in self._peers else None
        runs, forked_peers = self.watermarks.runs(), self._forked_peers()
        indexes_to_compare = [log.commit]
        remembers_earlier_run, is_forked = False, node in forked_peers
        if theirs:
            indexes_to_compare += theirs.commit, theirs.tip
            remembers_earlier_run = bool(theirs.yours and theirs.yours.run != context.run)
            is_forked |= context.id in theirs.forked_peers
        return HistorySummary(
            run=context.run,
            replies_to=theirs.run if theirs else 0,
            runs=runs if remembers_earlier_run else runs[-1:],
            yours=self.watermarks.of_peers.get(node),
            commit=log.commit,
            tip=log.tip.index,
            epoch_ids={at: log.epoch_id_at(at) for at in indexes_to_compare if at <= log.commit},
            epoch_starts=self.applied_epoch_starts if is_forked else (),
            forked_peers=forked_peers,
            rollback=log.hard_state.rollback,
        )

    def on_heartbeat(self, node: int, disk: int, heartbeat: Heartbeat, has_primary: bool) -> bool:
        """Returns whether the handshake has moved on, so that heartbeats should be sent at once."""
        if (history := heartbeat.history) is None:  # The peer runs release 0.2.0.
            self._peers[node], self.trusted[node] = _Peer(), True
            return False
        peer, log = self._peers[node], self._context.log
        if is_new_run := not peer.history or peer.history.run != history.run:
            peer = self._peers[node] = _Peer()
            self.trusted[node] = False
        peer.history = history
        self.watermarks.record_start()
        # A peer that was rolled back may have acknowledged the entries that it has now replaced.
        if history.rollback is Rollback.WRITTEN_SINCE and self._would_lose_commands_to(history):
            self._keeps_tail = True
        if self._conflicts_with(history, log.tip.index if self._keeps_tail else log.commit):
            self.on_fork(node)
        if peer.forked:
            return False
        if max(self._context.level, heartbeat.membership.level) < LEVEL:
            self.trusted[node] = not self._is_suspended
            return False
        self.watermarks.on_peer_runs(node, disk, history.runs)
        was_trusted = self.trusted[node]
        self._finish_handshake(node, history, has_primary)
        return is_new_run or self.trusted[node] != was_trusted

    def on_synced(self, has_primary: bool) -> bool:
        """Finish the handshakes that wait for this start to be on disk. Returns whether it is."""
        if not self.watermarks.is_start_synced:
            return False
        self.awaits_sync = False
        for node, peer in self._peers.items():
            if peer.history and not peer.forked:
                self._finish_handshake(node, peer.history, has_primary)
        return True

    def on_fork(self, node: int) -> None:
        """That node's log lacks an entry that is committed here, or the other way round."""
        if (peer := self._peers[node]).history and not peer.forked:
            peer.forked, self.trusted[node] = True, False
            self._context.notes.append(
                f"ignoring node {node}: it and this node have committed different entries, so some "
                "data directory was put back from an older copy. The side that has no majority "
                "will set its files aside, once the other has a primary"
            )

    def on_tick(self, has_primary: bool, applied: int) -> None:
        """Raises `Forked` if this node must set its files aside."""
        context = self._context
        self.watermarks.on_tick()
        self._update_suspension(has_primary)
        self._suspension.on_tick(self._is_suspended, has_primary, self._forked_peers())
        for node, peer in self._peers.items():
            if not (peer.forked and self._wins_fork(node, has_primary)):
                peer.winning_since_ms = None
            elif peer.winning_since_ms is None:
                peer.winning_since_ms = context.awake_ms
            elif context.awake_ms - peer.winning_since_ms >= (
                _FORK_TIMEOUTS * context.timers.timeout_ms
            ):
                self._stop_once_applied(node, applied)

    def _finish_handshake(self, node: int, history: HistorySummary, has_primary: bool) -> None:
        context = self._context
        if not self.watermarks.is_start_synced:
            self.awaits_sync = True
            return
        if history.replies_to != context.run:
            return
        if history.yours and self.watermarks.shows_rollback(history.yours):
            self._on_rollback(node, history)
        self._update_suspension(has_primary)
        self.trusted[node] = not (self._is_suspended or self._holds_tail_against(history))

    def _on_rollback(self, node: int, history: HistorySummary) -> None:
        """Give up the vote, or only suspend it if a history begun since then may need it."""
        context, tip = self._context, self._context.log.tip
        assert history.yours
        evidence = f"node {node} remembers a later state of this data directory"
        is_tip_compared = tip.index >= history.commit or tip.index in history.epoch_ids
        may_have_forked = not is_tip_compared or self._conflicts_with(history, tip.index)
        # The copy is older than the watermark, so any entry beyond that was written later.
        if context.has_new_entries or (tip.epoch, tip.index) > history.yours.position:
            context.suspend_vote(Rollback.WRITTEN_SINCE, evidence)
        elif may_have_forked and not self._detector.leads_a_majority(node):
            context.suspend_vote(Rollback.FOUND, evidence)
        elif not context.log.hard_state.rollback:
            context.disown_disk(evidence)

    def _update_suspension(self, has_primary: bool) -> None:
        self._is_suspended = self._suspension.applies(has_primary, self._forked_peers())
        if self._is_suspended:
            self.trusted.update(dict.fromkeys(self.trusted, False))

    def _holds_tail_against(self, history: HistorySummary) -> bool:
        """Whether to wait, after a start, before letting that peer replace the end of this log.

        This node may have crashed before it stored that those entries had committed. That matters
        only if some peer was rolled back, so it waits until each is known not to be.
        """
        if not (self._context.has_just_started and self._would_lose_commands_to(history)):
            return False
        for node, watermark in self.watermarks.of_peers.items():
            theirs = self._peers[node].history if node in self._peers else None
            if not theirs or theirs.run != watermark.run:
                return True
        return False

    def _would_lose_commands_to(self, history: HistorySummary) -> bool:
        """Whether that peer has committed other entries in place of commands in this log's tail."""
        log = self._context.log
        tail = range(log.commit + 1, log.tip.index + 1)
        is_replaced = self._conflicts_with(history, log.tip.index)
        return is_replaced and any(log.entry(index).batches for index in tail)

    def _conflicts_with(self, history: HistorySummary, up_to: int) -> bool:
        """Whether this log, up to an index, has other entries than that peer has committed."""
        log = self._context.log
        return any(
            index <= up_to and not log.agrees(index, epoch_id)
            for index, epoch_id in history.epoch_ids.items()
        )

    def _forked_peers(self) -> list[int]:
        return [node for node, peer in self._peers.items() if peer.forked]

    def _wins_fork(self, node: int, has_primary: bool) -> bool:
        """Whether the cluster goes on with the history of that node, which has forked from ours."""
        heartbeat = self._detector.peers[node].heartbeat
        if not (heartbeat and self._detector.leads_a_majority(node)):
            return False
        ours, theirs = self._context.log.membership, heartbeat.membership
        # Both sides can have a majority if a copy is from before a change of members. The later
        # membership then wins, unless the fork leaves it too few voters to elect a primary.
        if theirs.index > ours.index:
            return True
        voters_on_our_side = ours.disks.keys() - self._forked_peers()
        return not has_primary and (theirs == ours or len(voters_on_our_side) < ours.majority)

    def _stop_once_applied(self, winner: int, applied: int) -> None:
        """Raise `Forked` once both sides have applied enough to say which revisions were lost."""
        log = self._context.log
        heartbeat, history = self._detector.peers[winner].heartbeat, self._peers[winner].history
        assert heartbeat and history
        if applied >= log.commit and heartbeat.applied >= min(log.commit, history.commit):
            has_tail = log.tip.index > log.commit
            raise Forked(winner, self.applied_epoch_starts, history.epoch_starts, has_tail)
