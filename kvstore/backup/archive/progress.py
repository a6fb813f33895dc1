"""What each node knows of the archive: how far it has got, and whose turn it is to write it.

The writer announces its progress in its heartbeats, and every node keeps its log from there on, so
that any of them can go on without a gap. The writer is the primary. If the primary's log does not
reach back far enough, as after a state transfer, it is another node whose log does. A writer
that gets nowhere passes the turn on, in case it alone cannot reach the place.

Only the cost depends on there being one writer. Two write overlapping files, which readers allow.
"""

from kvstore.backup.archive.settings import ArchiveSettings
from kvstore.node.node import Node
from kvstore_cluster import levels
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.messages import ArchiveInfo

_ERROR_CHARACTERS_MAX = 600  # It goes in every heartbeat.


class Progress:
    def __init__(self, node: Node, settings: ArchiveSettings) -> None:
        self.is_writer = False
        self.archived: int | None = None  # The index up to which the log is in the archive.
        self.restorable: int | None = None  # Likewise, with a full backup to replay it on.
        self.errors: dict[str, str] = {}  # By job, while it fails.
        self._node = node
        self._member = node.member
        self._settings = settings
        self._stalls = 0
        self._stalled_ms = 0.0  # When the last one was counted.
        self._last_moved: tuple[int | None, float] = None, 0.0  # To which `archived`; when.
        self._chosen_ms: float | None = None  # Since when the turn has been this node's.
        self._behind_since: tuple[int | None, float] | None = None  # At which `restorable`; when.

    @property
    def is_up_to_date(self) -> bool:
        """Whether this node has applied all that was committed before the present epoch."""
        member = self._member
        is_in_epoch = self._node.state.position.epoch == member.log.hard_state.epoch
        return is_in_epoch and member.is_keeping_up()

    def update(self, has_spare_room: bool) -> None:
        member, apply_loop = self._member, self._node.apply_loop
        if not member.applied:
            return
        if self._node.state.level == levels.FIRST:
            error = "it waits for feature level 2, which comes when every member is upgraded"
        else:
            peers = {
                node: heartbeat.node_info.archive
                for node, heartbeat in member.detector.in_touch().items()
                if heartbeat.node_info.archive
            }
            if not self.is_writer:
                self._learn_from(peers)
            self._count_stalls()
            if member.bully.primary is not None:  # With none, the writer finishes what it has.
                self._take_or_leave_turn(self._choose_writer(peers) == member.id)
            if not self.is_writer and self._lag_ms() < self._settings.stall_ms:
                self.errors.clear()  # Another node has got past them.
            apply_loop.keep_for_archive(self._needed_after(), has_spare_room)
            error = next(iter(self.errors.values()), "")[:_ERROR_CHARACTERS_MAX]
        info = ArchiveInfo(
            self.is_writer,
            self.archived,
            self.restorable,
            self._can_continue,
            self._stalls,
            self._lag_ms(),
            error,
        )
        member.update_node_info(archive=info)

    @property
    def _can_continue(self) -> bool:
        return self.archived is not None and self.archived >= self._member.log.base.index

    def _learn_from(self, peers: dict[int, ArchiveInfo]) -> None:
        known = [it for it in peers.values() if it.is_writer and it.archived is not None]
        if newest := max(known, key=lambda it: it.archived or 0, default=None):
            self.archived, self.restorable = newest.archived, newest.restorable

    def _choose_writer(self, peers: dict[int, ArchiveInfo]) -> int:
        member = self._member
        fitness = {node: (it.can_continue, -it.stalls) for node, it in peers.items()}
        fitness[member.id] = self._can_continue, -self._stalls
        return max(fitness, key=lambda node: (fitness[node], node == member.bully.primary, node))

    def _count_stalls(self) -> None:
        now_ms, (archived, moved_ms) = self._member.now_ms, self._last_moved
        has_work = self.is_writer and (self.archived or 0) < self._member.applied
        # Each stall gives the next try longer, so that a slow store is not for ever begun again.
        patience_ms = (self._stalls + 1) * self._settings.stall_ms
        if not has_work or archived != self.archived:
            self._last_moved = self.archived, now_ms
        elif now_ms - moved_ms > patience_ms + 2 * self._member.timers.timeout_ms:
            self._stalls += 1
            self._stalled_ms, self._last_moved = now_ms, (archived, now_ms)
        if now_ms - self._stalled_ms > self._settings.forget_stalls_ms:
            self._stalls = 0

    def _take_or_leave_turn(self, is_chosen: bool) -> None:
        """A replica waits first, as it may not yet have heard that the primary can write."""
        member = self._member
        if not is_chosen:
            self.is_writer, self._chosen_ms = False, None
            return
        if self._chosen_ms is None:
            self._chosen_ms = member.now_ms
        wait_ms = self._settings.poll_ms + member.timers.timeout_ms
        has_waited = member.now_ms - self._chosen_ms > wait_ms
        self.is_writer = self.is_writer or bool(member.leading) or has_waited

    def _needed_after(self) -> int | None:
        if self.archived is None:
            return 0
        return self.archived if self._can_continue else None

    def _lag_ms(self) -> int:
        """The age of the oldest entry that this node has applied, and a restore would lack."""
        member, restorable = self._member, self.restorable
        if restorable is not None and restorable >= member.applied:
            self._behind_since = None
            return 0
        if not member.context.clock_is_set:
            return 0
        if not self._behind_since or self._behind_since[0] != restorable:
            since_ms = self._behind_since[1] if self._behind_since else member.clock_ms
            if restorable is not None and restorable >= member.log.base.index:
                since_ms = hybrid.wall_ms(member.log.entry(restorable + 1).hlc)
            self._behind_since = restorable, min(since_ms, member.clock_ms)
        return max(0, int(member.clock_ms - self._behind_since[1]))
