"""Bully election (Garcia-Molina, 1982), made safe for partitions and stale logs.

Two departures from the paper: a node's rank is its log first and its id second, and the winner
needs promises from a majority.

Invariants: an epoch has at most one primary, and its log holds every committed entry. Both rest on
the promises alone. ELECTION and its answers only choose who stands; they change no epoch, so a
node that was cut off disturbs nobody when it returns.
"""

from enum import Enum, auto

from kvstore_cluster.context import Local
from kvstore_cluster.failure_detector import Presence
from kvstore_cluster.messages import (
    Answer,
    Coordinator,
    Election,
    Promise,
    PromiseRequest,
    Rank,
    Verdict,
)
from kvstore_cluster.records import reign_at


class Phase(Enum):
    FOLLOWING = auto()
    CANVASSING = auto()  # Knows no primary. Asks around each heartbeat, if it could be one.
    STANDING = auto()  # Has promised itself a new epoch, and collects promises.
    LEADING = auto()


class Bully:
    def __init__(self, local: Local, presence: Presence) -> None:
        self._local = local
        self._presence = presence
        self.willing = True  # False while shutting down, with a stalled disk, or if overtaken.
        self._barren_epochs = 0  # Epochs since this node last knew a primary.
        self._enter(Phase.CANVASSING)

    @property
    def eligible(self) -> bool:
        return self.willing and self._local.voting and self._presence.spare_voters() >= 0

    @property
    def rank(self) -> Rank:
        tip = self._local.log.tip
        return tip.epoch, tip.index, self._local.id

    def on_heartbeat(self) -> None:
        local = self._local
        elapsed_ms = local.awake_ms - self._since_ms
        if self.phase is Phase.CANVASSING:
            self._canvass()
        elif self.phase is Phase.STANDING:
            if elapsed_ms >= self._patience_ms:
                self._enter(Phase.CANVASSING)
        elif self.primary == local.id:
            if self._presence.spare_voters() < 0 and elapsed_ms >= local.tuning.timeout_ms:
                self.resign("out of touch with a majority")
        elif self.primary is not None and not self._presence.hears(self.primary):
            self.lose(self.primary, "it went silent")

    def observe_epoch(self, epoch: int) -> None:
        """Adopt a higher epoch. Whoever was primary no longer is."""
        if self.phase is Phase.LEADING:
            self._local.notes.append(f"no longer primary: epoch {epoch} has begun")
        self._local.stand(epoch=epoch, promised=None)
        self._barren_epochs += 1
        self._enter(Phase.CANVASSING)

    def follow(self, node: int) -> None:
        if self.primary != node:
            # Only a disk that has gone back lets an epoch be won twice.
            self.resign(f"node {node} claims the same epoch")
            self._enter(Phase.FOLLOWING, node)
            self._local.notes.append(f"node {node} is primary in epoch {self._epoch}")

    def lose(self, node: int, reason: str) -> None:
        """Start an election if `node` was the primary."""
        if self.primary == node:
            self._local.notes.append(f"lost the primary, node {node}: {reason}")
            self._enter(Phase.CANVASSING)
            self._canvass()

    def resign(self, reason: str) -> None:
        if self.phase is Phase.LEADING:
            self._local.notes.append(f"no longer primary: {reason}")
            self._enter(Phase.CANVASSING)

    def check_vote(self) -> None:
        """A node that has given up its vote must not count it, as a candidate or as primary."""
        if self.phase in (Phase.STANDING, Phase.LEADING) and not self._local.voting:
            self.resign("it has given up its vote")
            self._enter(Phase.CANVASSING)

    def on_election(self, node: int, message: Election) -> None:
        send = self._local.send
        if self.phase is Phase.LEADING:
            send(node, Coordinator())
        elif self.phase is Phase.FOLLOWING:
            send(node, Answer(Verdict.PRIMARY_ALIVE))
        elif self.eligible and (self.phase is Phase.STANDING or self.rank > message.rank):
            send(node, Answer(Verdict.OK))
            if self.phase is Phase.CANVASSING and self._verdicts.get(node) is not Verdict.YIELD:
                send(node, Election(self.rank))  # It may have seen the primary go after we did.
        else:
            send(node, Answer(Verdict.YIELD))

    def on_answer(self, node: int, message: Answer) -> None:
        if self.phase is Phase.CANVASSING:
            self._verdicts[node] = message.verdict
            if message.verdict is Verdict.OK:
                self._first_ok_ms.setdefault(node, self._local.awake_ms)
            self._stand_if_unopposed()

    def take_over(self) -> None:
        if self.eligible:
            self._stand()

    def on_promise_request(self, node: int, message: PromiseRequest, has_overtaken: bool) -> None:
        local, log = self._local, self._local.log
        is_free = log.standing.promised in (None, node)
        same_history = log.agrees(log.commit, reign_at(message.reigns, log.commit))
        granted = is_free and same_history and (has_overtaken or self._is_recent(message.rank))
        if granted:
            local.stand(promised=node)
        local.send_once_synced(node, Promise(granted))

    def on_promise(self, node: int, message: Promise) -> None:
        """Count a promise. The caller has checked that it comes from a voting disk."""
        if self.phase is not Phase.STANDING:
            return
        local = self._local
        self._promises[node] = message.granted
        if sum(self._promises.values()) >= local.log.membership.majority:
            self._enter(Phase.LEADING, local.id)
            local.notes.append(f"this node is primary in epoch {self._epoch}")
            for peer in local.peers:
                local.send(peer, Coordinator())
        elif self._promises.keys() >= {local.id, *self._presence.voters_in_touch()}:
            self._enter(Phase.CANVASSING)

    @property
    def _epoch(self) -> int:
        return self._local.log.standing.epoch

    @property
    def _patience_ms(self) -> float:
        """How long a candidate gets. It grows with each failure, so slow disks elect too."""
        return self._local.tuning.timeout_ms * min(1 + self._barren_epochs, 8)

    def _is_recent(self, rank: Rank) -> bool:
        return rank[:2] >= self.rank[:2]

    def _enter(self, phase: Phase, primary: int | None = None) -> None:
        self.phase = phase
        self.primary = primary
        self._since_ms = self._local.awake_ms
        self._verdicts: dict[int, Verdict] = {}
        self._first_ok_ms: dict[int, float] = {}
        self._promises: dict[int, bool] = {}
        if primary is not None:
            self._barren_epochs = 0

    def _canvass(self) -> None:
        if not self.eligible:
            self._enter(Phase.CANVASSING)  # What was said before is no guide to what comes after.
            return
        for node in self._local.peers:
            self._local.send(node, Election(self.rank))
        self._stand_if_unopposed()

    def _stand_if_unopposed(self) -> None:
        local = self._local
        voters = self._presence.voters_in_touch()
        answered = [node for node in voters if node in self._verdicts]
        waited = local.awake_ms - self._since_ms >= local.tuning.timeout_ms
        if not (waited or self._epoch or local.id == max(local.log.membership.disks)):
            return  # All the nodes have just met, so the highest id is about to stand.
        if (
            self.eligible
            and (waited or len(answered) == len(voters))
            and len(answered) + 1 >= local.log.membership.majority
            and not any(map(self._opposes, answered))
        ):
            self._stand()

    def _opposes(self, node: int) -> bool:
        verdict = self._verdicts[node]
        if verdict is Verdict.OK:  # An OK that no COORDINATOR follows loses its force.
            return self._local.awake_ms - self._first_ok_ms[node] < self._patience_ms
        return verdict is Verdict.PRIMARY_ALIVE

    def _stand(self) -> None:
        local = self._local
        local.stand(epoch=self._epoch + 1, promised=local.id)
        self._barren_epochs += 1
        self._enter(Phase.STANDING)
        # After the sync, because the rank may count entries that a crash would still take away.
        local.send_once_synced(local.id, Promise(True))
        for node in local.peers:
            local.send_once_synced(node, PromiseRequest(self.rank, local.log.reigns))
