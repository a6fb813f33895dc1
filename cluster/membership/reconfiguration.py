"""Change the membership, on the primary.

A change adds or removes one voter, so any two majorities of consecutive memberships meet. It takes
effect once it is in a node's log, and starts only when the last one, and an entry of this epoch,
have committed (Ongaro's thesis, chapter 4, with its later correction).

A node is added without a vote, and gets one when it has caught up. A known node with a new disk is
a new member: its old disk is removed in one change, and the new one added in a second. The primary
does all that by itself. It never removes itself, but hands its role over first.

Raising the feature level is a change too, so no member can be added while it is being decided.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kvstore_cluster.causal.multicast import CausalMulticast
from kvstore_cluster.clocks.vector import Vector, covers
from kvstore_cluster.context import Context
from kvstore_cluster.failure_detector import FailureDetector
from kvstore_cluster.membership.bootstrap import bootstrap_groups
from kvstore_cluster.messages import PrimaryCall, PrimaryReply
from kvstore_cluster.records import Membership
from kvstore_cluster.total_order.replication import Replication

MEMBERS_MAX = 32


class Add(Struct, array_like=True, tag=True):
    node: int
    address: str
    read_only: bool = False


class Remove(Struct, array_like=True, tag=True):
    node: int


class Refusal(Struct, array_like=True):
    reason: str
    for_safety: bool = False


encode = msgspec.msgpack.Encoder().encode
_decode_change = msgspec.msgpack.Decoder(Add | Remove).decode


class ChangeResult(Struct, array_like=True):
    membership: Membership
    refusal: Refusal | None = None


decode_result = msgspec.msgpack.Decoder(ChangeResult).decode


class Reconfiguration:
    def __init__(
        self,
        context: Context,
        detector: FailureDetector,
        replication: Replication,
        causal: CausalMulticast,
    ) -> None:
        self._causal = causal
        self._context = context
        self._detector = detector
        self._replication = replication
        self._asked: dict[tuple[int, int], tuple[Add | Remove, float]] = {}  # With deadlines.
        self._last_commit = 0  # As of a heartbeat ago. A node that has this much has caught up.
        # Causal messages must be copied too. Each vector is fixed when it is first needed, because
        # a target that moved with new messages might never be reached.
        self._to_join: dict[int, Vector] = {}  # By disk: what it must have before it votes.
        self._to_leave: dict[int, Vector] = {}  # By node: what another must have before it goes.
        self.must_leave = False  # Someone is waiting for this very node to be removed.

    def on_call(self, node: int, call: PrimaryCall) -> None:
        deadline_ms = self._context.now_ms + call.wait_ms
        self._asked[node, call.number] = _decode_change(call.payload), deadline_ms

    def next_membership(self) -> Membership | None:
        """Call it each heartbeat, and append what it returns at once."""
        log = self._context.log
        last_commit, self._last_commit = self._last_commit, log.commit
        self.must_leave = False
        self._asked = {who: it for who, it in self._asked.items() if it[1] > self._context.now_ms}
        if not self._asked:
            self._to_leave.clear()
        if not self._may_change():
            return None
        for (node, number), (change, _) in list(self._asked.items()):
            result = self._add(change) if isinstance(change, Add) else self._remove(change.node)
            if isinstance(result, Refusal) or result == log.membership:
                del self._asked[node, number]
                reply = ChangeResult(
                    log.membership, result if isinstance(result, Refusal) else None
                )
                self._context.send(node, PrimaryReply(number, encode(reply)))
            elif result:
                return replace(result, members_index=0)
        if changed := self._admit_a_disk(max(last_commit, log.membership.index)):
            return replace(changed, members_index=0)
        return self._raise_level()

    def _raise_level(self) -> Membership | None:
        old, level = self._context.log.membership, self._context.level_max
        if old.level >= level or self._detector.below_level(level):
            return None
        return replace(old, level=level, members_index=old.members_index or old.index)

    def _may_change(self) -> bool:
        log = self._context.log
        return self._replication.established and log.commit >= log.membership.index

    def _add(self, add: Add) -> Membership | Refusal:
        """The membership with that node added, or at its new address."""
        context, old = self._context, self._context.log.membership
        if add.node not in old.addresses:
            if len(old.addresses) >= MEMBERS_MAX:
                return Refusal(f"a cluster has at most {MEMBERS_MAX} members")
            own = context.address if len(old.addresses) == 1 else old.addresses[context.id]
            if not own:
                return Refusal(f"node {context.id} has no peer port; restart it with --peer-listen")
            if refusal := self._check_founders(add):
                return refusal
            addresses = old.addresses | {context.id: own, add.node: add.address}
            read_only = sorted({*old.read_only, add.node}) if add.read_only else old.read_only
            changed = replace(old, addresses=addresses, read_only=read_only)
        elif add.read_only != (add.node in old.read_only):
            return Refusal(f"node {add.node} is a member of the other kind; remove it first")
        elif old.addresses[add.node] == add.address:
            return old
        elif add.node == context.id or add.node in self._detector.in_touch():
            return Refusal(f"node {add.node} is already running, at {old.addresses[add.node]}")
        else:
            changed = replace(old, addresses=old.addresses | {add.node: add.address})
        if list(changed.addresses.values()).count(add.address) > 1:
            return Refusal(f"another member is at {add.address}")
        return changed

    def _check_founders(self, add: Add) -> Refusal | None:
        """Refuse the member with which a second cluster could be founded by a minority."""
        context, old = self._context, self._context.log.membership
        flag = f"--cluster {context.log.hard_state.cluster:016x}"
        if len(old.addresses) == 1 and context.initial_peers.founders:
            return Refusal(
                f"node {context.id} is alone, and its flags could found a second cluster if it "
                f"lost its disk; first restart it with {flag}"
            )
        voters_after = len(old.addresses) - len(old.read_only) + 1
        for group in sorted(bootstrap_groups(context, self._detector)):
            if not add.read_only and voters_after == 2 * len(group):
                return Refusal(
                    f"nodes {list(group)} would no longer be a majority, and their flags would "
                    "found a second cluster if they lost their disks; first restart them, one at "
                    f"a time, with {flag}"
                )
        return None

    def _remove(self, node: int) -> Membership | Refusal | None:
        """None while the node is the primary, or no other member has its session messages."""
        old = self._context.log.membership
        changed = replace(
            _without_vote(old, node),
            addresses={other: address for other, address in old.addresses.items() if other != node},
            read_only=[other for other in old.read_only if other != node],
        )
        if not self._keeps_a_majority(changed):
            reason = f"without node {node}, the voters that are up would not be a majority"
            return Refusal(reason, for_safety=True)
        vectors = {
            other: heartbeat.vector for other, heartbeat in self._detector.in_touch().items()
        }
        vectors[self._context.id] = self._causal.vector
        must_survive = self._to_leave.setdefault(node, vectors.pop(node, {}))
        if not any(covers(vector, must_survive) for vector in vectors.values()):
            return None
        if node == self._context.id:
            self.must_leave = True
            return None
        return changed

    def _admit_a_disk(self, needed_index: int) -> Membership | None:
        """Give the vote to a member that has caught up. Its old disk, if any, loses it first."""
        old = self._context.log.membership
        for node, heartbeat in self._detector.in_touch().items():
            disk = self._detector.peers[node].disk
            wanted = node in old.addresses and node not in old.read_only
            if not wanted or old.disks.get(node) == disk:
                continue
            vector = self._to_join.setdefault(disk, self._causal.vector)
            if self._replication.has(node, disk, needed_index) and covers(heartbeat.vector, vector):
                if node not in old.disks:
                    return replace(old, disks=old.disks | {node: disk})
                if self._keeps_a_majority(changed := _without_vote(old, node)):
                    return changed
        return None

    def _keeps_a_majority(self, changed: Membership) -> bool:
        up = {self._context.id, *self._detector.voters_in_touch()}
        return len(up & changed.disks.keys()) >= changed.majority


def _without_vote(membership: Membership, node: int) -> Membership:
    disks = {other: disk for other, disk in membership.disks.items() if other != node}
    return replace(membership, disks=disks)
