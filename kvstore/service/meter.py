"""Account for each request: hold it to its token's rate, sample it, and log it if it is slow."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NoReturn

from kvstore.api.errors import ConditionFailed, Conflict
from kvstore.api.operations import Action, Batch, Condition, Txn
from kvstore.node.node import Node
from kvstore.service.context import RequestContext
from kvstore.service.futures import Future
from kvstore.state.results import BatchDone, Branch, Failed, Result
from kvstore.usage.rates import Rates, refusal
from kvstore.usage.sampler import Measure
from kvstore.usage.work import Work, cost_of, key_of
from kvstore_cluster.waiting import Waitlist


class Meter:
    """Calling it for every plain get and put would add about 5% to their bytecodes. So they call it
    only if they are sampled, have a rate, or were slow."""

    def __init__(self, node: Node, now_ms: Callable[[], float]) -> None:
        self._node = node
        self._now_ms = now_ms
        self._last_advance = node.member.context
        self._sampler = node.sampler
        self._slow_log = node.slow_log
        self._rates = Rates()
        self._held = Waitlist()  # Refusals, by the millisecond at which they may go.
        self._awaits_tick = False

    async def admit(self, context: RequestContext, work: Work, cost_min: int = 0) -> None:
        """Only a request's first call counts, so that it is never refused when half done."""
        if context.work is not None:
            return
        caller, context.work = context.caller, work
        if caller.max_rate and (cost := max(cost_of(work), cost_min)):
            rate = self._rates.of(caller.id, caller.max_rate)
            if wait_ms := rate.operations.spend(cost, self._now_ms()):
                await self._refuse(context, cost, wait_ms)
        self._sampler.count(work, caller.id)

    async def refuse_if_spent(self, context: RequestContext, cost: int) -> None:
        """Refuse what `admit` would, before the request is decoded. This spends nothing.

        The caller must have a rate. `cost` is an estimate, for the samples.
        """
        rate = self._rates.of(context.caller.id, context.caller.max_rate)
        if wait_ms := rate.operations.spend(0, self._now_ms()):
            await self._refuse(context, cost, wait_ms)

    def on_waited(self, context: RequestContext, began_ms: float, cause: str) -> None:
        now_ms = self._last_advance.now_ms  # That ended the wait. A clock is slower to read.
        if (waited_ms := now_ms - began_ms) >= self._slow_log.threshold_ms:
            work = context.work or "a request"
            self._slow_log.add(work, context.caller.id, waited_ms, cause, now_ms)

    def count_conflicts(
        self, result: Result, action: Action | None = None, conditions: Sequence[Condition] = ()
    ) -> None:
        """A transaction that lost a key is a conflict, and so is a write's false condition."""
        false: Sequence[int] = ()
        if type(result) is Branch:
            false = result.failed
        elif type(result) is BatchDone and isinstance(action, Batch):
            for operation, outcome in zip(action.operations, result.outcomes, strict=False):
                if type(operation) is Txn:
                    self.count_conflicts(outcome.result, operation)
        elif type(result) is Failed:
            if isinstance(error := result.error(), Conflict) and error.key is not None:
                self._sampler.add(Measure.CONFLICTS, error.key.encode())
            false = error.failed if isinstance(error, ConditionFailed) else ()
        if false:
            conditions = action.conditions if isinstance(action, Txn) else conditions
            # The index may be that of a nested transaction's condition.
            if false[0] < len(conditions) and (key := key_of(conditions[false[0]])) is not None:
                self._sampler.add(Measure.CONFLICTS, key)

    def set_result(self, result: None) -> None:
        """A tick has come. The meter waits for it once, for all the refusals that it holds."""
        self._held.reach(int(self._now_ms()))
        if self._held.size:
            self._node.on_next_tick(self)
        else:
            self._awaits_tick = False

    async def _refuse(self, context: RequestContext, cost: int, wait_ms: float) -> NoReturn:
        caller, now_ms = context.caller, self._now_ms()
        self._sampler.add(Measure.REFUSED, caller.id, cost)
        hold_ms = self._rates.of(caller.id, caller.max_rate).hold_ms(now_ms)
        await self._wait_until(min(now_ms + hold_ms, context.deadline_ms))
        raise refusal(caller.max_rate, wait_ms)

    async def _wait_until(self, time_ms: float) -> None:
        if self._now_ms() < time_ms:
            self._held.add(ceil(time_ms), [(time_ms, ended := Future[None]())])
            if not self._awaits_tick:
                self._awaits_tick = True
                self._node.on_next_tick(self)
            await ended
