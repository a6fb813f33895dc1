"""The steps that all the service's calls share: access checks, read barriers, and waiting.

An access token can end at any time. So a write names its token in the log, and that is checked
again when it is applied. A read checks the token again after each wait.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import (
    BehindToken,
    DiskFull,
    KVError,
    NeedsUpgrade,
    OutcomeUnknown,
    Overloaded,
    Unauthenticated,
    Unavailable,
)
from kvstore.api.operations import Action, Command, JobOperation, Put, leaves, may_grow
from kvstore.node.node import Node
from kvstore.node.status import lack_of_space
from kvstore.service.context import RequestContext
from kvstore.service.futures import Future, Semaphore, in_slices
from kvstore.service.long_keys import SHORT_PREFIX_BYTES_MAX, has_long_key
from kvstore.service.meter import Meter
from kvstore.state import audit, repeats
from kvstore.state.access import AuthorizedCommand
from kvstore.state.machine import Machine, encode_command
from kvstore.state.results import Done, Outcome, Receipt
from kvstore.state.steps import Steps
from kvstore.usage.sampler import HOLD_OTHERS
from kvstore_cluster import levels
from kvstore_cluster.waiting import Failure, Waiter

T = TypeVar("T")

_SCANS_MAX = 4  # At once. Each may gather many megabytes.
_WRITE_WAITS_FOR = "the primary to order it and a majority to store it"
_READ_WAITS_FOR = "a majority to confirm that it is up to date"


class Runner(Protocol):
    """Whoever drives the node: the server, or the simulator."""

    def wake(self) -> None:
        """Advance the node soon."""

    def now_ms(self) -> float:
        """Read the node's monotonic clock."""

    def peer_addresses(self) -> dict[int, str]:
        """Where each node is."""


