"""Take no part with a peer until each has checked the other's history of the past.

Every pulse carries a summary. A peer is trusted once it has answered this run's own summary, and
the answer shows that the two have committed the same history (`forks`) and that this disk has not
gone back from what the peer remembers (`watermarks`). Until then the peer is not in touch, and
nothing that it says of its data is read: not even its epoch. A disk that has gone back takes a new
id first, so it has no vote until it has caught up and a majority has admitted it.

A node on another history is never trusted, and what it remembers is ignored. By then the disk that
went back is part of the only majority that the cluster has.
"""

from dataclasses import dataclass

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.forks import Forked
from kvstore_cluster.messages import Heartbeat, HistorySummary
from kvstore_cluster.records import EpochStart
from kvstore_cluster.watermarks import LEVEL, Watermarks

# A deposed primary claims a majority for one timeout at most, so no node gives way to one.
_GIVE_WAY_TIMEOUTS = 2


@dataclass(slots=True)
class _Peer:
    """What is known of one run of a peer."""

    history: HistorySummary | None = None  # The latest.
    forked: bool = False
    prevails_since_ms: float | None = None


class RollbackGuard:
    def __init__(
        self, context: Context, detector: FailureDetector, epoch_starts: tuple[EpochStart, ...]
    ) -> None:
        self._context = context
        self._detector = detector
        self.watermarks = Watermarks(context)
        self.trusted = context.per_peer("trusted", bool)
        self.awaits_sync = False
        self.applied_epoch_starts = epoch_starts  # Unlike the log's, these have their revisions.
        self._peers = context.per_peer("rollback_guard", _Peer)

    def is_forked(self, node: int) -> bool:
        return self._peers[node].forked

    @property
    def must_not_lead(self) -> bool:
        return any(
            self._prevails(node, has_primary=True) if peer.forked else self.is_overtaken_by(node)
            for node, peer in self._peers.items()
        )

    def is_overtaken_by(self, node: int) -> bool:
        """Whether that peer has committed other entries in place of the end of this log.

        That end can never commit, however recent its epoch. After a disk has gone back it may even
        be a primary's, elected without entries that the peer then brought back.
        """
        history = self._peers[node].history if self.trusted.get(node) else None
        return history is not None and self._differs_from(history, self._context.log.tip.index)

    def summary_for(self, node: int) -> HistorySummary:
        log, watermarks = self._context.log, self.watermarks
        peer = self._peers.get(node) or _Peer()
        theirs, runs = peer.history, watermarks.runs()
        has_earlier_run = theirs and theirs.yours and theirs.yours.run != self._context.run
        wanted = (log.commit, theirs.commit, theirs.tip) if theirs else (log.commit,)
        return HistorySummary(
            run=self._context.run,
            answers=theirs.run if theirs else 0,
            runs=runs if has_earlier_run else runs[-1:],
            yours=watermarks.of_peers.get(node),
            commit=log.commit,
            tip=log.tip.index,
            committed={index: log.epoch_id_at(index) for index in wanted if index <= log.commit},
            epoch_starts=self.applied_epoch_starts if peer.forked else (),
        )

    def on_heartbeat(self, node: int, disk: int, heartbeat: Heartbeat) -> bool:
        """Returns whether the peers should have news of it before the next heartbeat."""
        if (history := heartbeat.history) is None:  # It runs release 0.2.0.
            self._peers[node], self.trusted[node] = _Peer(), True
            return False
        peer, watermarks = self._peers[node], self.watermarks
        if is_new_run := not peer.history or peer.history.run != history.run:
            peer = self._peers[node] = _Peer()
            self.trusted[node] = False
        peer.history = history
        watermarks.count_start()
        if self._differs_from(history, self._context.log.commit):
            self.on_conflict(node)
        if peer.forked:
            return False
        if max(self._context.level, heartbeat.membership.level) < LEVEL:
            self.trusted[node] = True
            return False
        watermarks.on_runs(node, disk, history.runs)
        was_trusted = self.trusted[node]
        self._judge(node, history)
        return is_new_run or self.trusted[node] != was_trusted

    def on_synced(self) -> bool:
        """Judge the answers that came while this start was being synced, if now it is."""
        if not self.watermarks.is_announced:
            return False
        self.awaits_sync = False
        for node, peer in self._peers.items():
            if peer.history and not peer.forked:
                self._judge(node, peer.history)
        return True

    def on_conflict(self, node: int) -> None:
        """That node's log lacks an entry that is committed here, or the other way round."""
        if (peer := self._peers[node]).history and not peer.forked:
            peer.forked, self.trusted[node] = True, False
            self._context.notes.append(
                f"ignoring node {node}: it and this node have committed different entries, so some "
                "data directory was put back from an older copy. The side that has no majority "
                "will set its files aside, once the other has a primary"
            )

    def on_tick(self, has_primary: bool, applied: int) -> None:
        """Raises `Forked`."""
        context = self._context
        patience_ms = _GIVE_WAY_TIMEOUTS * context.timers.timeout_ms
        self.watermarks.on_tick()
        for node, peer in self._peers.items():
            if not (peer.forked and self._prevails(node, has_primary)):
                peer.prevails_since_ms = None
            elif peer.prevails_since_ms is None:
                peer.prevails_since_ms = context.awake_ms
            elif context.awake_ms - peer.prevails_since_ms >= patience_ms:
                heartbeat = self._detector.peers[node].heartbeat
                assert heartbeat and peer.history
                # Only applied epoch_starts say which revisions were lost.
                shared = min(context.log.commit, peer.history.commit)
                if applied >= context.log.commit and heartbeat.applied >= shared:
                    has_tail = context.log.tip.index > context.log.commit
                    raise Forked(
                        node, self.applied_epoch_starts, peer.history.epoch_starts, has_tail
                    )

    def _prevails(self, node: int, has_primary: bool) -> bool:
        """Whether that node leads a majority, in a history to which ours must give way."""
        heartbeat = self._detector.peers[node].heartbeat
        if not (heartbeat and self._leads_a_majority(node)):
            return False
        ours, theirs = self._context.log.membership, heartbeat.membership
        # A copy from before a change of members can have a majority of its own. It counts only if
        # it leaves the later members without one.
        if theirs.index > ours.index:
            return True
        on_our_side = ours.disks.keys() - {it for it, peer in self._peers.items() if peer.forked}
        return not has_primary and (theirs == ours or len(on_our_side) < ours.majority)

    def _leads_a_majority(self, node: int) -> bool:
        heartbeat = self._detector.peers[node].heartbeat
        return bool(
            heartbeat and heartbeat.leading and heartbeat.eligible
        ) and self._detector.hears(node)

    def _differs_from(self, history: HistorySummary, up_to: int) -> bool:
        """Whether this log, up to an index, has other entries than that peer has committed."""
        agrees = self._context.log.agrees
        return any(
            at <= up_to and not agrees(at, epoch_id) for at, epoch_id in history.committed.items()
        )

    def _judge(self, node: int, history: HistorySummary) -> None:
        context, watermarks = self._context, self.watermarks
        if not watermarks.is_announced:
            self.awaits_sync = True
        elif history.answers == context.run:
            has_gone_back = bool(history.yours and watermarks.has_gone_back_from(history.yours))
            must_wait = has_gone_back and self._may_have_forked(node, history)
            self.trusted[node] = not must_wait
            if has_gone_back and not must_wait:
                context.disown_disk(f"node {node} remembers a later state of this data directory")

    def _may_have_forked(self, node: int, history: HistorySummary) -> bool:
        """Whether the end of this log may be committed in a new history, which needs this vote."""
        tip = self._context.log.tip.index
        is_compared = tip >= history.commit or tip in history.committed
        is_in_doubt = not is_compared or self._differs_from(history, tip)
        return is_in_doubt and not self._leads_a_majority(node)
