"""Bully election (Garcia-Molina, 1982), made safe for partitions and stale logs.

Two departures from the paper: a node's rank is its log first and its id second, and the winner
needs promises from a majority.

Invariants: an epoch has at most one primary, and its log holds every committed entry. Both rest on
the promises alone. ELECTION and its answers only choose who stands; like Raft's pre-vote they
change no epoch, so a node that was cut off disturbs nobody when it returns.
A promise is Raft's vote.
"""

from enum import Enum, auto

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.messages import (
    Answer,
    Coordinator,
    Election,
    Promise,
    PromiseRequest,
    Rank,
    Verdict,
)
from kvstore_cluster.records import epoch_id_at


class Phase(Enum):
    FOLLOWING = auto()
    PRE_VOTE = auto()  # Knows no primary. If it is eligible, it sends ELECTION each heartbeat.
    CANDIDATE = auto()  # Has promised itself a new epoch, and collects promises.
    LEADING = auto()


class Bully:
    def __init__(self, context: Context, detector: FailureDetector) -> None:
        self._context = context
        self._detector = detector
        self.willing = True  # False while it shuts down, its disk stalls, or it must not lead.
        self._epochs_without_primary = 0
        self._enter(Phase.PRE_VOTE)

    @property
    def eligible(self) -> bool:
        return self.willing and self._context.voting and self._detector.spare_voters() >= 0

    @property
    def rank(self) -> Rank:
        tip = self._context.log.tip
        return tip.epoch, tip.index, self._context.id

    def on_tick(self) -> None:
        context = self._context
        elapsed_ms = context.awake_ms - self._since_ms
        if self.phase is Phase.PRE_VOTE:
            self._ask_for_pre_votes()
        elif self.phase is Phase.CANDIDATE:
            if elapsed_ms >= self._candidate_timeout_ms:
                self._enter(Phase.PRE_VOTE)
        elif self.primary == context.id:
            if self._detector.spare_voters() < 0 and elapsed_ms >= context.timers.timeout_ms:
                self.resign("out of touch with a majority")
        elif self.primary is not None and not self._detector.hears(self.primary):
            self.lose(self.primary, "it went silent")

    def observe_epoch(self, epoch: int) -> None:
        """Adopt a higher epoch. Whoever was primary no longer is."""
        if self.phase is Phase.LEADING:
            self._context.notes.append(f"no longer primary: epoch {epoch} has begun")
        self._context.update_hard_state(epoch=epoch, promised=None)
        self._epochs_without_primary += 1
        self._enter(Phase.PRE_VOTE)

    def follow(self, node: int) -> None:
        if self.primary != node:
            # Two nodes can win one epoch only after a disk was rolled back.
            self.resign(f"node {node} claims the same epoch")
            self._enter(Phase.FOLLOWING, node)
            self._context.notes.append(f"node {node} is primary in epoch {self._epoch}")

    def lose(self, node: int, reason: str) -> None:
        """Start an election if `node` was the primary."""
        if self.primary == node:
            self._context.notes.append(f"lost the primary, node {node}: {reason}")
            self._enter(Phase.PRE_VOTE)
            self._ask_for_pre_votes()

    def resign(self, reason: str) -> None:
        if self.phase is Phase.LEADING:
            self._context.notes.append(f"no longer primary: {reason}")
            self._enter(Phase.PRE_VOTE)

    def check_vote(self) -> None:
        """A node that has given up its vote must not count it, as a candidate or as primary."""
        if self.phase in (Phase.CANDIDATE, Phase.LEADING) and not self._context.voting:
            self.resign("it has given up its vote")
            self._enter(Phase.PRE_VOTE)

    def on_election(self, node: int, message: Election) -> None:
        send = self._context.send
        if self.phase is Phase.LEADING:
            send(node, Coordinator())
        elif self.phase is Phase.FOLLOWING:
            send(node, Answer(Verdict.PRIMARY_ALIVE))
        elif self._detector.awaits_peers:
            return  # The sender asks again at its next heartbeat.
        elif self.eligible and (self.phase is Phase.CANDIDATE or self.rank > message.rank):
            send(node, Answer(Verdict.OK))
            if self.phase is Phase.PRE_VOTE and self._verdicts.get(node) is not Verdict.YIELD:
                send(node, Election(self.rank))  # It may have seen the primary go after we did.
        else:
            send(node, Answer(Verdict.YIELD))

    def on_answer(self, node: int, message: Answer) -> None:
        if self.phase is Phase.PRE_VOTE:
            self._verdicts[node] = message.verdict
            if message.verdict is Verdict.OK:
                self._first_ok_ms.setdefault(node, self._context.awake_ms)
            self._stand_if_unopposed()

    def take_over(self) -> None:
        if self.eligible:
            self._stand()

    def on_promise_request(self, node: int, message: PromiseRequest, has_overtaken: bool) -> None:
        """`has_overtaken`: the candidate has committed other entries in place of this log's end."""
        context, log = self._context, self._context.log
        is_free = log.hard_state.promised in (None, node) and not self._detector.awaits_peers
        same_history = log.agrees(log.commit, epoch_id_at(message.epoch_starts, log.commit))
        granted = is_free and same_history and (has_overtaken or self._is_up_to_date(message.rank))
        if granted:
            context.update_hard_state(promised=node)
        context.send_once_synced(node, Promise(granted))

    def on_promise(self, node: int, message: Promise) -> None:
        """Count a promise. The caller has checked that it comes from a voting disk."""
        if self.phase is not Phase.CANDIDATE:
            return
        context = self._context
        self._promises[node] = message.granted
        if sum(self._promises.values()) >= context.log.membership.majority:
            self._enter(Phase.LEADING, context.id)
            context.notes.append(f"this node is primary in epoch {self._epoch}")
            for peer in context.peers:
                context.send(peer, Coordinator())
        elif self._promises.keys() >= {context.id, *self._detector.voters_in_touch()}:
            self._enter(Phase.PRE_VOTE)

    @property
    def _epoch(self) -> int:
        return self._context.log.hard_state.epoch

    @property
    def _candidate_timeout_ms(self) -> float:
        """How long a candidate gets. It grows with each failure, so slow disks elect too."""
        return self._context.timers.timeout_ms * min(1 + self._epochs_without_primary, 8)

    def _is_up_to_date(self, rank: Rank) -> bool:
        return rank[:2] >= self.rank[:2]

    def _enter(self, phase: Phase, primary: int | None = None) -> None:
        self.phase = phase
        self.primary = primary
        self._since_ms = self._context.awake_ms
        self._verdicts: dict[int, Verdict] = {}
        self._first_ok_ms: dict[int, float] = {}
        self._promises: dict[int, bool] = {}
        if primary is not None:
            self._epochs_without_primary = 0

    def _ask_for_pre_votes(self) -> None:
        if not self.eligible:
            self._enter(Phase.PRE_VOTE)  # This discards the answers, which would be stale later.
            return
        for node in self._context.peers:
            self._context.send(node, Election(self.rank))
        self._stand_if_unopposed()

    def _stand_if_unopposed(self) -> None:
        """Become a candidate once a majority has answered, and no answer stands in the way."""
        context = self._context
        voters = self._detector.voters_in_touch()
        answered = [node for node in voters if node in self._verdicts]
        waited = context.awake_ms - self._since_ms >= context.timers.timeout_ms
        is_first_election = self._epoch == 0
        if is_first_election and not waited and context.id != max(context.log.membership.disks):
            return  # All the nodes have just met, so the highest id is about to stand.
        if (
            self.eligible
            and not self._detector.awaits_peers
            and (waited or len(answered) == len(voters))
            and len(answered) + 1 >= context.log.membership.majority
            and not any(map(self._opposes, answered))
        ):
            self._stand()

    def _opposes(self, node: int) -> bool:
        verdict = self._verdicts[node]
        if verdict is Verdict.OK:  # It stops counting if that node fails to get elected in time.
            return self._context.awake_ms - self._first_ok_ms[node] < self._candidate_timeout_ms
        return verdict is Verdict.PRIMARY_ALIVE

    def _stand(self) -> None:
        context = self._context
        context.update_hard_state(epoch=self._epoch + 1, promised=context.id)
        self._epochs_without_primary += 1
        self._enter(Phase.CANDIDATE)
        # After the sync, because the rank may count entries that a crash would still take away.
        context.send_once_synced(context.id, Promise(True))
        for node in context.peers:
            context.send_once_synced(node, PromiseRequest(self.rank, context.log.epoch_starts))
