"""`AsyncClient`: carries out plans on the running event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import asynccontextmanager
from functools import wraps
from inspect import isawaitable
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, cast

from kvstore.client.core import transactions
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.base import BaseClient, BaseSession, BaseTransaction, BaseWatch
from kvstore.client.core.credentials import Credentials, File
from kvstore.client.core.effects import (
    Effect,
    Plan,
    ReadStream,
    RunUserFunction,
    Send,
    SendInBatch,
    Spawn,
    WaitForJob,
)
from kvstore.client.core.encoding import Key
from kvstore.client.core.leases import LeaseKeeper
from kvstore.client.core.locks import LockKeeper
from kvstore.client.core.operations import Operations
from kvstore.client.core.paging import Paged
from kvstore.client.core.sessions import Merge, SessionPlans
from kvstore.client.core.transactions import Locks, Mode
from kvstore.client.core.watch_stream import WatchStream
from kvstore.client.handles import Held, Lease
from kvstore.client.results import Change, Update
from kvstore.client.transport.async_http import Connections
from kvstore.client.transport.batching import Batcher

P = ParamSpec("P")
T = TypeVar("T")


def _awaiting(
    plan: Callable[Concatenate[Any, P], Plan[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(plan)
    async def method(self: "_Runner", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(plan(self._plans, *args, **kwargs))

    return method


def _iterating(
    start: Callable[Concatenate[Any, P], Paged[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @wraps(start)
    async def method(self: "_Runner", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        pages = start(self._plans, *args, **kwargs)
        while pages.more:
            for entry in await self._run(pages.next()):
                yield entry

    return method


def _watching(
    start: Callable[Concatenate[Any, P], WatchStream],
) -> Callable[Concatenate[Any, P], "AsyncWatch"]:
    @wraps(start)
    def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncWatch:
        return AsyncWatch(self, start(self._plans, *args, **kwargs))

    return method


class AsyncWatch(BaseWatch):
    """An iterator of changes. It starts at `async with`, or else when it is first iterated.

    Cancelling a wait for the next change loses nothing.
    """

    def __init__(self, client: "AsyncClient", stream: WatchStream) -> None:
        super().__init__(stream)
        self._client = client

    async def __aenter__(self) -> Self:
        await self._client._run(self._watch_stream.start())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        if change := await self._client._run(self._watch_stream.next_change()):
            return change
        raise StopAsyncIteration

    async def updates(self) -> AsyncIterator[Update]:
        """The same changes, with those of a revision together."""
        while update := await self._client._run(self._watch_stream.next_update()):
            yield update

    async def close(self) -> None:
        """End the iteration. Another task may call this."""
        self._watch_stream.close()


class Buffered:
    """A write that is already in its transaction. Awaiting it is allowed, and does nothing."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


def _buffering(
    write: Callable[Concatenate[Any, P], None],
) -> Callable[Concatenate[Any, P], Buffered]:
    @wraps(write)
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

    get = _awaiting(Attempt.get)
    get_many = _awaiting(Attempt.get_many)
    entry = _awaiting(Attempt.entry)
    list = _iterating(Attempt.list)
    count = _awaiting(Attempt.count)
    check = _buffering(Attempt.check)
    put = _buffering(Attempt.put)
    delete = _buffering(Attempt.delete)
    add = _buffering(Attempt.add)
    append = _buffering(Attempt.append)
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


class AsyncClient(BaseClient):
    """`Client` for asyncio, with the same arguments, methods and guarantees.

    Calls on single keys that are made together share one request. A write that is cancelled may
    still be applied. Close the client, or use `async with`, before its event loop ends.
    """

    def __init__(
        self,
        urls: str | Iterable[str],
        *,
        discover: bool = True,
        timeout: float = 10,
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
        """Stop mirrors and renewals, let batched calls finish, and close this loop's connections.

        A later call opens more.
        """
        if state := self._loop_states.get(key := (os.getpid(), asyncio.get_running_loop())):
            for job in state.jobs:
                job.cancel()
            await asyncio.gather(*state.jobs, return_exceptions=True)
            await state.batcher.drain()
            self._loop_states.pop(key, None)
            await state.connections.close()

    get = _awaiting(Operations.get)
    entry = _awaiting(Operations.entry)
    put = _awaiting(Operations.put)
    delete = _awaiting(Operations.delete)
    add = _awaiting(Operations.add)
    append = _awaiting(Operations.append)
    list = _iterating(Operations.list)
    count = _awaiting(Operations.count)
    txn = _awaiting(Operations.txn)
    batch = _awaiting(Operations.batch)
    status = _awaiting(Operations.status)
    create_token = _awaiting(Operations.create_token)
    tokens = _awaiting(Operations.tokens)
    revoke_token = _awaiting(Operations.revoke_token)
    history = _iterating(Operations.history)
    revision_at = _awaiting(Operations.revision_at)
    watch = _watching(Operations.watch)
    mirror = _awaiting(Operations.mirror)

    def session(
        self, id: Key, *, token: str | None = None, merge: Merge | None = None
    ) -> AsyncSession:
        """As `Client.session`. It sends nothing, so it is not awaited."""
        return AsyncSession(self, SessionPlans(self._sender, id, token, merge))

    @asynccontextmanager
    async def lease(self, ttl: float = 10) -> AsyncIterator[Lease[Coroutine[Any, Any, bool]]]:
        """As `Client.lease`, for `async with`."""
        async with self._holding(keeper := LeaseKeeper(self._sender, ttl)):
            yield Lease(keeper, self._run)

    @asynccontextmanager
    async def lock(
        self,
        name: Key,
        ttl: float = 10,
        *,
        wait: float | None = None,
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
        deadline: float = 30,
        *,
        lock: Locks | None = None,
        timeout: float | None = None,
        idle_timeout: float | None = None,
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
        timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> AsyncIterator[AsyncTransaction]:
        """As `Client.transaction`, for `async with`."""
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        attempt = Attempt(self._sender, begin)
        transaction = AsyncTransaction(self, attempt)
        try:
            yield transaction
        except BaseException:
            await self._run(attempt.abort())
            raise
        await transaction._run(attempt.commit())

    @asynccontextmanager
    async def _holding(self, keeper: LeaseKeeper) -> AsyncIterator[None]:
        await self._run(keeper.enter())
        try:
            yield
        except BaseException as error:
            await self._run(keeper.leave(error))
            raise
        await self._run(keeper.leave(None))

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
            return self._loop_state().connections.send(effect)
        if isinstance(effect, RunUserFunction):
            return self._call(effect)
        if isinstance(effect, ReadStream):
            return cast(Awaitable[bytes], effect.stream.read(effect.timeout_s))
        if isinstance(effect, Spawn):
            return self._spawn(effect.plan)
        if isinstance(effect, WaitForJob):
            return asyncio.wait([cast(asyncio.Task[Any], effect.job)], timeout=effect.seconds)
        return asyncio.sleep(effect.seconds)

    async def _spawn(self, plan: Plan[T]) -> asyncio.Task[T]:
        jobs = self._loop_state().jobs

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
        state = _LoopState(Connections(self._credentials), Batcher(self._sender, self._run), set())
        return self._loop_states.setdefault(key, state)


_Runner = AsyncClient | AsyncTransaction | AsyncSession
