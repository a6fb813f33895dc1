"""Keep the set of peers in step with the membership, and deal with nodes that are not in it.

A stranger of our cluster is either new to us, because our log is behind, or has been removed. The
first kind is taken in as a guest, so that it can bring us up to date. The second is only sent our
membership, from which it learns to stop; nothing that it says is read.
"""

from kvstore_cluster.context import Context
from kvstore_cluster.messages import Envelope, Heartbeat
from kvstore_cluster.records import Membership


class Evicted(Exception):
    """This node has no place in the cluster, and must stop."""


class Peers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: Membership | None = None
        self._guests: set[int] = set()
        self._listed_at: int | None = None  # The newest membership known to list this node.
        self._removal: tuple[int, float] | None = None  # The entry, and when it was heard of.
        self.follow_log(None)

    def follow_log(self, primary: int | None) -> None:
        context = self._context
        if (membership := context.log.membership) is self._known or not membership.index:
            return
        known, self._known = self._known, membership
        if context.id in membership.addresses:
            self._listed_at = max(self._listed_at or 0, membership.index)
        self._guests = {primary} if primary is not None else set()
        self._update_peers()
        if known and known.level < membership.level:
            context.notes.append(f"the feature level is now {membership.level}")
        if known and membership.index > 1 and not membership.members_index:
            others = sorted(membership.addresses.keys() - membership.disks.keys())
            rest = f"; without a vote: {others}" if others else ""
            context.notes.append(f"the voters are now {sorted(membership.disks)}{rest}")

    def on_stranger(self, node: int, envelope: Envelope, heartbeat: Heartbeat) -> bool:
        """Returns whether the stranger is now a peer."""
        log = self._context.log
        if envelope.cluster != log.hard_state.cluster:
            if (
                len(log.membership.addresses) == 1
                and self._context.id in heartbeat.membership.addresses
            ):
                raise Evicted(
                    f"node {node} counts this node as a member of cluster {envelope.cluster:016x}, "
                    "but it has founded one alone. Move its data aside, and start it with "
                    f"--cluster {envelope.cluster:016x}"
                )
            return not log.hard_state.cluster and self._admit(node)
        current = heartbeat.leading and envelope.epoch >= log.hard_state.epoch
        return (current or heartbeat.membership.index > log.membership.index) and self._admit(node)

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Only a membership that has committed counts: the sender has applied it."""
        theirs = heartbeat.membership
        if self._context.id in theirs.addresses:
            self._listed_at = max(self._listed_at or 0, theirs.index)
        elif self._listed_at is not None and heartbeat.applied >= theirs.index > self._listed_at:
            self._removal = self._removal or (theirs.index, self._context.awake_ms)

    def on_level_notice(self, level: int) -> None:
        if level > self._context.level_max:
            raise Evicted(
                f"the cluster is at feature level {level}, and this release can follow only "
                f"{self._context.level_max}; upgrade it"
            )

    def check_still_a_member(self) -> None:
        """Stop only after a timeout.

        Whoever asked for the removal here has the answer by then; and if the id has since been
        added again, some peer will have said so.
        """
        if self._removal:
            index, heard_ms = self._removal
            if index < (self._listed_at or 0):
                self._removal = None
            elif self._context.awake_ms - heard_ms >= self._context.timers.timeout_ms:
                raise Evicted("this node has been removed from the cluster")

    def _admit(self, node: int) -> bool:
        self._guests.add(node)
        self._update_peers()
        return True

    def _update_peers(self) -> None:
        context = self._context
        members = self._known.addresses if self._known else context.peers
        context.set_peers(sorted({*members, *self._guests} - {context.id}))
