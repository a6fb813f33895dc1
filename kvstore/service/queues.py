"""Take jobs, wait for them, and count them. `Service.write` enqueues and settles them.

A wait is not replicated: it is only a request on this node, so a node that dies holds up no job.
"""

from typing import NamedTuple

from kvstore.api.errors import Unavailable
from kvstore.api.operations import Command, GiveBack, Range, Take
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.service.futures import Future
from kvstore.state import listing
from kvstore.state.keys import Record
from kvstore.state.results import NOTHING_TAKEN, Delivery, Outcome, Taken

_CHECK_MS = 1000  # How often a waiting take checks its client, its token and its node.


class TakenJobs(NamedTuple):
    outcome: Outcome
    jobs: list[tuple[Delivery, Record]]  # Each with the record that has its value.


class QueueService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._waiters = core.node.apply_loop.take_waiters

    async def take(
        self, context: RequestContext, take: Take, wait_ms: int = 0, idempotency_key: bytes = b""
    ) -> TakenJobs:
        """Waiting for a job, for up to `wait_ms`, does not count toward the context's deadline."""
        core = self._core
        await core.meter.admit(context, take)
        context.caller.check(take)
        core.require_level("a queue")
        outcome = await self._take_or_wait(context, Command(take, idempotency_key), take, wait_ms)
        if not isinstance(taken := outcome.result, Taken):
            return TakenJobs(outcome, [])
        # With no key to repeat the request by, only its reply could tell anyone the receipts.
        if taken.jobs and not idempotency_key and context.is_cancelled():
            receipts = [(it.job, it.receipt) for it in taken.jobs]
            await core.submit_own(GiveBack(take.queue, receipts))
            raise Unavailable("the connection was closed, so the jobs were put back")
        # A job that has been acknowledged since may have been trimmed too.
        found = [(it, core.state.keys.find_record(it.job)) for it in taken.jobs]
        return TakenJobs(outcome, [(it, record) for it, record in found if record])

    async def depth(self, context: RequestContext, name: bytes) -> listing.QueueDepth:
        context.caller.check_read(name)
        await self._core.read_barrier(context)
        return listing.depth_of(self._core.state, name)

    async def list_all(
        self, context: RequestContext, names: Range, limit: int, search: str
    ) -> listing.Page[listing.QueueDepth]:
        core = self._core
        context.caller.check_admin()
        await core.read_barrier(context)
        return await core.scan(context, listing.queues(lambda: core.state, names, limit, search))

    async def _take_or_wait(
        self, context: RequestContext, command: Command, take: Take, wait_ms: int
    ) -> Outcome:
        core, waiters, key = self._core, self._waiters, command.idempotency_key
        began_ms = core.runner.now_ms()
        give_up_ms, timeout_ms = began_ms + wait_ms, context.deadline_ms - began_ms
        has_turn, is_up_to_date = waiters.try_turn(take), False
        while True:
            now_ms = core.runner.now_ms()
            is_last = now_ms >= give_up_ms
            context.deadline_ms = min(now_ms, give_up_ms) + timeout_ms
            try:
                self._check_still_wanted(context)
                if (
                    has_turn
                    or (is_last and core.state.jobs.queue(take.queue).ready)
                    or (key and core.state.outcomes.find(key))  # An earlier copy took jobs.
                ):
                    outcome, is_up_to_date = await core.write(context, command), True
                    if outcome.result is not NOTHING_TAKEN:
                        return outcome
            finally:
                if has_turn:
                    waiters.end_turn(take)
            if not is_up_to_date:
                await core.read_barrier(context)
                has_turn, is_up_to_date = waiters.try_turn(take), True
            elif is_last:
                return Outcome(NOTHING_TAKEN, core.revision)
            elif not (has_turn := waiters.try_turn(take)):
                has_turn = await self._wait_for_turn(context, take, give_up_ms)
                is_up_to_date = core.node.member.is_keeping_up()

    async def _wait_for_turn(self, context: RequestContext, take: Take, give_up_ms: float) -> bool:
        core, began_ms = self._core, self._core.runner.now_ms()
        self._waiters.add(take, min(give_up_ms, began_ms + _CHECK_MS), turn := Future[bool]())
        has_turn = await turn
        context.queued_ms += core.runner.now_ms() - began_ms
        return has_turn

    def _check_still_wanted(self, context: RequestContext) -> None:
        self._core.check_token(context)
        if self._core.closing:
            raise Unavailable("this node is shutting down, and took no job; ask another")
        if context.is_cancelled():
            raise Unavailable("the connection was closed, so no job was taken")
