"""Set and list the quotas of bytes. Apply enforces them."""

from kvstore.api.operations import Command, SetQuota
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.state.quotas import Quota
from kvstore.state.results import Outcome


class QuotaService:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def set(
        self, context: RequestContext, change: SetQuota, idempotency_key: bytes = b""
    ) -> Outcome:
        self._core.require_level("a quota")
        return await self._core.write(context, Command(change, idempotency_key))

    async def list_visible(self, context: RequestContext) -> list[Quota]:
        """Those whose keys the caller may all read."""
        await self._core.read_barrier(context)
        readable = context.caller.readable_prefixes
        return [it for it in self._core.state.quotas.all if it.prefix.startswith(readable)]
