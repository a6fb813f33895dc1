"""Where the other nodes are.

The membership has each address as it was when the node was added, and `--peers` may have changed
it since. So these count, in this order: this node's own flags, what a peer says of itself, what the
node that let this one join knew, and the newest membership.
"""

from kvstore.api import addresses
from kvstore.api.addresses import Address
from kvstore_cluster.member import Member


class Whereabouts:
    def __init__(
        self, member: Member, from_flags: dict[int, str], at_start: dict[int, str]
    ) -> None:
        self._member = member
        self._from_flags = dict(from_flags)
        self._at_start = at_start
        self._from_join: dict[int, str] = {}
        if addresses.parse(own := from_flags[member.id]).host in ("0.0.0.0", "::"):
            del self._from_flags[member.id]  # Nobody could dial it.
        else:
            member.update_node_info(peer=own)

    def on_joined(self, known: dict[int, str]) -> None:
        self._from_join = known

    def known(self) -> dict[int, str]:
        member, known = self._member, dict(self._at_start)
        heard = {n: peer.heartbeat for n, peer in member.detector.peers.items() if peer.heartbeat}
        memberships = [member.log.membership, *(it.membership for it in heard.values())]
        for membership in sorted(memberships, key=lambda it: it.index):
            known |= {node: address for node, address in membership.addresses.items() if address}
        own_words = {node: it.node_info.peer for node, it in heard.items() if it.node_info.peer}
        return known | self._from_join | own_words | self._from_flags

    def dialable(self) -> dict[int, Address]:
        member, known = self._member, self.known()
        nodes = member.peers if member.cluster else known.keys() - {member.id}
        return {node: addresses.parse(known[node]) for node in nodes if known.get(node)}
