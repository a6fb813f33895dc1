"""`AsyncClient`: carries out plans on the running event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import asynccontextmanager
from inspect import isawaitable
from types import GenericAlias
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, cast
from weakref import WeakSet

from kvstore.api.limits import VISIBILITY_S_DEFAULT
from kvstore.client import signatures
from kvstore.client.core import transactions
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.base import BaseClient, BaseSession, BaseTransaction, BaseWatch
from kvstore.client.core.credentials import Credentials, File
from kvstore.client.core.effects import (
    Effect,
    Plan,
    ReadStream,
    RunOrUndo,
    RunUserFunction,
    Send,
    SendInBatch,
    Spawn,
    WaitForJob,
)
from kvstore.client.core.encoding import Duration, Key
from kvstore.client.core.leases import LeaseKeeper
from kvstore.client.core.locks import LockKeeper
from kvstore.client.core.operations import Operations
from kvstore.client.core.paging import Paged
from kvstore.client.core.queues import Job
from kvstore.client.core.sessions import Merge, SessionPlans
from kvstore.client.core.transactions import Locks, Mode
from kvstore.client.core.typed_values import TypeForm, V, reader_of
from kvstore.client.core.watch_stream import WatchStream
from kvstore.client.core.worker import Worker
from kvstore.client.handles import Held, Lease
from kvstore.client.results import Change, Update
from kvstore.client.signatures import like, result_of
from kvstore.client.transport.async_http import Connections
from kvstore.client.transport.batching import Batcher

P = ParamSpec("P")
T = TypeVar("T")


def _awaiting(
    plan: Callable[Concatenate[Any, P], Plan[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @like(plan, result_of(plan))
    async def method(self: "_Runner", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(plan(self._plans, *args, **kwargs))

    return method


def _iterating(
    start: Callable[Concatenate[Any, P], Paged[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    async def entries(runner: "_Runner", pages: Paged[T]) -> AsyncIterator[T]:
        while pages.more:
            for entry in await runner._run(pages.next()):
                yield entry

    @like(start, GenericAlias(AsyncIterator, result_of(start)))
    def method(self: "_Runner", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        return entries(self, start(self._plans, *args, **kwargs))  # Bad arguments raise now.

    return method


def _watching(
    start: Callable[Concatenate[Any, P], WatchStream[V]],
) -> Callable[Concatenate[Any, P], "AsyncWatch[V]"]:
    @like(start, "AsyncWatch")
    def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncWatch[V]:
        return AsyncWatch(self, start(self._plans, *args, **kwargs))

    return method


class AsyncWatch(BaseWatch[V]):
    """An iterator of changes. It starts at `async with`, or else when it is first iterated.

    Cancelling a wait for the next change loses nothing.
    """

    def __init__(self, client: "AsyncClient", stream: WatchStream[V]) -> None:
        super().__init__(stream)
        self._client = client
        self._has_run = False

    async def __aenter__(self) -> Self:
        await self._run(self._watch_stream.start())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change[V]:
        if change := await self._run(self._watch_stream.next_change()):
            return change
        raise StopAsyncIteration

    async def updates(self) -> AsyncIterator[Update[V]]:
        """The same changes, with those of a revision together."""
        while update := await self._run(self._watch_stream.next_update()):
            yield update

    async def close(self) -> None:
        """End the iteration. Another task may call this."""
        self._watch_stream.close()

    def _run(self, plan: Plan[T]) -> Awaitable[T]:
        if not self._has_run:  # Only now is it known which event loop it belongs to.
            self._has_run = True
            self._client._loop_state().watch_streams.add(self._watch_stream)
        return self._client._run(plan)


class Buffered:
    """A write that is already in its transaction. Awaiting it is allowed, and does nothing."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


