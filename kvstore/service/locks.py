"""Take named locks, wait for them, and look at them. `Service.write` releases them.

A waiter's place in the queue is replicated state, so it outlasts this request and this node.
"""

from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import KVError, LeaseNotFound, LockBusy, OutcomeUnknown, Unavailable
from kvstore.api.operations import Acquire, Command, Grant, Range, Revoke, Withdraw
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.service.futures import Future
from kvstore.service.leases import LeaseService
from kvstore.state import lease_commands, listing
from kvstore.state.locks import busy
from kvstore.state.results import Claimed, Failed, Outcome
from kvstore.usage.sampler import Measure

_CLIENT_CHECK_MS = 250  # How often a waiting request checks that its client is still there.
_OVERTIME_MS = 3000  # The primary ends a wait through the log. This is how long that may take.


class LockService:
    def __init__(self, core: Core, leases: LeaseService) -> None:
        self._core = core
        self._leases = leases
        self._waiters = core.node.apply_loop.lock_waiters

    async def acquire(
        self, context: RequestContext, acquire: Acquire, idempotency_key: bytes = b""
    ) -> Outcome:
        """Ask for a lock by the context's deadline, and then wait in its queue if need be."""
        core, now_ms = self._core, self._core.runner.now_ms
        context.caller.check(acquire)
        lease_commands.check_limits(acquire, core.state)
        waiting = replace(context, deadline_ms=now_ms() + acquire.wait_ms + _OVERTIME_MS)
        outcome = await core.write(context, Command(acquire, idempotency_key))
        if not (isinstance(claimed := outcome.result, Claimed) and claimed.give_up_ms):
            return outcome
        # With no key to repeat the request by, only its reply can name the lease that it made.
        needs_reply, queued_ms = not (acquire.lease or idempotency_key), now_ms()
        core.node.sampler.add(Measure.WAITS, acquire.name)
        try:
            granted = await self.wait(waiting, acquire, claimed)
            if needs_reply and context.is_cancelled():
                raise Unavailable("the connection was closed, so the lock was released")
            return Outcome(granted, core.state.revision)
        except KVError:
            is_orphan = needs_reply and context.is_cancelled()
            holds_for_nobody = is_orphan and core.state.locks.is_held(acquire.name, claimed.fence)
            if holds_for_nobody or (not acquire.lease and self._is_unused(acquire, claimed)):
                await core.submit_own(Revoke(claimed.lease))
            raise
        finally:
            context.queued_ms += (waited_ms := now_ms() - queued_ms)
            self._waiters.times.add(waited_ms / 1000)
            core.node.sampler.add(Measure.WAITED_MS, acquire.name, waited_ms)

    async def acquire_without_limit(
        self, context: RequestContext, acquire: Acquire, grant: Grant | None
    ) -> Outcome:
        """Ask again each time that the wait ends. `grant` makes the claim's lease first."""
        context.caller.check_update(acquire.name)  # So that a refused caller leaves no lease.
        if grant and not (granted := await self._leases.grant(context, grant)).succeeded:
            return granted
        while True:
            context.deadline_ms = self._core.runner.now_ms() + 1000 * limits.TIMEOUT_S_DEFAULT
            with suppress(LockBusy):
                outcome = await self.acquire(context, acquire)
                if not isinstance(outcome.result, Failed) or outcome.result.code != LockBusy.code:
                    return outcome

    async def wait(self, context: RequestContext, acquire: Acquire, queued: Claimed) -> Claimed:
        """Wait for a claim that this node has applied to be granted."""
        core, now_ms = self._core, self._core.runner.now_ms
        while not self._is_granted(acquire, queued.fence):
            if context.is_cancelled() or not core.node.authenticator.allows(context.caller):
                await core.submit_own(Withdraw(acquire.name, queued.fence, queued.give_up_ms))
                core.check_token(context)
            if context.is_cancelled() or core.closing or now_ms() > context.deadline_ms:
                raise OutcomeUnknown(
                    "this node cannot tell whether the lock will be granted; ask any node again "
                    "with the same lease, which keeps your place"
                )
            woken = context.link_change or Future[None]()
            self._waiters.add(queued.fence, now_ms() + _CLIENT_CHECK_MS, woken)
            core.runner.wake()
            await woken
        core.check_token(context)
        return Claimed(queued.fence, queued.lease)

    async def get(
        self, context: RequestContext, name: bytes, after_fence: int = 0
    ) -> tuple[list[listing.OwnedClaim], bool]:
        """Its holders, then its waiters; and whether there are more.

        Only an admin is told of other tokens.
        """
        caller = context.caller
        caller.check_read(name)
        await self._core.read_barrier(context)
        claims = listing.claims(self._core.state, name, after_fence)
        shown = [
            each if caller.admin or each.owner[0] == caller.id else each._replace(owner=(0, ""))
            for each in islice(claims, limits.CLAIMS_SHOWN_MAX)
        ]
        return shown, next(claims, None) is not None

    async def list_all(
        self, context: RequestContext, names: Range, limit: int, search: str, with_claims: bool
    ) -> listing.Page[listing.HeldLock]:
        core = self._core
        context.caller.check_admin()
        await core.read_barrier(context)
        page = listing.locks(lambda: core.state, names, limit, search, with_claims)
        return await core.scan(context, page)

    def _is_unused(self, acquire: Acquire, queued: Claimed) -> bool:
        """Whether a claim has left the queue without a grant, so that its lease never started."""
        state = self._core.state
        try:
            lease = state.leases.get(queued.lease)
        except LeaseNotFound:
            return False
        # Until the grant, the lease's time is counted from the end of the wait.
        is_unstarted = lease.deadline_ms == queued.give_up_ms + lease.ttl_ms + 1
        return is_unstarted and not state.locks.claim(acquire.name, queued.fence)

    def _is_granted(self, acquire: Acquire, fence: int) -> bool:
        """False while the claim waits. Raises if it is gone, as when its wait or lease ends."""
        state = self._core.state
        if claim := state.locks.claim(acquire.name, fence):
            return not claim.is_waiting
        if acquire.lease:  # If the caller's own lease has ended, this raises to say so.
            state.leases.get(acquire.lease)
        raise busy(acquire.name)
