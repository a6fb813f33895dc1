"""Turn a set of empty nodes into exactly one cluster.

Once all the nodes have met, all empty, the lowest id makes entry 1: a random cluster id and
everyone's disk id. It tells nobody until that is on its disk. Each node that finds its own disk in
the entry writes the same one, so the cluster outlives its founder from the first moment.

A node whose disk is not listed has lost its data. It follows the primary and serves clients, but
never votes: it has forgotten what it promised and acknowledged.
"""

from cluster.local import Local
from cluster.messages import Envelope, Pulse
from cluster.records import Entry, Membership


class Founding:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._empty_disks: dict[int, int] = {}
        self._foreign: set[int] = set()

    def try_to_found(self) -> None:
        local = self._local
        standing = local.log.standing
        disks = {local.id: standing.disk, **self._empty_disks}
        if not standing.cluster and len(disks) > len(local.peers) and local.id == min(disks):
            self._join(local.new_id(), Membership(1, dict(sorted(disks.items()))), "founded")

    def on_outsider(self, node: int, envelope: Envelope, pulse: Pulse) -> None:
        """Handle a pulse from a node that does not share a cluster with this one."""
        local = self._local
        if not envelope.cluster:
            self._empty_disks[node] = envelope.disk
            return
        self._empty_disks.pop(node, None)
        listed = pulse.membership.disks.get(local.id)
        if local.log.standing.cluster or (listed is None and pulse.leading):
            self._report_foreign(node, envelope.cluster)
        elif listed == local.log.standing.disk or pulse.leading:
            self._join(envelope.cluster, pulse.membership, "joined")

    def report_standing(self) -> None:
        """Say why this node cannot vote, if it cannot."""
        local = self._local
        if not local.log.standing.cluster:
            if local.peers:
                local.notes.append(
                    "this data directory is empty: waiting to meet a primary, or all of nodes "
                    f"{local.peers} if the cluster is new"
                )
        elif not local.voting:
            local.notes.append(
                "this node will serve but never vote: its disk is not the one that the cluster "
                "knows, so it may have forgotten writes and promises"
            )

    def _join(self, cluster: int, membership: Membership, verb: str) -> None:
        local = self._local
        local.stand(cluster=cluster)
        if membership.index == 1:
            local.log.write(Entry(1, 0, 0, 0, [], membership))
        local.notes.append(f"{verb} cluster {cluster:016x} of nodes {list(membership.disks)}")
        self.report_standing()

    def _report_foreign(self, node: int, cluster: int) -> None:
        if node not in self._foreign:
            self._foreign.add(node)
            self._local.notes.append(
                f"ignoring node {node}: it belongs to cluster {cluster:016x}, and this node does "
                "not; check --peers and --data"
            )
