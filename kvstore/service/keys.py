"""Read the ordered keys. `Service.write` writes them."""

from kvstore.api.operations import Batch, Command, List, Operation, Range, Scan
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.service.futures import in_slices
from kvstore.service.joined import as_joined
from kvstore.state import change_log, folders, history, names
from kvstore.state.budget import Budget
from kvstore.state.evaluation import evaluate
from kvstore.state.keys import Record
from kvstore.state.reader import Reader
from kvstore.state.results import Outcome
from kvstore.state.steps import Steps, to_steps
from kvstore.state.view import View


class KeyService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._sampler = core.node.sampler

    async def get(
        self, context: RequestContext, key: bytes, revision: int | None = None
    ) -> Record | None:
        caller, sampler = context.caller, self._sampler
        if not caller.admin:
            caller.check_read(key)
        if sampler.to_skip and not caller.max_rate:
            sampler.to_skip -= 1  # This is all that `admit` would do; `Meter` says why.
            context.work = key
        else:
            await self._core.meter.admit(context, key)
        await self._core.read_barrier(context, revision)
        if revision is None:
            return self._core.state.keys.newest(key)
        reader = Reader(self._core.state, revision, Budget(limited=False))
        await in_slices(reader.seek(key))
        found = reader.find(key)
        return reader.load(found) if found else None

    async def read(self, context: RequestContext, action: Operation | Batch) -> Outcome:
        """Evaluate an action that writes nothing."""
        await self._core.meter.admit(context, action, cost_min=1)
        context.caller.check(action)
        await self._core.read_barrier(
            context, action.revision if isinstance(action, List) else None
        )
        return await self._core.scan(context, self._evaluate(action))

    async def list_level(
        self, context: RequestContext, level: folders.Level, listing: List
    ) -> folders.LevelPage:
        def page() -> Steps[folders.LevelPage]:
            return (yield from folders.list_level(self._core.state, level, listing))

        context.caller.check_read(Range.of_prefix(level.prefix))
        await self._core.meter.admit(context, listing)
        await self._core.read_barrier(context, listing.revision)
        return await self._core.scan(context, page())

    async def search(
        self, context: RequestContext, keys: Range, part: bytes, limit: int
    ) -> names.Found:
        core = self._core
        context.caller.check_read(keys)
        await core.read_barrier(context)
        return await core.scan(context, names.search(lambda: core.state, keys, part, limit))

    async def write_joined(
        self, context: RequestContext, batch: Batch, idempotency_key: bytes
    ) -> Outcome:
        await self._core.meter.admit(context, batch)
        joined = as_joined(self._core, context.caller, batch, idempotency_key)
        return await self._core.write(context, Command(joined, idempotency_key))

    async def history(
        self, context: RequestContext, key: bytes, limit: int, after_serial: int | None
    ) -> history.Versions:
        def versions() -> Steps[history.Versions]:
            return (yield from history.versions(self._core.state.keys, key, limit, after_serial))

        context.caller.check_read(key)
        await self._core.meter.admit(context, key)
        await self._core.read_barrier(context)
        return await self._core.scan(context, versions())

    async def changes(self, context: RequestContext, query: change_log.Query) -> change_log.Page:
        def page() -> Steps[change_log.Page]:
            return (yield from change_log.read(self._core.state.keys, query))

        context.caller.check_read(query.keys)
        await self._core.read_barrier(context, query.revision)
        return await self._core.scan(context, page())

    async def revision_at(self, context: RequestContext, wall_ms: float) -> int:
        await self._core.read_barrier(context)
        return history.revision_at(self._core.state.keys, wall_ms)

    def _evaluate(self, action: Operation | Batch) -> Steps[Outcome]:
        """A generator, so that it takes the state only once its turn to scan has come."""
        budget = Budget(limited=not isinstance(action, List | Scan))
        return (yield from to_steps(evaluate(action, View(self._core.state, budget))))