def _buffering(
    write: Callable[Concatenate[Any, P], None],
) -> Callable[Concatenate[Any, P], Buffered]:
    @like(write, None)
    def method(self: "AsyncTransaction", /, *args: P.args, **kwargs: P.kwargs) -> Buffered:
        write(self._plans, *args, **kwargs)
        return Buffered()

    return method


class AsyncTransaction(BaseTransaction):
    """Reads see one consistent state, and the transaction's own writes. They run in turn."""

    def __init__(self, client: "AsyncClient", attempt: Attempt) -> None:
        super().__init__(attempt)
        self._client = client
        self._one_at_a_time = asyncio.Lock()

    get = cast("signatures.AsyncTxGet", _awaiting(Attempt.get))
    get_many = cast("signatures.AsyncTxGetMany", _awaiting(Attempt.get_many))
    entry = _awaiting(Attempt.entry)
    list = _iterating(Attempt.list)
    page = _awaiting(Attempt.page)
    count = _awaiting(Attempt.count)
    check = _buffering(Attempt.check)
    put = _buffering(Attempt.put)
    touch = _buffering(Attempt.touch)
    delete = _buffering(Attempt.delete)
    add = _buffering(Attempt.add)
    append = _buffering(Attempt.append)
    enqueue = _buffering(Attempt.enqueue)
    ack = _buffering(Attempt.ack)
    retry = _buffering(Attempt.retry)
    release = _awaiting(Attempt.release)

    async def _run(self, plan: Plan[T]) -> T:
        async with self._one_at_a_time:
            return await self._client._run(plan)


class AsyncSession(BaseSession):
    """`Session` for asyncio. The functions given to `update` and as `merge` are plain ones."""

    def __init__(self, client: "AsyncClient", plans: SessionPlans) -> None:
        super().__init__(plans)
        self._client = client

    get = _awaiting(SessionPlans.get)
    versions = _awaiting(SessionPlans.versions)
    put = _awaiting(SessionPlans.put)
    delete = _awaiting(SessionPlans.delete)
    update = _awaiting(SessionPlans.update)
    list = _iterating(SessionPlans.list)
    clear = _awaiting(SessionPlans.clear)

    def _run(self, plan: Plan[T]) -> Awaitable[T]:
        return self._client._run(plan)


class _LoopState(NamedTuple):
    """All that belongs to one event loop of one process."""

    connections: Connections
    batcher: Batcher
    jobs: set[asyncio.Task[Any]]
    clean_ups: set[asyncio.Task[Any]]
    watch_streams: WeakSet[WatchStream]


