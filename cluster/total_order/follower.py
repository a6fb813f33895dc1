"""The replica's side of replication, for one epoch.

It accepts entries only after a matching predecessor, and acknowledges only what is on its disk.
Where its own copy and the primary's make a majority, it concludes the commit by itself; and
if nobody else is waiting, its acknowledgement goes with its next message, or within `soon_ms`.
"""

from kvstore_cluster.context import Context
from kvstore_cluster.messages import Ack, Append, Reject


class Follower:
    def __init__(self, context: Context, primary: int) -> None:
        self._context = context
        self.primary = primary
        self.needs_state = False  # The primary's log no longer reaches back to ours.
        self.has_matched = False  # The primary is known to have all that is committed here.
        self.is_forked = False  # It has committed something else.
        self.heard_time_ms: int | None = None
        self._matched = 0
        self._acked = 0
        self._primary_synced = 0
        self._owes_ack = False
        self._ack_may_wait = False
        self._due_ms = 0.0

    def on_append(self, message: Append) -> None:
        context, log = self._context, self._context.log
        self.heard_time_ms = message.time_ms
        if message.acked_disk == log.hard_state.disk and message.acked > log.tip.index:
            context.disown_disk(f"it acknowledged entry {message.acked}, and has {log.tip.index}")
        epoch_id = message.previous_epoch_id
        if not log.holds(message.previous_index, message.previous_epoch, epoch_id):
            self.is_forked |= message.previous_index <= min(log.commit, message.commit)
            self.needs_state = log.commit < message.previous_index <= message.base
            conflict = message.previous_index <= log.tip.index
            context.send(self.primary, Reject(log.commit if conflict else log.tip.index))
            return
        self.needs_state = False
        for entry in message.entries:
            epoch_id = entry.epoch_id or epoch_id
            if not log.holds(entry.index, entry.epoch, epoch_id):
                if entry.index <= log.commit:
                    self.is_forked |= entry.index <= message.commit
                    return
                log.write(entry)
        self._matched = max(self._matched, message.previous_index + len(message.entries))
        self.has_matched |= self._matched >= log.commit
        self._owes_ack |= not message.entries
        self._ack_may_wait = message.ack_may_wait
        self.learn_commit(message.commit, message.primary_synced)

    def learn_commit(self, index: int, primary_synced: int) -> None:
        log = self._context.log
        log.commit = max(log.commit, min(index, self._matched))
        self._primary_synced = max(self._primary_synced, primary_synced)

    def advance(self) -> None:
        """Call this after the other parts: an acknowledgement can ride with what they send."""
        context = self._context
        index = self._safe_index()
        # The epoch must be on disk too, or a crash would let an older primary undo the match.
        if (index <= self._acked and not self._owes_ack) or not self._standing_is_synced():
            self._conclude(self._acked)
            return
        self._conclude(index)
        if self._ack_may_wait and context.now_ms < self._due_ms and not context.outbox:
            context.wake_soon = True
        else:
            self._acked, self._owes_ack = index, False
            self._due_ms = context.now_ms + context.timers.soon_ms
            context.send(self.primary, Ack(index))

    def _standing_is_synced(self) -> bool:
        said, synced = self._context.log.hard_state, self._context.log.synced_hard_state
        return said is synced or (
            (said.disk, said.cluster, said.epoch) == (synced.disk, synced.cluster, synced.epoch)
        )

    def _conclude(self, copied: int) -> None:
        log = self._context.log
        if self._primary_synced > log.commit < copied:
            index = min(copied, self._primary_synced)
            in_a_pair = log.membership.majority == 2 and self._context.voting
            if in_a_pair and log.epoch_at(index) == log.hard_state.epoch:
                log.commit = index

    def _safe_index(self) -> int:
        return min(self._matched, self._context.log.durable)
