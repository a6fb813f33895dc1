"""Bootstrap: turn a set of empty nodes, its founders, into exactly one cluster.

Once all the nodes have met, all empty, the lowest id makes entry 1: a random cluster id and
everyone's disk id. It tells nobody until that is on its disk. Each node that finds its own disk in
the entry writes the same one, so the cluster outlives its founder from the first moment.

A node whose disk is not listed is new, or has lost its data and with it its promises. It follows
the primary and serves clients, and votes only once a change of membership has admitted that disk.

An empty disk looks like a first start, so founders that all lose their disks bootstrap again. That
is harmless while they are the whole cluster. Once it has other members, they would start a rival
cluster. So a cluster refuses to grow so far that they are no majority, and warns while they could.
One founder that is restarted with `--cluster` is enough to prevent it.
"""

from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.messages import Envelope, Heartbeat
from kvstore_cluster.records import Entry, Membership


def bootstrap_groups(context: Context, detector: FailureDetector) -> set[tuple[int, ...]]:
    """Each set of members that would bootstrap a new cluster if all of them lost their disks."""
    flags = {
        node: peer.heartbeat.founders for node, peer in detector.peers.items() if peer.heartbeat
    }
    flags[context.id] = context.initial_peers.founders
    members = context.log.membership.addresses
    willing = {node for node in members if flags.get(node) != ()}  # One that has not said may be.
    return {group for group in flags.values() if group and willing.issuperset(group)}


class Bootstrap:
    def __init__(self, context: Context, detector: FailureDetector) -> None:
        self._context = context
        self._detector = detector
        self._willing = context.initial_peers.may_bootstrap
        self.rivals: list[int] = []  # Members that could found a second cluster beside this one.
        self._empty_disks: dict[int, int] = {}
        self._levels: dict[int, int] = {}  # The highest that each empty node can follow.
        self._foreign: set[int] = set()

    @property
    def founders(self) -> tuple[int, ...]:
        """With whom this node would bootstrap a cluster on an empty disk. Heartbeats carry it."""
        context = self._context
        return (
            context.initial_peers.founders
            if self._willing or context.log.hard_state.cluster
            else ()
        )

    def try_to_bootstrap(self) -> None:
        """Start the cluster, if every initial peer is empty and this node has the lowest id."""
        context = self._context
        hard_state = context.log.hard_state
        disks = {context.id: hard_state.disk, **self._empty_disks}
        all_met = len(disks) > len(context.peers) and context.id == min(disks)
        if not hard_state.cluster and self._willing and all_met:
            addresses = {
                node: context.initial_peers.addresses.get(node, "") for node in sorted(disks)
            }
            level = min(self._levels.get(node, context.level_max) for node in disks)
            membership = Membership(1, dict(sorted(disks.items())), addresses, level=level)
            self._join(context.new_id(), membership, "founded")

    def on_outsider(self, node: int, envelope: Envelope, heartbeat: Heartbeat) -> None:
        """Handle a heartbeat from a node that does not share a cluster with this one."""
        context = self._context
        self._empty_disks.pop(node, None)
        if not envelope.cluster:
            if heartbeat.founders != ():
                self._empty_disks[node], self._levels[node] = envelope.disk, heartbeat.level_max
            return
        if context.initial_peers.wanted not in (0, envelope.cluster):
            self._report_foreign(node, envelope.cluster)
            return
        listed = heartbeat.membership.disks.get(context.id)
        member = context.id in heartbeat.membership.addresses
        self._willing &= not member  # This is no first start, whatever the flags say.
        # An addition that is undone would strand the session writes that this node had taken.
        committed = heartbeat.applied >= heartbeat.membership.index
        if not (context.log.hard_state.cluster or member or context.initial_peers.may_bootstrap):
            return  # It is waiting to be added.
        if context.log.hard_state.cluster or (not member and heartbeat.leading):
            self._report_foreign(node, envelope.cluster)
        elif listed == context.log.hard_state.disk or (heartbeat.leading and committed):
            self._join(envelope.cluster, heartbeat.membership, "joined")

    def check_for_rivals(self) -> None:
        context = self._context
        members = len(context.log.membership.addresses)
        groups = bootstrap_groups(context, self._detector)
        rivals = sorted({node for group in groups if len(group) < members for node in group})
        if rivals and rivals != self.rivals:
            context.notes.append(
                f"the flags of nodes {rivals} would found a second cluster if their disks were "
                f"lost; restart each in turn with --cluster {context.log.hard_state.cluster:016x}"
            )
        self.rivals = rivals

    def report_missing_vote(self) -> None:
        """Say why this node cannot vote, if it cannot."""
        context = self._context
        if not context.log.hard_state.cluster:
            if context.initial_peers.wanted:
                context.notes.append(
                    "this data directory is empty: waiting to meet the primary of cluster "
                    f"{context.initial_peers.wanted:016x}. If that has no other member, "
                    "restore a backup"
                )
            elif context.peers and context.initial_peers.may_bootstrap:
                context.notes.append(
                    "this data directory is empty: waiting to meet a primary, or all of nodes "
                    f"{context.peers} if the cluster is new"
                )
        elif not context.voting and context.id not in context.log.membership.read_only:
            context.notes.append(
                "this node will not vote until it has caught up and a majority has admitted its "
                "disk, which is new to the cluster"
            )

    def _join(self, cluster: int, membership: Membership, verb: str) -> None:
        context = self._context
        context.update_hard_state(cluster=cluster)
        if membership.index == 1:
            context.log.write(Entry(1, 0, 0, 0, [], membership))
        context.notes.append(f"{verb} cluster {cluster:016x} of nodes {list(membership.addresses)}")
        has_vote = membership.disks.get(context.id) == context.log.hard_state.disk
        if context.id not in membership.read_only and not has_vote:
            self.report_missing_vote()

    def _report_foreign(self, node: int, cluster: int) -> None:
        if node not in self._foreign:
            self._foreign.add(node)
            self._context.notes.append(
                f"ignoring node {node}: it belongs to cluster {cluster:016x}, and this node does "
                "not; check --peers and --data"
            )