class Core:
    def __init__(self, node: Node, runner: Runner) -> None:
        self.node = node
        self.runner = runner
        self.closing = False
        self.meter = Meter(node, runner.now_ms)
        self._member = node.member
        self._last_advance = node.member.context
        self._sampler = node.sampler
        self._slow_log = node.slow_log
        self._apply_loop = node.apply_loop
        self._authenticator = node.authenticator
        self._scans = Semaphore(_SCANS_MAX)

    @property
    def state(self) -> Machine:
        """Ask again after each wait, because a state transfer replaces it."""
        return self._apply_loop.machine

    @property
    def revision(self) -> int:
        return self._apply_loop.machine.keys.counters.revision

    @property
    def cluster(self) -> int:
        return self._member.log.hard_state.cluster

    async def write(self, context: RequestContext, command: Command) -> Outcome:
        """Put a command through the log, if the caller may.

        It raises if the command was not applied, or may not have been. One that was applied and
        failed has a `Failed` outcome.
        """
        caller, action = context.caller, command.action
        is_one_new_operation = context.work is None and type(action) not in HOLD_OTHERS
        if is_one_new_operation and self._sampler.to_skip and not caller.max_rate:
            self._sampler.to_skip -= 1  # This is all that `admit` would do; `Meter` says why.
            context.work = action
        else:
            await self.meter.admit(context, action)
        leases: tuple[int, ...] = ()
        if not caller.admin:
            if type(action) is Put and not (command.conditions or action.expiry):
                caller.check_write(action.key)  # A plain put needs no footprint to be built.
            else:
                leases = caller.check(action, command.conditions)
        if caller.token and caller.token.expires_ms:  # The request may have been slow to come.
            self.check_token(context)
        if self.node.full_nodes:
            self.check_disk_space(action)
        if type(action) is not Put:
            self.check_job_operations(action)
        payload = encode_command(command)
        if len(payload) > SHORT_PREFIX_BYTES_MAX:
            self.check_long_keys(command)
        if caller.id:
            payload = encode_command(AuthorizedCommand(caller.id, Raw(payload), leases))
        applied: Future[Outcome | Failure] = Future()
        self._member.forwarder.submit(payload, context.deadline_ms, applied)
        self.runner.wake()
        began_ms = self.runner.now_ms()
        outcome = await applied
        if self._last_advance.now_ms - began_ms >= self._slow_log.threshold_ms:
            self.meter.on_waited(context, began_ms, _WRITE_WAITS_FOR)
        if not isinstance(outcome, Outcome):
            raise error_for(outcome)
        if type(outcome.result) is not Done:
            self.meter.count_conflicts(outcome.result, action, command.conditions)
        return await self.rebuild(context, outcome, command) if outcome.replayed else outcome

    async def submit_own(self, action: Action) -> None:
        """Clean up after a request. The node sends this for itself, as the token may have ended."""
        deadline_ms = self.runner.now_ms() + 1000 * limits.TIMEOUT_S_DEFAULT
        await self.start(
            self._member.forwarder.submit, encode_command(Command(action)), deadline_ms
        )

    async def rebuild(self, context: RequestContext, stored: Outcome, command: Command) -> Outcome:
        """The first outcome of a repeated command, given what was stored of it.

        A node repeats a commit by itself, so this may be the client's first attempt. It must not
        get an error that means that nothing was applied.
        """

        def answer() -> Steps[Outcome]:  # It takes the state only once its turn has come.
            return (yield from repeats.answer(stored, command, self.state))

        if not isinstance(stored.result, Receipt):
            return stored
        try:
            await self.reach(stored.revision, context.deadline_ms)
            return await self.scan(context, answer())
        except Unauthenticated:  # The token has ended, so it may no longer read the results.
            return replace(stored, result=stored.result.fallback)
        except Unavailable:
            raise OutcomeUnknown(
                "the request was evaluated, but this node is too busy or too far behind to "
                "rebuild its reply; repeat it on another node"
            ) from None

    async def read_barrier(self, context: RequestContext, wanted: int | None = None) -> None:
        """Wait until this node may answer a read. `wanted` is a revision that the read names."""
        if context.work is None:
            await self.meter.admit(context, "a read")
        began_ms = self.runner.now_ms()
        if context.causal_from is None:
            failure = await self.read_index(context.deadline_ms)
            if self._last_advance.now_ms - began_ms >= self._slow_log.threshold_ms:
                self.meter.on_waited(context, began_ms, _READ_WAITS_FOR)
            if failure:
                raise error_for(failure)
        else:
            try:
                await self.reach(max(context.causal_from, wanted or 0), context.deadline_ms)
            finally:
                self.meter.on_waited(context, began_ms, "this node to catch up")
        self._authenticator.check(context.caller)

    def read_index(self, deadline_ms: float) -> Future[Failure | None]:
        """Wait until this node has every write that was acknowledged before the call."""
        future: Future[Failure | None] = Future()
        self._member.read_index.wait(deadline_ms, future)
        self.runner.wake()
        return future

    async def reach(self, revision: int, deadline_ms: float) -> None:
        """Wait until this node has applied a revision. It asks no other node."""
        waiters = self._apply_loop.revision_waiters
        if waiters.size >= self._member.timers.waiters_max:
            raise error_for(Failure.OVERLOADED)
        if not self.cluster:
            raise error_for(Failure.UNAVAILABLE)
        if revision <= self.revision:
            return
        reached: Future[Failure | None] = Future()
        waiters.add(revision, [(deadline_ms, reached)])
        if await reached:
            raise BehindToken(
                f"this node is at revision {self.revision}, behind what the request has "
                "seen; try another node"
            )

    async def scan(self, context: RequestContext, steps: Steps[T]) -> T:
        """Run a read of many keys, and refuse it if its token has ended in the meantime."""
        began_ms = self.runner.now_ms()
        async with self._scans:
            self.meter.on_waited(context, began_ms, "other scans to end")
            began_ms = self.runner.now_ms()
            found = await in_slices(steps)
        self.meter.on_waited(context, began_ms, "its own scan")
        self.check_token(context)
        return found

    def audit(self, context: RequestContext, deed: str) -> None:
        """Log what a caller did, if that is not a command. Apply logs those, on every node."""
        self._member.context.notes.append(audit.line(audit.holder_of(context.caller.token), deed))
        self.runner.wake()

    def check_token(self, context: RequestContext) -> None:
        """Refuse a request whose token has ended since it came, as far as this node knows."""
        self._authenticator.check(context.caller)

    async def confirm_token(self, context: RequestContext) -> None:
        """Like `check_token`, after a read barrier. For a call that touches no keys."""
        if self._authenticator.is_on:
            await self.read_barrier(context)

    def check_disk_space(self, action: Action) -> None:
        if (full := self.node.full_nodes) and may_grow(action):
            raise DiskFull(lack_of_space(full))

    def check_long_keys(self, request: object) -> None:
        """Refuse to send other nodes a key that some member's release cannot hold."""
        if self._member.level < levels.NEWEST and has_long_key(request):
            self.require_level("a key or name of this length")

    def check_job_operations(self, action: Action) -> None:
        if self._member.level < levels.NEWEST and any(
            isinstance(leaf, JobOperation) for leaf in leaves(action)
        ):
            self.require_level("a queue")

    def require_level(self, what: str) -> None:
        """Refuse a feature of this release until the whole cluster has it."""
        member = self._member
        if member.level >= levels.NEWEST:
            return
        reasons = []
        for node in member.detector.below_level(levels.NEWEST):
            heartbeat = member.detector.in_touch().get(node)
            state = (
                f"runs {heartbeat.node_info.version or 'an older one'}"
                if heartbeat
                else "is unreachable"
            )
            reasons.append(f"node {node} {state}")
        reason = ", and ".join(reasons) or "this node has not heard yet that they all do"
        raise NeedsUpgrade(f"{what} needs every member to run this release, but {reason}")

    def start(
        self, call: Callable[[T, float, Waiter], None], argument: T, deadline_ms: float
    ) -> Future[Any]:
        """Make a call on the node, for its result or its `Failure`."""
        future: Future[Any] = Future()
        call(argument, deadline_ms, future)
        self.runner.wake()
        return future

    def next_tick(self) -> Future[None]:
        future: Future[None] = Future()
        self.node.on_next_tick(future)
        return future


def error_for(failure: Failure) -> KVError:
    if failure is Failure.OVERLOADED:
        return Overloaded("too many requests are waiting on this node; slow down")
    if failure is Failure.UNKNOWN:
        return OutcomeUnknown(
            "the write was sent but not confirmed in time, and may yet be applied; "
            "repeat it with the same Idempotency-Key to find out"
        )
    return Unavailable("this node could not reach a majority in time; nothing was changed")
