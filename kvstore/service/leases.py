"""Look at leases. `Service.write` renews and revokes them."""

from collections.abc import Iterator
from heapq import heappop, heappush

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import Forbidden
from kvstore.api.operations import END, Command, Grant, Range
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.state import lease_commands, listing
from kvstore.state.budget import Budget
from kvstore.state.results import Outcome
from kvstore.state.steps import Steps


class LeaseService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._member = core.node.member

    async def grant(
        self, context: RequestContext, grant: Grant, idempotency_key: bytes = b""
    ) -> Outcome:
        context.caller.check(grant)
        lease_commands.check_limits(grant, self._core.state)
        return await self._core.write(context, Command(grant, idempotency_key))

    async def get(
        self, context: RequestContext, lease: int, with_keys: bool = False
    ) -> tuple[listing.OwnedLease, list[bytes]]:
        core = self._core
        await core.read_barrier(context)
        if not context.caller.admin:
            core.state.leases.check_owner([lease], context.caller.id)
        keys = await core.scan(context, self._keys_of(context, lease)) if with_keys else []
        # The lease comes last, because it may end while its keys are listed.
        return listing.lease(core.state, lease, self._member.time_ms), keys

    async def list_all(
        self, context: RequestContext, ids: Range, limit: int, search: str = ""
    ) -> listing.Page[listing.OwnedLease]:
        core = self._core
        context.caller.check_admin()
        await core.read_barrier(context)
        page = listing.leases(lambda: core.state, ids, limit, self._member.time_ms, search)
        return await core.scan(context, page)

    async def ids_by_expiry(self, context: RequestContext) -> Iterator[int]:
        """They are sorted as they are taken, since one sort of them all would hold up the node."""
        heap: list[int] = []  # Each lease's end and its id, as one number.
        rest: Range | None = Range(b"", END)
        while rest:
            page, rest = await self.list_all(context, rest, limits.PAGE_ENTRIES_MAX)
            now_ms = self._member.time_ms
            for lease, _ in page:
                heappush(heap, (now_ms + lease.remaining_ms) << 64 | lease.id)
            context = replace(context, causal_from=0)  # Only the first page needs a read barrier.
        return (heappop(heap) % (1 << 64) for _ in range(len(heap)))

    def _keys_of(self, context: RequestContext, lease: int) -> Steps[list[bytes]]:
        budget = Budget()
        found: dict[bytes, None] = {}  # A key that is written during a pause comes twice.
        for chunk in self._core.state.keys.of_lease(lease):
            for key in chunk:
                try:
                    context.caller.check_read(key)
                except Forbidden:  # Its own message would give the key away.
                    raise Forbidden("this token may not read every key of the lease") from None
                found[key] = None
                budget.read(len(key) * 4 // 3)  # A reply may need a third more bytes for it.
            yield 512
        return list(found)
