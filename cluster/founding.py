"""Turn a set of empty nodes into exactly one cluster.

Once all the nodes have met, all empty, the lowest id makes entry 1: a random cluster id and
everyone's disk id. It tells nobody until that is on its disk. Each node that finds its own disk in
the entry writes the same one, so the cluster outlives its founder from the first moment.

A node whose disk is not listed is new, or has lost its data and with it its promises. It follows
the primary and serves clients, and votes only once a change of membership has admitted that disk.
"""

from cluster.local import Local
from cluster.messages import Envelope, Pulse
from cluster.records import Entry, Membership


class Founding:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._empty_disks: dict[int, int] = {}
        self._levels: dict[int, int] = {}  # The highest that each empty node can follow.
        self._foreign: set[int] = set()

    def try_to_found(self) -> None:
        local = self._local
        standing = local.log.standing
        disks = {local.id: standing.disk, **self._empty_disks}
        all_met = len(disks) > len(local.peers) and local.id == min(disks)
        if not standing.cluster and local.seed.may_found and all_met:
            addresses = {node: local.seed.addresses.get(node, "") for node in sorted(disks)}
            level = min(self._levels.get(node, local.level_max) for node in disks)
            membership = Membership(1, dict(sorted(disks.items())), addresses, level=level)
            self._join(local.new_id(), membership, "founded")

    def on_outsider(self, node: int, envelope: Envelope, pulse: Pulse) -> None:
        """Handle a pulse from a node that does not share a cluster with this one."""
        local = self._local
        if not envelope.cluster:
            self._empty_disks[node], self._levels[node] = envelope.disk, pulse.level_max
            return
        self._empty_disks.pop(node, None)
        listed = pulse.membership.disks.get(local.id)
        member = local.id in pulse.membership.addresses
        # An addition that is undone would strand the session writes that this node had taken.
        committed = pulse.applied >= pulse.membership.index
        if not (local.log.standing.cluster or member or local.seed.may_found):
            return  # It is waiting to be added.
        if local.log.standing.cluster or (not member and pulse.leading):
            self._report_foreign(node, envelope.cluster)
        elif listed == local.log.standing.disk or (pulse.leading and committed):
            self._join(envelope.cluster, pulse.membership, "joined")

    def report_standing(self) -> None:
        """Say why this node cannot vote, if it cannot."""
        local = self._local
        if not local.log.standing.cluster:
            if local.peers and local.seed.may_found:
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
