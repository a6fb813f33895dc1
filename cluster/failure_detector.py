"""Which peers this node is in touch with.

Being in touch takes both directions: we hear the peer, and its last heartbeat says that it hears
us. Otherwise a primary that can listen but not speak would keep its role for ever.
"""

import math
from dataclasses import dataclass

from kvstore_cluster.context import Context
from kvstore_cluster.messages import Heartbeat


@dataclass(slots=True)
class Peer:
    heard_ms: float = -math.inf
    disk: int = 0
    heartbeat: Heartbeat | None = None  # The latest, while it is of our cluster.
    reported_in_touch: bool = False


class FailureDetector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.peers = context.per_peer("failure detector", Peer)
        self.heartbeats_received = 0
        self._met: set[int] = set()  # The peers that have been in touch since this node started.

    def heard(self, node: int) -> None:
        """Any bytes count, so that a large message on a slow link is not silence."""
        if peer := self.peers.get(node):
            peer.heard_ms = self._context.awake_ms

    def disconnected(self, node: int) -> None:
        self.peers[node].heard_ms = -math.inf

    def on_heartbeat(self, node: int, disk: int, heartbeat: Heartbeat | None) -> None:
        peer = self.peers[node]
        peer.disk, peer.heartbeat = disk, heartbeat
        self.heartbeats_received += 1
        if heartbeat and heartbeat.hears_you:
            self._met.add(node)

    def hears(self, node: int) -> bool:
        peer = self.peers.get(node)
        return (
            peer is not None
            and self._context.awake_ms - peer.heard_ms < self._context.timers.timeout_ms
        )

    def in_touch(self) -> dict[int, Heartbeat]:
        return {
            node: peer.heartbeat
            for node, peer in self.peers.items()
            if peer.heartbeat and peer.heartbeat.hears_you and self.hears(node)
        }

    def voters_in_touch(self) -> dict[int, Heartbeat]:
        return {
            node: heartbeat
            for node, heartbeat in self.in_touch().items()
            if self._context.votes(node, self.peers[node].disk)
        }

    @property
    def awaits_peers(self) -> bool:
        """Whether a peer that has yet to connect could still show that this disk is an old copy."""
        context = self._context
        if not context.has_just_started or len(context.log.membership.disks) == 1:
            return False
        return not self._met.issuperset(context.peers)

    def leads_a_majority(self, node: int) -> bool:
        """Whether that peer says that it is primary, and in touch with a majority."""
        heartbeat = self.peers[node].heartbeat
        return bool(heartbeat and heartbeat.leading and heartbeat.eligible) and self.hears(node)

    def spare_voters(self) -> int:
        """How many voters in touch could go before the majority does. Negative if it has."""
        context = self._context
        return len(self.voters_in_touch()) + context.voting - context.log.membership.majority

    def below_level(self, level: int) -> list[int]:
        """The other members that are not in touch, or have not said that they can follow it."""
        context, in_touch = self._context, self.in_touch()
        others = sorted(context.log.membership.addresses.keys() - {context.id})
        return [node for node in others if node not in in_touch or in_touch[node].level_max < level]

    def report_changes(self) -> None:
        in_touch = self.in_touch()
        for node, peer in self.peers.items():
            if peer.reported_in_touch != (node in in_touch):
                peer.reported_in_touch = node in in_touch
                self._context.notes.append(f"{'found' if node in in_touch else 'lost'} node {node}")
