"""The replica's side of replication, for one epoch.

As in Raft, it accepts entries only after a matching predecessor, and acknowledges only what is on
its disk. It departs from Raft in two ways:

  - It can commit an entry without being told. The primary says how far its own log is synced, and
    where two voters are a majority, that copy and this one are enough.
  - If only its own clients wait for an entry, it delays the acknowledgement until its next message,
    or for at most `soon_ms`.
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
        self._matched = 0  # Up to here, this log is known to equal the primary's.
        self._acked = 0
        self._primary_synced = 0  # Up to here, the primary's log is on its disk.
        self._primary_commit = 0  # News of it can overtake large entries.
        self._owes_ack = False  # An empty `Append` is answered even if there is nothing new.
        self._ack_may_wait = False
        self._ack_due_ms = 0.0

    def on_append(self, message: Append) -> None:
        """Raft's AppendEntries, with checks for a disk or a history that has been replaced."""
        context, log = self._context, self._context.log
        self.heard_time_ms = message.time_ms
        if message.acked_disk == log.hard_state.disk and message.acked > log.tip.index:
            context.disown_disk(f"it acknowledged entry {message.acked}, and has {log.tip.index}")
        epoch_id = message.previous_epoch_id
        if not log.holds(message.previous_index, message.previous_epoch, epoch_id):
            # Logs can differ at an index that both have committed only if the history has forked.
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
        if index > self._primary_commit:
            self._primary_commit = index
        log.commit = max(log.commit, min(self._primary_commit, self._matched))
        self._primary_synced = max(self._primary_synced, primary_synced)

    def advance(self) -> None:
        """Call this after the other parts: an acknowledgement can ride with what they send."""
        context = self._context
        index = self._safe_index()
        has_news = index > self._acked or self._owes_ack
        # The epoch must be on disk too, or a crash would let an older primary undo the match.
        if not (has_news and self._hard_state_is_synced()):
            self._commit_what_both_have(self._acked)
            return
        self._commit_what_both_have(index)
        if self._ack_may_wait and context.now_ms < self._ack_due_ms and not context.outbox:
            context.wake_soon = True
        else:
            self._acked, self._owes_ack = index, False
            self._ack_due_ms = context.now_ms + context.timers.soon_ms
            context.send(self.primary, Ack(index))

    def _hard_state_is_synced(self) -> bool:
        now, synced = self._context.log.hard_state, self._context.log.synced_hard_state
        return now is synced or (
            (now.disk, now.cluster, now.epoch) == (synced.disk, synced.cluster, synced.epoch)
        )

    def _commit_what_both_have(self, synced_here: int) -> None:
        """Apply the primary's own rule: a majority has the entry on disk, and it is of this epoch.

        The primary allows for this when it answers a read (see `Replication.commit_bound`).
        """
        log = self._context.log
        if synced_here <= log.commit or self._primary_synced <= log.commit:
            return
        both_have = min(synced_here, self._primary_synced)
        both_are_a_majority = log.membership.majority == 2 and self._context.voting
        if both_are_a_majority and log.epoch_at(both_have) == log.hard_state.epoch:
            log.commit = both_have

    def _safe_index(self) -> int:
        """The last entry that both matches the primary's log and is on this node's disk."""
        return min(self._matched, self._context.log.durable)
