"""Check the steps of interactive transactions, and relay them to the primary."""

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import KVError, OutcomeUnknown, Unavailable
from kvstore.api.operations import Command, may_write
from kvstore.service.context import RequestContext
from kvstore.service.core import Core, error_for
from kvstore.service.keys import KeyService
from kvstore.state.results import Outcome, StepDone
from kvstore.transactions import calls
from kvstore.transactions.calls import (
    Abort,
    Begin,
    Continue,
    Inspect,
    TransactionId,
    TransactionStep,
)
from kvstore_cluster.waiting import Failure


class TransactionService:
    def __init__(self, core: Core, keys: KeyService) -> None:
        self._core = core
        self._keys = keys
        self._primary_calls = core.node.member.primary_calls

    async def begin(
        self, context: RequestContext, begin: Begin, idempotency_key: bytes = b""
    ) -> Outcome:
        """The key is for a transaction that commits in its first step."""
        caller, step = context.caller, self._checked(context, begin.step)
        for span in begin.shared:
            caller.check_read(span)
        for span in begin.exclusive:
            caller.check_update(span)
        if not step.commit:
            await self._core.meter.admit(context, step.work, cost_min=1)
            outcome = await self._relay(context, replace(begin, step=step, token=caller.id))
            # Only the reply has its id, so if the client has gone, nobody would free its locks.
            is_orphan = context.is_cancelled() and begin.mode is not calls.Mode.OPTIMISTIC
            if is_orphan and isinstance(begun := outcome.result, StepDone):
                await self._abort_quietly(context, TransactionId.parse(begun.transaction))
                raise Unavailable("the connection was closed, so the transaction was aborted")
            return outcome
        # Nobody can see it in between, so it needs no locks and no primary.
        work = replace(step.work, as_commit=True)
        if may_write(work):
            return await self._core.write(context, Command(work, idempotency_key))
        return await self._keys.read(context, work)

    async def step(
        self, context: RequestContext, transaction: TransactionId, step: TransactionStep
    ) -> Outcome:
        try:
            step = self._checked(context, step)
        except KVError as error:
            await self.on_refused_step(context, transaction, error)
            raise
        await self._core.meter.admit(context, step.work)
        outcome = await self._relay(context, Continue(transaction, step, context.caller.id))
        if outcome.replayed:
            return await self._core.rebuild(context, outcome, Command(step.work))
        return outcome

    async def on_refused_step(
        self, context: RequestContext, transaction: TransactionId, error: KVError
    ) -> None:
        """Abort the transaction, or its commit could go through without that step."""
        if not error.retryable:
            await self._abort_quietly(context, transaction)

    async def abort(self, context: RequestContext, transaction: TransactionId) -> Outcome:
        caller = context.caller
        return await self._relay(context, Abort(transaction, caller.id, caller.admin))

    async def inspect(self, context: RequestContext) -> Outcome:
        context.caller.check_admin()
        await self._core.confirm_token(context)
        return await self._relay(context, Inspect())

    async def _abort_quietly(self, context: RequestContext, transaction: TransactionId) -> None:
        abort = calls.encode(Abort(transaction, context.caller.id))
        deadline_ms = self._core.runner.now_ms() + 1000 * limits.TIMEOUT_S_DEFAULT
        await self._core.start(self._primary_calls.call, abort, deadline_ms)

    def _checked(self, context: RequestContext, step: TransactionStep) -> TransactionStep:
        leases = context.caller.check(step.work)
        self._core.check_disk_space(step.work)
        self._core.check_job_operations(step.work)
        return replace(step, leases=leases) if leases else step

    async def _relay(self, context: RequestContext, call: calls.TransactionCall) -> Outcome:
        self._core.check_long_keys(call)
        start, payload = self._core.start, calls.encode(call)
        meter, began_ms = self._core.meter, self._core.runner.now_ms()
        answer = await start(self._primary_calls.call, payload, context.deadline_ms)
        meter.on_waited(context, began_ms, "the primary to run its step")
        if answer is Failure.UNKNOWN:
            raise OutcomeUnknown("the primary did not answer in time; repeat the step to find out")
        if isinstance(answer, Failure):
            raise error_for(answer)
        outcome = calls.decode_reply(answer).unpack()
        meter.count_conflicts(outcome.result)
        return outcome
