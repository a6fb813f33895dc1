"""Read and write sessions. Each call first waits for the writes that its client has seen."""

from typing import Generic, NamedTuple, TypeVar

from kvstore.api.errors import BehindToken, OutcomeUnknown, Unavailable
from kvstore.api.operations import Range
from kvstore.service.context import RequestContext
from kvstore.service.core import Core, error_for
from kvstore.service.members import MemberService
from kvstore.sessions.state import Version, Write, place_of, session_of
from kvstore.sessions.store import Winner
from kvstore.sessions.writers import Written
from kvstore_cluster.clocks.vector import Vector, join
from kvstore_cluster.waiting import Failure

T = TypeVar("T")


class SessionRead(NamedTuple, Generic[T]):
    found: list[T]
    context: Vector  # A write with this context replaces just what was found.
    shown: Vector  # Covers all that this node can have shown so far.
    more: bool = False


class SessionService:
    def __init__(self, core: Core, members: MemberService) -> None:
        self._core = core
        self._members = members
        self._store = core.node.sessions

    @property
    def id_time_ms(self) -> int | None:
        """The time that a new write's id should have, once all members know such ids."""
        return self._store.now_ms if self._store.takes_ids else None

    async def get(
        self, context: RequestContext, place: bytes, seen: Vector
    ) -> SessionRead[Version]:
        """A key's versions, the winner first."""
        await self._admit(context, place, writes=False)
        if not self._store.has(seen):
            await self._reach(context, seen)
        return SessionRead(*self._store.get(place), self._store.shown)

    async def list_keys(
        self, context: RequestContext, session: bytes, after: bytes | None, limit: int, seen: Vector
    ) -> SessionRead[Winner]:
        await self._admit(context, place := place_of(session), writes=False)
        places = Range.of_prefix(place)
        if after is not None:
            places = places.beyond(place + after, reverse=False)
        await self._reach(context, seen)
        applied = self._store.applied
        winners, more = await self._core.scan(context, self._store.page(places, limit))
        return SessionRead(winners, applied, self._store.shown, more)

    async def write(self, context: RequestContext, write: Write, seen: Vector) -> Written:
        await self._admit(context, write.place, writes=True)
        if write.id and not self._store.takes_ids:
            self._core.require_level("KV-Write-Id")
        self._core.check_long_keys(write)
        needed = join(seen, write.context) if write.context else seen
        if (needed or write.id) and not self._store.has(needed):
            await self._reach(context, needed)
        self._core.check_token(context)  # The request may have been slow to come.
        writing = self._core.start(self._store.write, write, context.deadline_ms)
        began_ms = self._core.runner.now_ms()
        written: Written | Failure = await writing
        self._core.meter.on_waited(context, began_ms, "this node's disk, or a copy on another")
        if written is Failure.UNKNOWN:
            raise OutcomeUnknown("this node's disk did not take the write in time; it may yet")
        if written is Failure.UNAVAILABLE:
            raise Unavailable("this node's disk is too slow; nothing was changed")
        if isinstance(written, Failure):
            raise error_for(written)
        return written

    async def _admit(self, context: RequestContext, place: bytes, writes: bool) -> None:
        if not (caller := context.caller).admin:
            (caller.check_write if writes else caller.check_read)(session_of(place))
        self._members.require_membership()
        await self._core.meter.admit(context, "a session's write" if writes else "a session's read")

    async def _reach(self, context: RequestContext, vector: Vector) -> None:
        while not self._store.has(vector):  # A merge may land before this coroutine resumes.
            began_ms = self._core.runner.now_ms()
            failure = await self._core.start(self._store.reach, vector, context.deadline_ms)
            self._core.meter.on_waited(context, began_ms, "this node to catch up")
            if failure is Failure.UNAVAILABLE:
                raise BehindToken(
                    "this node lacks session writes that the request has seen; try another"
                )
            if failure:
                raise error_for(failure)
            self._core.check_token(context)
