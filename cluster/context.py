"""What the protocols of one node share: its log, its view of time, and its outgoing effects."""

from collections import deque
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from kvstore_cluster import levels
from kvstore_cluster.lanes import Lanes
from kvstore_cluster.messages import Envelope, Message
from kvstore_cluster.records import Rollback
from kvstore_cluster.timers import Timers
from kvstore_cluster.total_order.log import Log

T = TypeVar("T")


class InitialPeers(NamedTuple):
    """Whom a node talks to until its log has a membership."""

    addresses: dict[int, str]  # Its own too.
    may_bootstrap: bool = True  # Whether it may help to start a new cluster now.
    cluster: int = 0  # The one that it is known to belong to, even if its log is gone.
    founders: tuple[int, ...] = ()  # With whom its flags would bootstrap one, on a new disk.
    wanted: int = 0  # The only cluster that its flags let it belong to, if they name one.

    @classmethod
    def of_flags(
        cls, addresses: dict[int, str], joins: bool = False, wanted: int = 0
    ) -> "InitialPeers":
        founders = () if joins or wanted else tuple(sorted(addresses))
        return cls(addresses, bool(founders), founders=founders, wanted=wanted)

    def back_to(self, cluster: int, addresses: dict[int, str]) -> "InitialPeers":
        """For a node that has lost its log, but knows where it belongs."""
        return self._replace(
            addresses=addresses | self.addresses, may_bootstrap=False, cluster=cluster
        )


class Context:
    def __init__(
        self,
        log: Log,
        initial_peers: InitialPeers,
        timers: Timers,
        random: Random,
        level_max: int = levels.NEWEST,
    ) -> None:
        self.id = log.hard_state.node
        self.initial_peers = initial_peers
        self.address = initial_peers.addresses.get(self.id, "")
        self.peers = sorted(initial_peers.addresses.keys() - {self.id})
        self._per_peer: dict[str, tuple[dict[int, Any], Callable[[], Any]]] = {}
        self.log = log
        self._tip_at_start = log.tip
        self.was_rolled_back = bool(log.hard_state.rollback)  # Stays set for the whole run.
        self.timers = timers
        self.random = random
        self.run = self.new_id()  # Names this run of the node, from its start to its stop.
        self.level_max = level_max  # The highest feature level that this node can follow.
        self.now_ms = 0.0  # Monotonic. Requests' deadlines and log time use it.
        self.wall_ms = 0.0  # The system's. It may be wrong, and may jump.
        self.clock_ms = 0.0  # The cluster's; but only a guess until it is set.
        self.clock_is_set = False
        self.awake_ms = 0.0  # Leaves out this node's own stalls. Protocol timers use it.
        self.quick_disk = False  # Whether a sync takes less time than a message does.
        self.wake_soon = False  # Asks the driver for an `advance` within `timers.soon_ms`.
        self.outbox: list[tuple[int, Envelope]] = []
        self.loopback: deque[Envelope] = deque()
        self.notes: list[str] = []  # One line each, for the operator.
        self._unsynced: deque[tuple[int, int, Envelope]] = deque()
        self.lanes = Lanes(self)  # For messages that may be large.

    def set_time(self, now_ms: float, wall_ms: float) -> None:
        passed_ms, most_ms = now_ms - self.now_ms, 2 * self.timers.heartbeat_ms
        self.awake_ms += passed_ms if passed_ms < most_ms else most_ms
        self.now_ms = now_ms
        self.wall_ms = wall_ms

    def per_peer(self, name: str, make: Callable[[], T]) -> dict[int, T]:
        """A dict that always has one item for each peer. It replaces the last of that name."""
        items = {node: make() for node in self.peers}
        self._per_peer[name] = items, make
        return items

    def set_peers(self, peers: list[int]) -> None:
        self.peers = peers
        for items, make in self._per_peer.values():
            kept = {node: items[node] if node in items else make() for node in peers}
            items.clear()
            items.update(kept)

    def votes(self, node: int, disk: int) -> bool:
        return self.log.membership.disks.get(node) == disk

    @property
    def voting(self) -> bool:
        return self.votes(self.id, self.log.hard_state.disk)

    @property
    def level(self) -> int:
        """The feature level in this node's log. Every member can follow it."""
        return self.log.membership.level

    @property
    def has_just_started(self) -> bool:
        """Whether a peer that is up may not have had the time to connect yet."""
        first_step_ms = 2 * self.timers.heartbeat_ms  # What the first `set_time` counts.
        return self.awake_ms < first_step_ms + self.timers.timeout_ms

    @property
    def has_new_entries(self) -> bool:
        """Whether the log has taken an entry in this run."""
        return self.log.tip is not self._tip_at_start

    def request_soon_timer(self) -> None:
        self.wake_soon = True

    def new_id(self) -> int:
        return self.random.randrange(1, 1 << 63)

    def update_hard_state(self, **changes: object) -> None:
        """Change this node's hard state. It reaches the disk with the next sync."""
        self.log.write(replace(self.log.hard_state, **changes))

    def disown_disk(self, evidence: str) -> None:
        """Take a new disk id, because this disk has lost what others count on it for."""
        self.was_rolled_back = True
        self.update_hard_state(disk=self.new_id(), rollback=Rollback.NONE)
        self.notes.append(
            f"this node has given up its vote until it has caught up: {evidence}, so the disk has "
            "lost writes or is an old copy"
        )

    def suspend_vote(self, rollback: Rollback, evidence: str) -> None:
        """Record that this disk is an old copy, but keep its id for now. See `suspension`."""
        if not self.log.hard_state.rollback:
            self.was_rolled_back = True
            self.update_hard_state(rollback=rollback)
            self.notes.append(
                f"{evidence}, so the disk is an old copy. This node now votes only if the others "
                "cannot elect a primary without it, and is repaired once they can spare it"
            )

    def send(self, node: int, message: Message) -> None:
        self._post(node, self.envelope(message))

    def send_once_synced(self, node: int, message: Message) -> None:
        """Send when everything that was written to the log so far is on disk."""
        self._unsynced.append((self.log.writes, node, self.envelope(message)))
        self.release_synced()

    def release_synced(self) -> None:
        while self._unsynced and self._unsynced[0][0] <= self.log.writes_synced:
            _, node, envelope = self._unsynced.popleft()
            self._post(node, envelope)

    def envelope(self, message: Message) -> Envelope:
        hard_state = self.log.hard_state
        return Envelope(hard_state.cluster, hard_state.disk, hard_state.epoch, message)

    def _post(self, node: int, envelope: Envelope) -> None:
        if node == self.id:
            self.loopback.append(envelope)
        else:
            self.outbox.append((node, envelope))
