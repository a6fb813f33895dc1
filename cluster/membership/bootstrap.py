"""Turn a set of empty nodes into exactly one cluster.

Once all the nodes have met, all empty, the lowest id makes entry 1: a random cluster id and
everyone's disk id. It tells nobody until that is on its disk. Each node that finds its own disk in
the entry writes the same one, so the cluster outlives its founder from the first moment.

A node whose disk is not listed is new, or has lost its data and with it its promises. It follows
the primary and serves clients, and votes only once a change of membership has admitted that disk.

An empty disk looks like a first start, so founders that all lose their disks found again. That is
harmless while they are the whole cluster. Once it has other members, they would be its rivals. So a
cluster does not grow to where they are no majority, and warns as long as it has any. One founder
whose flags never found is enough to prevent it.
"""

from kvstore_cluster.context import Local
from kvstore_cluster.failure_detector import Presence
from kvstore_cluster.messages import Envelope, Pulse
from kvstore_cluster.records import Entry, Membership


def founding_groups(local: Local, presence: Presence) -> set[tuple[int, ...]]:
    """Each set of members that would found a new cluster if all of them lost their disks."""
    flags = {node: peer.pulse.founders for node, peer in presence.peers.items() if peer.pulse}
    flags[local.id] = local.seed.founders
    members = local.log.membership.addresses
    willing = {node for node in members if flags.get(node) != ()}  # One that has not said may be.
    return {group for group in flags.values() if group and willing.issuperset(group)}


class Founding:
    def __init__(self, local: Local, presence: Presence) -> None:
        self._local = local
        self._presence = presence
        self._willing = local.seed.may_found
        self.rivals: list[int] = []  # Members that could found a second cluster beside this one.
        self._empty_disks: dict[int, int] = {}
        self._levels: dict[int, int] = {}  # The highest that each empty node can follow.
        self._foreign: set[int] = set()

    @property
    def founders(self) -> tuple[int, ...]:
        """What this node's pulses say."""
        local = self._local
        return local.seed.founders if self._willing or local.log.standing.cluster else ()

    def try_to_found(self) -> None:
        local = self._local
        standing = local.log.standing
        disks = {local.id: standing.disk, **self._empty_disks}
        all_met = len(disks) > len(local.peers) and local.id == min(disks)
        if not standing.cluster and self._willing and all_met:
            addresses = {node: local.seed.addresses.get(node, "") for node in sorted(disks)}
            level = min(self._levels.get(node, local.level_max) for node in disks)
            membership = Membership(1, dict(sorted(disks.items())), addresses, level=level)
            self._join(local.new_id(), membership, "founded")

    def on_outsider(self, node: int, envelope: Envelope, pulse: Pulse) -> None:
        """Handle a pulse from a node that does not share a cluster with this one."""
        local = self._local
        self._empty_disks.pop(node, None)
        if not envelope.cluster:
            if pulse.founders != ():
                self._empty_disks[node], self._levels[node] = envelope.disk, pulse.level_max
            return
        if local.seed.wanted not in (0, envelope.cluster):
            self._report_foreign(node, envelope.cluster)
            return
        listed = pulse.membership.disks.get(local.id)
        member = local.id in pulse.membership.addresses
        self._willing &= not member  # This is no first start, whatever the flags say.
        # An addition that is undone would strand the session writes that this node had taken.
        committed = pulse.applied >= pulse.membership.index
        if not (local.log.standing.cluster or member or local.seed.may_found):
            return  # It is waiting to be added.
        if local.log.standing.cluster or (not member and pulse.leading):
            self._report_foreign(node, envelope.cluster)
        elif listed == local.log.standing.disk or (pulse.leading and committed):
            self._join(envelope.cluster, pulse.membership, "joined")

    def check_for_rivals(self) -> None:
        local = self._local
        members = len(local.log.membership.addresses)
        groups = founding_groups(local, self._presence)
        rivals = sorted({node for group in groups if len(group) < members for node in group})
        if rivals and rivals != self.rivals:
            local.notes.append(
                f"the flags of nodes {rivals} would found a second cluster if their disks were "
                f"lost; restart each in turn with --cluster {local.log.standing.cluster:016x}"
            )
        self.rivals = rivals

    def report_standing(self) -> None:
        """Say why this node cannot vote, if it cannot."""
        local = self._local
        if not local.log.standing.cluster:
            if local.seed.wanted:
                local.notes.append(
                    "this data directory is empty: waiting to meet the primary of cluster "
                    f"{local.seed.wanted:016x}. If that has no other member, restore a backup"
                )
            elif local.peers and local.seed.may_found:
                local.notes.append(
                    "this data directory is empty: waiting to meet a primary, or all of nodes "
                    f"{local.peers} if the cluster is new"
                )
        elif not local.voting and local.id not in local.log.membership.read_only:
            local.notes.append(
                "this node will not vote until it has caught up and a majority has admitted its "
                "disk, which is new to the cluster"
            )

    def _join(self, cluster: int, membership: Membership, verb: str) -> None:
        local = self._local
        local.stand(cluster=cluster)
        if membership.index == 1:
            local.log.write(Entry(1, 0, 0, 0, [], membership))
        local.notes.append(f"{verb} cluster {cluster:016x} of nodes {list(membership.addresses)}")
        if local.id not in membership.read_only and not self._votes_in(membership):
            self.report_standing()

    def _votes_in(self, membership: Membership) -> bool:
        return membership.disks.get(self._local.id) == self._local.log.standing.disk

    def _report_foreign(self, node: int, cluster: int) -> None:
        if node not in self._foreign:
            self._foreign.add(node)
            self._local.notes.append(
                f"ignoring node {node}: it belongs to cluster {cluster:016x}, and this node does "
                "not; check --peers and --data"
            )
