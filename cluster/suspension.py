"""Decide what a rolled-back node does with its vote, when giving it up at once is not safe.

A node that learns of its rollback normally takes a new disk id, which ends its vote until a primary
has admitted it again. But the cluster may already have gone on with that vote, and the other voters
may be unable to elect a primary without it. Nobody could then admit it, ever.

So such a node only suspends its vote, and records that in `HardState.rollback`. It ignores its
peers, unless the primary that it was serving is still there or the others are known to need it. It
takes the new disk id once the cluster has a primary and can spare it, one node at a time.
"""

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.records import Rollback


class VoteSuspension:
    def __init__(self, context: Context, detector: FailureDetector) -> None:
        self._context = context
        self._detector = detector
        self._spare_since_ms: float | None = None

    def applies(self, has_primary: bool, forked_peers: list[int]) -> bool:
        """Whether this node must take no part in the cluster for now."""
        rollback = self._context.log.hard_state.rollback
        if not rollback or (rollback is Rollback.WRITTEN_SINCE and has_primary):
            return False
        return self._others_could_elect(forked_peers)

    def on_tick(self, is_suspended: bool, has_primary: bool, forked_peers: list[int]) -> None:
        """Take a new disk id once this vote has been spare for an election timeout.

        By then the heartbeats show any other node that learned of its rollback at the same time.
        """
        context = self._context
        if not context.log.hard_state.rollback:
            is_spare = False
        elif is_suspended:
            peers = (node for node in context.peers if node not in forked_peers)
            is_spare = any(map(self._detector.leads_a_majority, peers))
        else:
            is_spare = has_primary and self._detector.spare_voters() > 0 and self._is_first()
        if not is_spare:
            self._spare_since_ms = None
        elif self._spare_since_ms is None:
            self._spare_since_ms = context.awake_ms
        elif context.awake_ms - self._spare_since_ms >= context.timers.timeout_ms:
            context.disown_disk("a peer remembered a later state of this data directory")

    def _is_first(self) -> bool:
        """Whether no voter with a lower id is also waiting to give up its vote."""
        return not any(
            node < self._context.id and heartbeat.history and heartbeat.history.rollback
            for node, heartbeat in self._detector.voters_in_touch().items()
        )

    def _others_could_elect(self, forked_peers: list[int]) -> bool:
        """Whether the other voters could make a majority. Those that are down count."""
        context, membership = self._context, self._context.log.membership
        voters = membership.disks.keys() - {context.id, *forked_peers}
        histories = {
            node: peer.heartbeat.history
            for node, peer in self._detector.peers.items()
            if node in voters and peer.heartbeat and peer.heartbeat.history
        }
        # A copy that has not been written to holds no new history. If too many nodes were rolled
        # back, it stays out, because its vote could only lose writes.
        if context.log.hard_state.rollback is Rollback.WRITTEN_SINCE:
            for node, history in histories.items():
                if history.rollback or not context.votes(node, self._detector.peers[node].disk):
                    voters.remove(node)
        sides_of_a_fork = [
            voters - set(history.forked_peers)
            for history in histories.values()
            if voters.intersection(history.forked_peers)
        ]
        return max(map(len, sides_of_a_fork), default=len(voters)) >= membership.majority
