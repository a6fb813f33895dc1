"""Read and write this node's copy of the sessions. None of it needs another node.

Wait with `reach` for a request's causal position and context; then read, or write.
"""

from typing import NamedTuple

from kvstore.api import limits
from kvstore.api.errors import (
    DiskFull,
    InvalidRequest,
    MistimedWrite,
    Overloaded,
    TooLarge,
    Unavailable,
)
from kvstore.api.operations import Range
from kvstore.sessions.apply_loop import SessionApplyLoop
from kvstore.sessions.state import Version, Write, key_of, time_of
from kvstore.state.steps import Steps
from kvstore_cluster import levels
from kvstore_cluster.clocks.vector import Vector, join
from kvstore_cluster.member import Member
from kvstore_cluster.waiting import Waiter


class Winner(NamedTuple):
    key: bytes
    version: Version
    conflicts: int  # How many other concurrent versions the key has.


class SessionStore:
    def __init__(self, member: Member, apply_loop: SessionApplyLoop) -> None:
        self._member = member
        self._apply_loop = apply_loop
        self.has = apply_loop.has
        self.reach = apply_loop.reach
        self._in_flight: dict[bytes, list[int]] = {}  # By place: sizes of unanswered writes.

    @property
    def shown(self) -> Vector:
        """Covers everything that a read can have seen so far."""
        return self._apply_loop.shown

    @property
    def applied(self) -> Vector:
        return self._apply_loop.state.saved.vector

    @property
    def takes_ids(self) -> bool:
        """Whether all members know write ids. If our log lags, a peer's heartbeat tells us."""
        member = self._member
        return member.context.level >= levels.NEWEST or any(
            heartbeat.membership.level >= levels.NEWEST
            for heartbeat in member.detector.in_touch().values()
        )

    @property
    def now_ms(self) -> int:
        """The time that a new write's id should have."""
        return self._apply_loop.id_window.now_ms

    def write(self, write: Write, deadline_ms: float, waiter: Waiter) -> None:
        """The result is a `Written`. With an id, `reach` first even if the vector is empty."""
        if write.id:
            self._check_id(write)
        if write.value is not None:
            if not self._member.node_info.has_room:
                raise DiskFull("this node's disk is nearly full; deletes work")
            if write.context is not None:
                self._check_version_limits(write.place, write.value, write.context, write.id)
                waiter = _InFlightWrite(self._in_flight, write.place, len(write.value), waiter)
        self._apply_loop.writers.submit(write, deadline_ms, waiter)

    def get(self, place: bytes) -> tuple[list[Version], Vector]:
        """A key's live versions, the winner first, and the context that covers them."""
        versions = self._apply_loop.state.versions(place)
        context: Vector = {}
        for version in versions:
            context = join(context, {version.sender: version.count})
        return self._live(versions), context

    def page(self, places: Range, limit: int) -> Steps[tuple[list[Winner], bool]]:
        """The winner of each key, and whether there are more."""
        winners: list[Winner] = []
        size = 0
        for place, versions in self._apply_loop.state.each(places):
            if live := self._live(versions):
                if len(winners) >= limit or size >= limits.PAGE_BYTES_MAX:
                    return winners, True
                winners.append(Winner(key_of(place), live[0], conflicts=len(live) - 1))
                size += len(place) + len(live[0].value)
            yield 2
        return winners, False

    def _live(self, versions: list[Version]) -> list[Version]:
        if not any(version.expires_ms for version in versions):
            return versions
        past_ms = self._member.discipline.surely_past_ms()
        return [version for version in versions if not 0 < version.expires_ms <= past_ms]

    def _check_id(self, write: Write) -> None:
        if not self.has({}):  # This node's own promises may be in the part not yet replayed.
            raise Unavailable("this node is replaying its sessions' log")
        member = self._member
        may_be_old_copy = not member.context.clock_is_set and member.detector.awaits_peers
        if may_be_old_copy or not member.discipline.has_had_time:  # It could take a forgotten id.
            raise Unavailable("this node has yet to learn the cluster's time")
        if write.context is None:
            raise InvalidRequest(
                "a write with a KV-Write-Id needs the KV-Context of a read, or a late copy would "
                "replace later writes"
            )
        if not self._apply_loop.id_window.takes(id_ms := time_of(write.id)):
            age_s = (self.now_ms - id_ms) / 1000
            raise MistimedWrite(
                f"the time in this KV-Write-Id is {abs(age_s):,.0f} s "
                f"{'behind' if age_s > 0 else 'ahead of'} the cluster's, and the limit is "
                f"{limits.WRITE_ID_S} s; this copy was not applied. Take a new write's time from "
                "KV-Time"
            )

    def _check_version_limits(self, place: bytes, value: bytes, context: Vector, id: bytes) -> None:
        versions = self._apply_loop.state.versions(place)
        kept = [v for v in versions if not (v.is_in(context) or (id and v.id == id))]
        sizes = [len(value), *(len(version.value) for version in kept)]
        if _exceeds_version_limits(sizes):
            raise TooLarge(
                "the key has too many concurrent versions; read it with all=true, and write their "
                "merge with that read's KV-Context"
            )
        if place in self._in_flight and _exceeds_version_limits(sizes + self._in_flight[place]):
            raise Overloaded("too many concurrent writes to this key are waiting; slow down")


class _InFlightWrite:
    """Counts a write toward its key's limits until it is answered."""

    __slots__ = ("_in_flight", "_place", "_size", "_waiter")

    def __init__(
        self, in_flight: dict[bytes, list[int]], place: bytes, size: int, waiter: Waiter
    ) -> None:
        self._in_flight, self._place, self._size, self._waiter = in_flight, place, size, waiter
        in_flight.setdefault(place, []).append(size)

    def set_result(self, result: object) -> None:
        (sizes := self._in_flight[self._place]).remove(self._size)
        if not sizes:
            del self._in_flight[self._place]
        self._waiter.set_result(result)


def _exceeds_version_limits(sizes: list[int]) -> bool:
    return (
        len(sizes) > limits.SESSION_VERSIONS_MAX or sum(sizes) > limits.SESSION_VERSIONS_BYTES_MAX
    )
