"""Between async handlers and the synchronous node: waiting, failures, access and `KV-Token`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from kvstore.api.errors import (
    BehindToken,
    KVError,
    OutcomeUnknown,
    Overloaded,
    Unavailable,
)
from kvstore.api.operations import (
    Action,
    Batch,
    Command,
    Condition,
    Operation,
    Put,
    Txn,
    may_write,
)
from kvstore.api.rest import positions
from kvstore.api.rest.positions import CausalPosition
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    parse,
    query_of,
    refuse_preconditions,
)
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import JSON, Response
from kvstore.net.scheduler import Future, Semaphore, pause
from kvstore.service.service import Service
from kvstore.state.replies import Reply
from kvstore.state.steps import SLICE, Steps
from kvstore.transactions import calls
from kvstore_cluster.waiting import Failure, Waiter

T = TypeVar("T")

NOTHING_SEEN = CausalPosition()
_SCANS_MAX = 4  # At once. Each may build a reply of many megabytes.


class Bridge:
    def __init__(self, service: Service, wake: Callable[[], None]) -> None:
        self.service = service
        self._wake = wake
        self._authenticator = service.authenticator
        self._scans = Semaphore(_SCANS_MAX)

    def seen_by(self, request: Request) -> CausalPosition:
        if token := request.headers.get(b"kv-token"):
            return positions.read_token(token.decode("latin-1"), self.service.cluster)
        return NOTHING_SEEN

    def token_header(self, seen: CausalPosition, revision: int = 0) -> bytes:
        """Covers what the request had seen, and the revision that its reply reflects."""
        token = positions.write_token(
            self.service.cluster, max(revision, seen.revision), seen.vector
        )
        return b"KV-Token: %s\r\n" % token

    def wait_for(
        self, start: Callable[[T, float, Waiter], None], argument: T, deadline_ms: float
    ) -> Future[Any]:
        """Make a call on the node, for its result or `Failure`."""
        pending: Future[Any] = Future()
        start(argument, deadline_ms, pending)
        self._wake()
        return pending

    def barrier(self, deadline_ms: float) -> Future[Failure | None]:
        pending: Future[Failure | None] = Future()
        self.service.barrier(deadline_ms, pending)
        self._wake()
        return pending

    async def next_turn(self) -> None:
        """Let the node advance, and so read its clocks."""
        self._wake()
        await pause()

    async def submit(self, request: Request, command: Command, timeout_s: float) -> Reply:
        """Put a command through the log, if the request's caller may."""
        caller, action = request.caller, command.action
        leases: tuple[int, ...] = ()
        if not caller.admin:
            if type(action) is Put and not (command.conditions or action.expiry):
                caller.check_write(action.key)  # The commonest request is spared a footprint.
            else:
                leases = caller.check(action, command.conditions)
        if caller.token and caller.token.expires_ms:  # Its body may have been slow to come.
            self.check(request)
        if command.idempotency_key:
            _refuse_if_stale(request)
        pending: Future[Reply | Failure] = Future()
        self.service.write(command, now_ms() + 1000 * timeout_s, pending, caller.id, leases)
        self._wake()
        if isinstance(reply := await pending, Failure):
            raise error_for(reply)
        return reply

    async def read(
        self, request: Request, action: Operation | Batch, options: ReadOptions
    ) -> Reply:
        """Evaluate an action that writes nothing, if the request's caller may."""
        request.caller.check(action)
        await self.catch_up(request, options, self.seen_by(request))
        return await self.scan_for(request, self.service.read(action))

    async def check_lease(self, request: Request, lease: int) -> None:
        """For a read that has caught up: refuse a lease that is someone else's."""
        if not request.caller.admin:
            self.service.check_owner(lease, request.caller.id)

    def check(self, request: Request) -> None:
        """Refuse a request whose token has ended since it came, as far as this node knows."""
        self._authenticator.check(request.caller)

    async def confirm(self, request: Request, timeout_s: float) -> None:
        """Likewise, as far as any node knows: for what neither reads nor writes keys."""
        if self._authenticator.is_on:
            await self.catch_up(request, ReadOptions(timeout_s), NOTHING_SEEN)

    def while_allowed(
        self, request: Request, end: Callable[[KVError], None]
    ) -> AbstractContextManager[None]:
        """For a request that lasts: `end` is called if its token is revoked or expires."""
        return self._authenticator.following(request.caller, end)

    async def write(
        self,
        request: Request,
        action: Action,
        timeout_s: float,
        conditions: tuple[Condition, ...] = (),
        tagged: bool = False,
    ) -> Response:
        """Put a request through the log. `tagged` gives a success the new revision as its ETag."""
        seen = self.seen_by(request)
        command = Command(action, idempotency_key_of(request.headers), conditions)
        reply = await self.submit(request, command, timeout_s)
        etag = b'ETag: "%d"\r\n' % reply.revision if tagged and reply.status == 200 else b""
        return self.respond(reply, seen, etag)

    async def run(self, request: Request, action: Txn | Batch) -> Response:
        """Run a request of many operations: through the log only if one of them may write."""
        refuse_preconditions(request)
        query = query_of(request)
        if may_write(action):
            return await self.write(request, action, parse(query, WriteOptions).timeout)
        seen = self.seen_by(request)
        return self.respond(await self.read(request, action, parse(query, ReadOptions)), seen)

    async def call(
        self, request: Request, call: calls.TransactionCall, timeout_s: float
    ) -> Response:
        seen = self.seen_by(request)
        answer = await self.wait_for(self.service.call, call, now_ms() + 1000 * timeout_s)
        if answer is Failure.UNKNOWN:
            raise OutcomeUnknown("the primary did not answer in time; repeat the step to find out")
        if isinstance(answer, Failure):
            raise error_for(answer)
        return self.respond(calls.decode_reply(answer), seen)

    async def catch_up(
        self,
        request: Request,
        options: ReadOptions,
        seen: CausalPosition,
        wanted: int | None = None,
    ) -> None:
        """Wait until this node may answer a read. `wanted` is a revision that the read names."""
        deadline_ms = now_ms() + 1000 * options.timeout
        causal = options.consistency == "causal"
        if causal:
            pending: Future[Failure | None] = Future()
            self.service.reach(max(seen.revision, wanted or 0), deadline_ms, pending)
        else:
            pending = self.barrier(deadline_ms)
        if failure := await pending:
            if causal and failure is Failure.UNAVAILABLE and self.service.cluster:
                raise BehindToken(
                    f"this node is at revision {self.service.revision}, behind what the request "
                    "has seen; try another node"
                )
            raise error_for(failure)
        self._authenticator.check(request.caller)

    async def scan(self, steps: Steps[T]) -> T:
        """Run a read of many keys."""
        async with self._scans:
            return await in_slices(steps)

    async def scan_for(self, request: Request, steps: Steps[T]) -> T:
        """Likewise, for one that may come to see what is written after its token has ended."""
        found = await self.scan(steps)
        self._authenticator.check(request.caller)
        return found

    def respond(self, reply: Reply, seen: CausalPosition, headers: bytes = b"") -> Response:
        if reply.replayed:
            headers += b"Idempotent-Replayed: true\r\n"
        elif reply.status in (Overloaded.status, Unavailable.status):
            headers += b"Retry-After: 1\r\n"
        token = self.token_header(seen, reply.revision)
        return Response(reply.status, JSON + token + headers, reply.body)


def _refuse_if_stale(request: Request) -> None:
    connection = request.connection
    if connection.server.pauses.may_be_stale(connection.accepted_ms):
        request.keep_alive = False
        raise Unavailable("this node was suspended, and the request may be old; send it again")


async def in_slices(steps: Steps[T]) -> T:
    """Run long work, letting the event loop turn between slices."""
    work = 0
    while True:
        try:
            work += next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if work >= SLICE:
            work = 0
            await pause()


def error_for(failure: Failure) -> KVError:
    if failure is Failure.OVERLOADED:
        return Overloaded("too many requests are waiting on this node; slow down")
    if failure is Failure.UNKNOWN:
        return OutcomeUnknown(
            "the write was sent but not confirmed in time, and may yet be applied; "
            "repeat it with the same Idempotency-Key to find out"
        )
    return Unavailable("this node could not reach a majority in time; nothing was changed")
