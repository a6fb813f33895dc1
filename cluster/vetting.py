"""Take no part with a peer until each has checked the other's account of the past.

Every pulse carries an account. A peer is trusted once it has answered this run's own account, and
the answer shows that the two have committed the same history (`forks`) and that this disk has not
gone back from what the peer remembers of it (`progress`). Until then the peer is not in touch, and
nothing that it says of its data is read: not even its epoch. A disk that has gone back takes a new
id first, so it has no vote until it has caught up and a majority has admitted it.

A node on another history is never trusted, and what it remembers is ignored. By then the disk that
went back is part of the only majority that the cluster has.
"""

from dataclasses import dataclass

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.forks import Forked
from kvstore_cluster.messages import Account, Heartbeat
from kvstore_cluster.progress import LEVEL, Progress
from kvstore_cluster.records import Reign

# A deposed primary claims a majority for one timeout at most, so no node gives way to one.
_GIVE_WAY_TIMEOUTS = 2


@dataclass(slots=True)
class _Peer:
    """What is known of one run of a peer."""

    account: Account | None = None  # The latest.
    forked: bool = False
    prevails_since_ms: float | None = None


class Vetting:
    def __init__(
        self, context: Context, detector: FailureDetector, reigns: tuple[Reign, ...]
    ) -> None:
        self._context = context
        self._detector = detector
        self.progress = Progress(context)
        self.trusted = context.per_peer("trusted", bool)
        self.awaits_sync = False
        self.applied_reigns = reigns  # Unlike the log's, these have their revisions.
        self._peers = context.per_peer("vetting", _Peer)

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
        account = self._peers[node].account if self.trusted.get(node) else None
        return account is not None and self._differs_from(account, self._context.log.tip.index)

    def account_for(self, node: int) -> Account:
        log, progress = self._context.log, self.progress
        peer = self._peers.get(node) or _Peer()
        theirs, runs = peer.account, progress.runs()
        has_earlier_run = theirs and theirs.yours and theirs.yours.run != self._context.run
        wanted = (log.commit, theirs.commit, theirs.tip) if theirs else (log.commit,)
        return Account(
            run=self._context.run,
            answers=theirs.run if theirs else 0,
            runs=runs if has_earlier_run else runs[-1:],
            yours=progress.of_peers.get(node),
            commit=log.commit,
            tip=log.tip.index,
            committed={index: log.reign_at(index) for index in wanted if index <= log.commit},
            reigns=self.applied_reigns if peer.forked else (),
        )

    def on_heartbeat(self, node: int, disk: int, heartbeat: Heartbeat) -> bool:
        """Returns whether the peers should have news of it before the next heartbeat."""
        if (account := heartbeat.account) is None:  # It runs release 0.2.0.
            self._peers[node], self.trusted[node] = _Peer(), True
            return False
        peer, progress = self._peers[node], self.progress
        if is_new_run := not peer.account or peer.account.run != account.run:
            peer = self._peers[node] = _Peer()
            self.trusted[node] = False
        peer.account = account
        progress.count_start()
        if self._differs_from(account, self._context.log.commit):
            self.on_conflict(node)
        if peer.forked:
            return False
        if max(self._context.level, heartbeat.membership.level) < LEVEL:
            self.trusted[node] = True
            return False
        progress.on_runs(node, disk, account.runs)
        was_trusted = self.trusted[node]
        self._judge(node, account)
        return is_new_run or self.trusted[node] != was_trusted

    def on_synced(self) -> bool:
        """Judge the answers that came while this start was being synced, if now it is."""
        if not self.progress.is_announced:
            return False
        self.awaits_sync = False
        for node, peer in self._peers.items():
            if peer.account and not peer.forked:
                self._judge(node, peer.account)
        return True

    def on_conflict(self, node: int) -> None:
        """That node's log lacks an entry that is committed here, or the other way round."""
        if (peer := self._peers[node]).account and not peer.forked:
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
        self.progress.on_tick()
        for node, peer in self._peers.items():
            if not (peer.forked and self._prevails(node, has_primary)):
                peer.prevails_since_ms = None
            elif peer.prevails_since_ms is None:
                peer.prevails_since_ms = context.awake_ms
            elif context.awake_ms - peer.prevails_since_ms >= patience_ms:
                heartbeat = self._detector.peers[node].heartbeat
                assert heartbeat and peer.account
                # Only applied reigns say which revisions were lost.
                shared = min(context.log.commit, peer.account.commit)
                if applied >= context.log.commit and heartbeat.applied >= shared:
                    has_tail = context.log.tip.index > context.log.commit
                    raise Forked(node, self.applied_reigns, peer.account.reigns, has_tail)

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

    def _differs_from(self, account: Account, up_to: int) -> bool:
        """Whether this log, up to an index, has other entries than that peer has committed."""
        agrees = self._context.log.agrees
        return any(at <= up_to and not agrees(at, reign) for at, reign in account.committed.items())

    def _judge(self, node: int, account: Account) -> None:
        context, progress = self._context, self.progress
        if not progress.is_announced:
            self.awaits_sync = True
        elif account.answers == context.run:
            has_gone_back = bool(account.yours and progress.has_gone_back_from(account.yours))
            must_wait = has_gone_back and self._may_have_forked(node, account)
            self.trusted[node] = not must_wait
            if has_gone_back and not must_wait:
                context.disown_disk(f"node {node} remembers a later state of this data directory")

    def _may_have_forked(self, node: int, account: Account) -> bool:
        """Whether the end of this log may be committed in a new history, which needs this vote."""
        tip = self._context.log.tip.index
        is_compared = tip >= account.commit or tip in account.committed
        is_in_doubt = not is_compared or self._differs_from(account, tip)
        return is_in_doubt and not self._leads_a_majority(node)
