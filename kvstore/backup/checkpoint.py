"""Take a checkpoint on a running node: its two snapshots, and the cut that completes them.

It holds every write that was acknowledged before it began, except session writes that only a
left-out member has. The caller passes a read barrier, waits for `flushed`, and then tries `Attempt`
with the volumes' newest snapshots until one succeeds.
"""

from collections.abc import Callable
from typing import NamedTuple

from kvstore.api.version import __version__
from kvstore.backup.manifest import Manifest, NodeState
from kvstore.node.node import Node
from kvstore.sessions.state import saved_in
from kvstore.state.state import State
from kvstore.storage.tables import Snapshot
from kvstore_cluster.causal.holdback import HoldBack
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.clocks.vector import covers
from kvstore_cluster.messages import Stamped
from kvstore_cluster.records import Position
from kvstore_cluster.snapshot import Cut
from kvstore_cluster.waiting import Waiter


class Checkpoint(NamedTuple):
    manifest: Manifest
    messages: list[Stamped]  # To apply to the sessions' snapshot, in this order.
    position: Position  # Of the keys' snapshot.


def flushed(node: Node) -> Callable[[], bool]:
    """Returns a test of whether the snapshots hold all that is applied by now.

    Until they do, each call of it asks for a flush.
    """
    wanted = [
        (node.apply_loop.flusher, node.member.applied),
        (node.session_apply_loop.flusher, node.session_apply_loop.state.saved.index),
    ]
    return lambda: all(flusher.has_flushed(index) for flusher, index in wanted)


class Attempt:
    def __init__(self, node: Node, ordered: Snapshot, sessions: Snapshot, waiter: Waiter) -> None:
        """Record this node. Give `finish` whatever the waiter is told."""
        self._node = node
        self._state = State(ordered)
        self._saved = saved_in(sessions)
        self._received = node.session_apply_loop.received_after(self._saved.index)
        node.member.snapshots.start(waiter)

    def finish(self, cut: object, began_ms: float) -> Checkpoint | None:
        """`began_ms` is when the read barrier was asked for, on the cluster's clock."""
        if not isinstance(cut, Cut):
            return None
        in_order = HoldBack(self._saved.vector, bytes_max=1 << 62)
        for message in self._received + cut.in_flight:
            in_order.offer(message)
        if not all(covers(in_order.vector, record.vector) for record in cut.records.values()):
            return None  # A peer has session writes that this node can get only by a merge.
        return Checkpoint(self._manifest(cut, began_ms), in_order.ready, self._state.position)

    def _manifest(self, cut: Cut, began_ms: float) -> Manifest:
        member, counters = self._node.member, self._state.keys.counters
        return Manifest(
            release=__version__,
            cluster=f"{member.cluster:016x}",
            taken_by=member.id,
            taken_ms=max(int(began_ms), hybrid.wall_ms(self._state.position.hlc)),
            revision=counters.revision,
            oldest_revision=counters.floor,
            oldest_ms=hybrid.wall_ms(counters.floor_hlc),
            nodes=[
                NodeState(node, r.index, r.digest, r.vector, sum(map(len, r.channels.values())))
                for node, r in sorted(cut.records.items())
            ],
            left_out=sorted(member.log.membership.addresses.keys() - cut.records.keys()),
        )
