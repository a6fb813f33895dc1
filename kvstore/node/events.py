"""Remember when this node saw the cluster change. A restart empties the list."""

from collections import deque
from typing import Literal, NamedTuple

from kvstore.api import limits
from kvstore_cluster.member import Member

Kind = Literal[
    "started", "primary", "no_primary", "added", "removed", "unreachable", "reachable",
    "disk_full", "disk_has_room",
]  # fmt: skip


class Event(NamedTuple):
    clock_ms: float
    kind: Kind
    node: int | None = None
    epoch: int | None = None  # Of a new primary.


class EventLog:
    def __init__(self, member: Member) -> None:
        self.events: deque[Event] = deque(maxlen=limits.ACTIVITY_EVENTS_MAX)
        self._member = member
        self._reign: tuple[int, int] | None = None  # The primary and its epoch.
        self._members: set[int] = set()
        # Of the nodes that this one has heard from since it started:
        self._is_reachable: dict[int, bool] = {}
        self._has_room: dict[int, bool] = {}

    def on_tick(self) -> None:
        member = self._member
        if not self.events:
            self._add("started", member.id)
        infos = {node: it.node_info for node, it in member.detector.in_touch().items()}
        self._compare_members()
        for node in sorted(self._is_reachable.keys() | infos.keys()):
            if self._is_reachable.get(node, True) != (node in infos):
                self._add("reachable" if node in infos else "unreachable", node)
            self._is_reachable[node] = node in infos
        for node, info in (*infos.items(), (member.id, member.node_info)):
            if self._has_room.get(node, True) != info.has_room:
                self._add("disk_has_room" if info.has_room else "disk_full", node)
            self._has_room[node] = info.has_room
        self._compare_primary()

    def _compare_members(self) -> None:
        members = set(self._member.log.membership.addresses)
        if self._members:
            for node in sorted(members - self._members):
                self._add("added", node)
            for node in sorted(self._members - members):
                self._add("removed", node)
                self._is_reachable.pop(node, None)
        self._members = members

    def _compare_primary(self) -> None:
        primary = self._member.bully.primary
        reign = None if primary is None else (primary, self._member.log.hard_state.epoch)
        if reign and reign != self._reign:
            self._add("primary", *reign)
        elif self._reign and not reign:
            self._add("no_primary")
        self._reign = reign

    def _add(self, kind: Kind, node: int | None = None, epoch: int | None = None) -> None:
        self.events.append(Event(self._member.context.clock_ms, kind, node, epoch))
