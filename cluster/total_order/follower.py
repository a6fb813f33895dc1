"""The replica's side of replication, for one epoch.

It accepts entries only after a matching predecessor, and acknowledges only what is on its disk.
Where its own copy and the primary's make a majority, it concludes the commit by itself; and
if nobody else is waiting, its acknowledgement goes with its next message, or within `soon_ms`.
"""

from kvstore_cluster.context import Local
from kvstore_cluster.messages import Ack, Append, Reject


class Follower:
    def __init__(self, local: Local, primary: int) -> None:
        self._local = local
        self.primary = primary
        self.needs_state = False  # The primary's log no longer reaches back to ours.
        self.has_matched = False  # The primary is known to have all that is committed here.
        self.is_forked = False  # It has committed something else.
        self.heard_time_ms: int | None = None
        self._matched = 0
        self._acked = 0
        self._one_short = 0
        self._owes_ack = False
        self._at_leisure = False
        self._due_ms = 0.0

    def on_append(self, message: Append) -> None:
        local, log = self._local, self._local.log
        self.heard_time_ms = message.time_ms
        if message.acked_disk == log.standing.disk and message.acked > log.tip.index:
            local.disown_disk(f"it acknowledged entry {message.acked}, and has {log.tip.index}")
        reign = message.previous_reign
        if not log.holds(message.previous_index, message.previous_epoch, reign):
            self.is_forked |= message.previous_index <= min(log.commit, message.commit)
            self.needs_state = log.commit < message.previous_index <= message.base
            conflict = message.previous_index <= log.tip.index
            local.send(self.primary, Reject(log.commit if conflict else log.tip.index))
            return
        self.needs_state = False
        for entry in message.entries:
            reign = entry.reign or reign
            if not log.holds(entry.index, entry.epoch, reign):
                if entry.index <= log.commit:
                    self.is_forked |= entry.index <= message.commit
                    return
                log.write(entry)
        self._matched = max(self._matched, message.previous_index + len(message.entries))
        self.has_matched |= self._matched >= log.commit
        self._owes_ack |= not message.entries
        self._at_leisure = message.at_leisure
        self.learn_commit(message.commit, message.one_short)

    def learn_commit(self, index: int, one_short: int) -> None:
        log = self._local.log
        log.commit = max(log.commit, min(index, self._matched))
        self._one_short = max(self._one_short, one_short)

    def advance(self) -> None:
        """Call this after the other parts: an acknowledgement can ride with what they send."""
        local = self._local
        index = self._safe_index()
        # The epoch must be on disk too, or a crash would let an older primary undo the match.
        if (index <= self._acked and not self._owes_ack) or not self._standing_is_synced():
            self._conclude(self._acked)
            return
        self._conclude(index)
        if self._at_leisure and local.now_ms < self._due_ms and not local.outbox:
            local.wake_soon = True
        else:
            self._acked, self._owes_ack = index, False
            self._due_ms = local.now_ms + local.tuning.soon_ms
            local.send(self.primary, Ack(index))

    def _standing_is_synced(self) -> bool:
        said, synced = self._local.log.standing, self._local.log.synced_standing
        return said is synced or (
            (said.disk, said.cluster, said.epoch) == (synced.disk, synced.cluster, synced.epoch)
        )

    def _conclude(self, copied: int) -> None:
        log = self._local.log
        if self._one_short > log.commit < copied:
            index = min(copied, self._one_short)
            in_a_pair = log.membership.majority == 2 and self._local.voting
            if in_a_pair and log.epoch_at(index) == log.standing.epoch:
                log.commit = index

    def _safe_index(self) -> int:
        return min(self._matched, self._local.log.durable)