class AsyncClient(BaseClient):
    """`Client` for asyncio, with the same arguments, methods and guarantees.

    Calls on single keys that are made together share one request, and so do lists. A write that is
    cancelled may still be applied. Close the client, or use `async with`, before its event loop
    ends.

    Use `async for` with `list`, `history` and `watch`, and `async with` with `transaction`, `lease`
    and `lock`. A task may be cancelled at any point: its lease is still revoked and its transaction
    aborted, but a write that was already sent may be applied.

    In a shared request, each call ends as it would have alone, within its own timeout. One that
    must wait for a transaction's lock is sent again by itself, unless a member still runs 0.2.0.
    """

    def __init__(
        self,
        urls: str | Iterable[str] | None = None,
        *,
        discover: bool = True,
        timeout: Duration = 10,
        token: str | None = None,
        ca: File | None = None,
    ) -> None:
        super().__init__(urls, discover, timeout, batches=True)
        self._credentials = Credentials(token, ca)
        self._loop_states: dict[tuple[int, asyncio.AbstractEventLoop], _LoopState] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """As `Client.close`, for what belongs to this event loop. Batched calls finish first."""
        if not (state := self._loop_states.get(key := (os.getpid(), asyncio.get_running_loop()))):
            return
        try:
            for stream in list(state.watch_streams):
                stream.close()
            while state.jobs or state.clean_ups or state.batcher.is_busy:
                for job in state.jobs:
                    job.cancel()
                if tasks := state.jobs | state.clean_ups:
                    await asyncio.wait(tasks)
                await state.batcher.drain()
        finally:
            if self._loop_states.get(key) is state:
                del self._loop_states[key]
            await state.connections.close()

    get = cast("signatures.AsyncGet", _awaiting(Operations.get))
    get_many = cast("signatures.AsyncGetMany", _awaiting(Operations.get_many))
    entry = _awaiting(Operations.entry)
    put = _awaiting(Operations.put)
    touch = _awaiting(Operations.touch)
    delete = _awaiting(Operations.delete)
    add = _awaiting(Operations.add)
    append = _awaiting(Operations.append)
    enqueue = _awaiting(Operations.enqueue)
    ack = _awaiting(Operations.ack)
    retry = _awaiting(Operations.retry)
    queue_depth = _awaiting(Operations.queue_depth)
    list = _iterating(Operations.list)
    children = _iterating(Operations.children)
    page = _awaiting(Operations.page)
    count = _awaiting(Operations.count)
    txn = _awaiting(Operations.txn)
    batch = _awaiting(Operations.batch)
    status = _awaiting(Operations.status)
    create_token = _awaiting(Operations.create_token)
    tokens = _awaiting(Operations.tokens)
    revoke_token = _awaiting(Operations.revoke_token)
    top = _awaiting(Operations.top)
    quotas = _awaiting(Operations.quotas)
    set_quota = _awaiting(Operations.set_quota)
    remove_quota = _awaiting(Operations.remove_quota)
    history = _iterating(Operations.history)
    revision_at = _awaiting(Operations.revision_at)
    watch = _watching(Operations.watch)
    mirror = _awaiting(Operations.mirror)

    def session(
        self, id: Key, *, token: str | None = None, merge: Merge | None = None
    ) -> AsyncSession:
        """As `Client.session`. It sends nothing, so it is not awaited."""
        return AsyncSession(self, SessionPlans(self._sender, id, token, merge))

    async def jobs(
        self,
        queue: str,
        *,
        type: TypeForm[V] | None = None,
        visibility: Duration = VISIBILITY_S_DEFAULT,
        wait: Duration | None = None,
    ) -> AsyncIterator[Job[V]]:
        """As `Client.jobs`, for `async for`."""
        worker = Worker(self._sender, queue, visibility, wait, reader_of(type))
        try:
            while job := await self._run(worker.next_job()):
                yield job
        finally:
            worker.stop()

    @asynccontextmanager
    async def lease(self, ttl: Duration = 10) -> AsyncIterator[Lease[Coroutine[Any, Any, bool]]]:
        """As `Client.lease`, for `async with`."""
        async with self._holding(keeper := LeaseKeeper(self._sender, ttl)):
            yield Lease(keeper, self._run)

    @asynccontextmanager
    async def lock(
        self,
        name: Key,
        ttl: Duration = 10,
        *,
        wait: Duration | None = None,
        shared: bool = False,
        holder: str | None = None,
    ) -> AsyncIterator[Held[Coroutine[Any, Any, bool]]]:
        """As `Client.lock`, for `async with`. Cancelled while it waits, it leaves the queue."""
        keeper = LockKeeper(self._sender, name, ttl, wait, shared, holder)
        async with self._holding(keeper):
            yield Held(keeper, self._run)

    async def transact(
        self,
        function: Callable[[AsyncTransaction], Awaitable[T]],
        mode: Mode | None = None,
        deadline: Duration = 30,
        *,
        lock: Locks | None = None,
        timeout: Duration | None = None,
        idle_timeout: Duration | None = None,
    ) -> T:
        """As `Client.transact`, for an async function. Cancelled before its commit, it aborts."""
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        plan = transactions.transact(self._sender, self._hot_keys, function, begin, deadline)
        result: T = await self._run(plan)
        return result

    @asynccontextmanager
    async def transaction(
        self,
        mode: Mode | None = None,
        *,
        lock: Locks | None = None,
        timeout: Duration | None = None,
        idle_timeout: Duration | None = None,
    ) -> AsyncIterator[AsyncTransaction]:
        """As `Client.transaction`, for `async with`."""
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        attempt = Attempt(self._sender, begin)
        transaction = AsyncTransaction(self, attempt)
        try:
            yield transaction
            await transaction._run(attempt.commit())
        except BaseException:
            await self._run(attempt.abort())
            raise

    @asynccontextmanager
    async def _holding(self, keeper: LeaseKeeper) -> AsyncIterator[None]:
        state = self._loop_state()
        try:
            await self._run(keeper.enter())
            yield
            await self._run(keeper.leave(None))
        except BaseException as error:
            await self._run(keeper.leave(error))
            raise
        finally:
            await self._close_if_reopened(state)

    async def _close_if_reopened(self, before: _LoopState) -> None:
        """A block that outlasts `close` needs a connection to end, which nobody else will close."""
        if before.connections.is_closed and not self._loop_state().jobs:
            await self.close()

    async def _run(self, plan: Plan[T]) -> T:
        try:
            effect = next(plan)
            while True:
                try:
                    outcome = await self._perform(effect)
                except BaseException as error:
                    effect = plan.throw(error)
                else:
                    effect = plan.send(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _perform(self, effect: Effect) -> Awaitable[object]:
        if isinstance(effect, SendInBatch):
            return self._loop_state().batcher.submit(effect)
        if isinstance(effect, Send):
            return self._loop_state().connections.send(effect, self._run)
        if isinstance(effect, RunUserFunction):
            return self._call(effect)
        if isinstance(effect, ReadStream):
            return cast(Awaitable[bytes], effect.stream.read(effect.timeout_s))
        if isinstance(effect, Spawn):
            return self._spawn(effect)
        if isinstance(effect, RunOrUndo):
            return self._run_or_undo(effect)
        if isinstance(effect, WaitForJob):
            return asyncio.wait([cast(asyncio.Task[Any], effect.job)], timeout=effect.seconds)
        return asyncio.sleep(effect.seconds)

    async def _spawn(self, spawn: Spawn) -> asyncio.Task[Any]:
        state = self._loop_state()
        return self._start(spawn.plan, state.clean_ups if spawn.is_clean_up else state.jobs)

    async def _run_or_undo(self, effect: RunOrUndo) -> object:
        # Not `asyncio.shield`, which logs an error that comes after the cancellation.
        job, ended = asyncio.create_task(self._run(effect.plan)), asyncio.Future[None]()
        job.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
        try:
            await ended
        except asyncio.CancelledError:
            self._start(effect.undo(job), self._loop_state().clean_ups)
            raise
        return job.result()

    def _start(self, plan: Plan[T], jobs: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
        def forget(job: asyncio.Task[T]) -> None:
            jobs.discard(job)
            if not job.cancelled():
                job.exception()  # So that asyncio does not log it. Its spawner handles it.

        jobs.add(job := asyncio.create_task(self._run(plan)))
        job.add_done_callback(forget)
        return job

    async def _call(self, call: RunUserFunction) -> object:
        result = call.function(AsyncTransaction(self, call.attempt))
        return await result if isawaitable(result) else result

    def _loop_state(self) -> _LoopState:
        if state := self._loop_states.get(key := (os.getpid(), asyncio.get_running_loop())):
            return state
        # Keep a parent process's state: closing it would remove its sockets from the selector.
        self._loop_states = {k: it for k, it in self._loop_states.items() if not k[1].is_closed()}
        batcher = Batcher(self._sender, self._run)
        state = _LoopState(Connections(self._credentials), batcher, set(), set(), WeakSet())
        return self._loop_states.setdefault(key, state)


_Runner = AsyncClient | AsyncTransaction | AsyncSession
