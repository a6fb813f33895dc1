"""`Client`: carries out plans on the calling thread."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from inspect import iscoroutine
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast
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
    Sleep,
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
from kvstore.client.transport.blocking_http import Connections
from kvstore.client.transport.threads import ThreadJob

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(plan: Callable[Concatenate[Any, P], Plan[T]]) -> Callable[Concatenate[Any, P], T]:
    @like(plan, result_of(plan))
    def method(self: "_Runner", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(plan(self._plans, *args, **kwargs))

    return method


def _iterating(
    start: Callable[Concatenate[Any, P], Paged[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    def entries(runner: "_Runner", pages: Paged[T]) -> Iterator[T]:
        while pages.more:
            yield from runner._run(pages.next())

    @like(start, GenericAlias(Iterator, result_of(start)))
    def method(self: "_Runner", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return entries(self, start(self._plans, *args, **kwargs))  # Bad arguments raise now.

    return method


def _buffering(write: Callable[Concatenate[Any, P], None]) -> Callable[Concatenate[Any, P], None]:
    @like(write, None)
    def method(self: "Transaction", /, *args: P.args, **kwargs: P.kwargs) -> None:
        write(self._plans, *args, **kwargs)

    return method


def _watching(
    start: Callable[Concatenate[Any, P], WatchStream[V]],
) -> Callable[Concatenate[Any, P], "Watch[V]"]:
    @like(start, "Watch")
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Watch[V]:
        watch = Watch(self, stream := start(self._plans, *args, **kwargs))
        self._watch_streams.add(stream)
        self._run(stream.start())
        return watch

    return method


class Watch(BaseWatch[V]):
    """An iterator of changes, which has started by the time that `watch` returns it.

    One thread at a time may read it. It ends with a `with` block, with `close`, or when it is
    dropped.
    """

    def __init__(self, client: "Client", stream: WatchStream[V]) -> None:
        super().__init__(stream)
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change[V]:
        if change := self._client._run(self._watch_stream.next_change()):
            return change
        raise StopIteration

    def updates(self) -> Iterator[Update[V]]:
        """The same changes, with those of a revision together."""
        while update := self._client._run(self._watch_stream.next_update()):
            yield update

    def close(self) -> None:
        """End the iteration. Another thread may call this."""
        self._watch_stream.close()


class Transaction(BaseTransaction):
    """Reads see one consistent state, and the transaction's own writes. It is for one thread.

    It begins with its first read, and one that only writes is a single request. Each new key that
    it reads is a round trip, so fetch keys together with `get_many`. Writes are buffered until the
    commit, and return nothing. After an error from the server the transaction is over, and catching
    the error commits nothing.

    An interrupted transaction is aborted. If the interrupt comes during the first read, the client
    does not know its id yet. The node then ends it when it sees the connection close, or at its
    `idle_timeout`.
    """

    def __init__(self, client: "Client", attempt: Attempt) -> None:
        super().__init__(attempt)
        self._client = client

    get = cast("signatures.TxGet", _blocking(Attempt.get))
    get_many = cast("signatures.TxGetMany", _blocking(Attempt.get_many))
    entry = _blocking(Attempt.entry)
    list = _iterating(Attempt.list)
    page = _blocking(Attempt.page)
    count = _blocking(Attempt.count)
    check = _buffering(Attempt.check)
    put = _buffering(Attempt.put)
    touch = _buffering(Attempt.touch)
    delete = _buffering(Attempt.delete)
    add = _buffering(Attempt.add)
    append = _buffering(Attempt.append)
    enqueue = _buffering(Attempt.enqueue)
    ack = _buffering(Attempt.ack)
    retry = _buffering(Attempt.retry)
    release = _blocking(Attempt.release)

    def _run(self, plan: Plan[T]) -> T:
        return self._client._run(plan)


class Session(BaseSession):
    """One user's view of a session: it reads its own writes, and never sees a value go back.

    A call raises `BehindToken` if no node that answers has all that it has seen. A write is resent
    after a lost reply, and all its copies count as one write.

    That promise belongs to the object and its `token`, so keep the one or pass on the other. After
    `ForeignToken` the session has dropped its position, and the call may be made again. After
    `OutcomeUnknown` the write may still appear later.

    The object remembers its reads of 100,000 keys, and `token` does not carry them. Once it has had
    to forget one, a `put` or `delete` of an existing key raises `UnseenVersions` unless a read of
    that key is remembered. Threads that share the object share its reads, so they should use
    `update`.
    """

    def __init__(self, client: "Client", plans: SessionPlans) -> None:
        super().__init__(plans)
        self._client = client

    get = _blocking(SessionPlans.get)
    versions = _blocking(SessionPlans.versions)
    put = _blocking(SessionPlans.put)
    delete = _blocking(SessionPlans.delete)
    update = _blocking(SessionPlans.update)
    list = _iterating(SessionPlans.list)
    clear = _blocking(SessionPlans.clear)

    def _run(self, plan: Plan[T]) -> T:
        return self._client._run(plan)


class Client(BaseClient):
    """A connection to a cluster. Threads and greenlets may share it, and it survives a fork.

    Every call fails over by itself, and a write is applied at most once. `Unavailable` means that
    nothing was changed; `OutcomeUnknown` means that the write may have been applied.

    A key is a `str`, `bytes` or a tuple. It comes back as `str`, or as `bytes` if it is not UTF-8.
    A duration is seconds or a `timedelta`.

    Calls go to the primary. Causal reads and sessions go to the quickest node. A call fails at once
    if every URL refuses a client that has never reached a node.

    A proxy's own reply is read by its status. 400, 401, 403, 407, 413, 414 and 431 raise the
    matching error. 408, 421, 425, 429, 460, 499 and any 5xx are tried again, and any other status
    raises `NoSuchRoute`.

    Args:
        urls: One or more nodes, as a list or with commas. By default, `KVSTORE_URL`. Nothing is
            sent until the first call.
        discover: Learn the other members from these, and prefer the primary. Turn it off behind a
            proxy. A client of an `https` URL ignores members that advertise `http`.
        timeout: The seconds that a call may take, with all its retries. It is at most 300.
        token: The access token. By default it is `KVSTORE_TOKEN`, and `""` means none.
        ca: The file of the CA that signed the nodes' certificates. By default `KVSTORE_CA`, or
            else the system's CAs. It is read again when it changes.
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
        super().__init__(urls, discover, timeout, batches=False)
        self._connections = Connections(Credentials(token, ca))
        self._jobs: set[ThreadJob] = set()
        self._watch_streams = WeakSet[WatchStream]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End watches, mirrors, renewals and waits for locks or jobs, and close the connections.

        It waits for clean-ups that are under way. A wait for a lock raises `Unavailable`, and a
        lock whose block is still running is soon `lost`. A later call opens new connections.
        """
        while self._watch_streams:
            with suppress(KeyError):  # Another thread has taken the last.
                self._watch_streams.pop().close()
        for job in self._jobs.copy():
            job.stop()
        self._connections.close()

    get = cast("signatures.Get", _blocking(Operations.get))
    get_many = cast("signatures.GetMany", _blocking(Operations.get_many))
    entry = _blocking(Operations.entry)
    put = _blocking(Operations.put)
    touch = _blocking(Operations.touch)
    delete = _blocking(Operations.delete)
    add = _blocking(Operations.add)
    append = _blocking(Operations.append)
    enqueue = _blocking(Operations.enqueue)
    ack = _blocking(Operations.ack)
    retry = _blocking(Operations.retry)
    queue_depth = _blocking(Operations.queue_depth)
    list = _iterating(Operations.list)
    children = _iterating(Operations.children)
    page = _blocking(Operations.page)
    count = _blocking(Operations.count)
    txn = _blocking(Operations.txn)
    batch = _blocking(Operations.batch)
    status = _blocking(Operations.status)
    create_token = _blocking(Operations.create_token)
    tokens = _blocking(Operations.tokens)
    revoke_token = _blocking(Operations.revoke_token)
    top = _blocking(Operations.top)
    quotas = _blocking(Operations.quotas)
    set_quota = _blocking(Operations.set_quota)
    remove_quota = _blocking(Operations.remove_quota)
    history = _iterating(Operations.history)
    revision_at = _blocking(Operations.revision_at)
    watch = _watching(Operations.watch)
    mirror = _blocking(Operations.mirror)

    def session(self, id: Key, *, token: str | None = None, merge: Merge | None = None) -> Session:
        """A session's keys, which stay writable on any one node. Nothing is sent until a call.

        `token` is the position at which another `Session` left off. Text that is not a position
        raises `InvalidRequest`.

        `merge` makes one value from a list of different concurrent ones, the latest first. It may
        meet a value that it has merged before, so a union or a maximum is right, and a sum is not.
        It is the default for `get` and `update`. To let the latest win, pass `kvstore.latest`.
        """
        return Session(self, SessionPlans(self._sender, id, token, merge))

    def jobs(
        self,
        queue: str,
        *,
        type: TypeForm[V] | None = None,
        visibility: Duration = VISIBILITY_S_DEFAULT,
        wait: Duration | None = None,
    ) -> Iterator[Job[V]]:
        """Take a queue's jobs one at a time, until none comes for `wait` seconds, or for ever.

        Each is extended in the background until the loop moves on or ends. Unless it was passed to
        `ack` or `retry` by then, it comes back within `visibility` seconds.

        A job that does not fit `type` is passed over, with a warning to the logger `kvstore`. That
        is a failed attempt. The job is due again after a second, and after twice as long each time
        up to `visibility`, until it becomes a dead letter.
        """
        worker = Worker(self._sender, queue, visibility, wait, reader_of(type))
        try:
            while job := self._run(worker.next_job()):
                yield job
        finally:
            worker.stop()

    @contextmanager
    def lease(self, ttl: Duration = 10) -> Iterator[Lease[bool]]:
        """A lease that is renewed in the background, and ends with the block, as do its keys.

        Its `lost` is set before it can expire. Leaving the block after that raises `LockLost`.

        It is renewed every quarter of its `ttl`. To ride out an election, use a `ttl` of 5 s or
        more. Renewals stay with the parent after a fork, so a child must not leave its parent's
        block.
        """
        with self._holding(keeper := LeaseKeeper(self._sender, ttl)):
            yield Lease(keeper, self._run)

    @contextmanager
    def lock(
        self,
        name: Key,
        ttl: Duration = 10,
        *,
        wait: Duration | None = None,
        shared: bool = False,
        holder: str | None = None,
    ) -> Iterator[Held[bool]]:
        """Hold a named lock for the block, under a `lease` of its own.

        It queues for as long as it takes, or raises `LockBusy` after `wait` seconds. `holder` is a
        label for whoever looks at the lock.

        A waiter keeps its place across a failover, and leaves the queue when it gives up or is
        interrupted. If its lease ends while it waits, it gets `LeaseNotFound`. Locks are not
        re-entrant.
        """
        with self._holding(keeper := LockKeeper(self._sender, name, ttl, wait, shared, holder)):
            yield Held(keeper, self._run)

    def transact(
        self,
        function: Callable[[Transaction], T],
        mode: Mode | None = None,
        deadline: Duration = 30,
        *,
        lock: Locks | None = None,
        timeout: Duration | None = None,
        idle_timeout: Duration | None = None,
    ) -> T:
        """Call `function(tx)` in a transaction, commit, and return what it returned.

        After a conflict it is called again, so it should have no other effects. After `deadline`
        seconds the last `Conflict` is raised. If the function raises, nothing is written. It is
        never called again while a commit is in doubt.

        With no `mode` or `lock`, the first run is optimistic. A run after a conflict locks up front
        what the last one touched, so a busy key starves nobody. For ten seconds, a new call whose
        first read has a key that `function` lost a conflict over takes locks from the start.

        The other arguments are those of `transaction`.
        """
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        plan = transactions.transact(self._sender, self._hot_keys, function, begin, deadline)
        result: T = self._run(plan)
        return result

    @contextmanager
    def transaction(
        self,
        mode: Mode | None = None,
        *,
        lock: Locks | None = None,
        timeout: Duration | None = None,
        idle_timeout: Duration | None = None,
    ) -> Iterator[Transaction]:
        """A transaction that commits when the block ends. It runs once, and may raise `Conflict`.

        `lock` has keys, or dicts such as `{"prefix": "p/", "shared": True}`. They are taken all at
        once, with the first read. `timeout` and `idle_timeout` replace the server's limits.

        `mode` is "optimistic", "2pl" or "timestamp". Giving `lock` implies "2pl".
        """
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        attempt = Attempt(self._sender, begin)
        try:
            yield Transaction(self, attempt)
            self._run(attempt.commit())
        except BaseException:
            self._run(attempt.abort())
            raise

    @contextmanager
    def _holding(self, keeper: LeaseKeeper) -> Iterator[None]:
        try:
            self._run(keeper.enter())
            yield
            self._run(keeper.leave(None))
        except BaseException as error:
            self._run(keeper.leave(error))
            raise

    def _run(self, plan: Plan[T], job: ThreadJob | None = None) -> T:
        """`job` is the one whose thread this is, if any."""
        try:
            effect = next(plan)
            while True:
                try:
                    outcome = self._perform(effect, job)
                except BaseException as error:
                    effect = plan.throw(error)
                else:
                    effect = plan.send(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _perform(self, effect: Effect, job: ThreadJob | None) -> object:
        if isinstance(effect, Send):
            return self._connections.send(effect, self._run, job)
        if isinstance(effect, RunUserFunction):
            return self._call(effect)
        if isinstance(effect, RunOrUndo):
            return self._run(effect.plan, job)
        if isinstance(effect, ReadStream):
            with job.interruptible(effect.stream.close) if job else nullcontext():
                return effect.stream.read(effect.timeout_s)
        if isinstance(effect, Spawn):
            return ThreadJob(partial(self._run, effect.plan), self._jobs, effect.is_clean_up)
        if isinstance(effect, WaitForJob):
            cast(ThreadJob, effect.job).wait(effect.seconds)
            return None
        assert isinstance(effect, Sleep)
        sleep = job.sleep if job else time.sleep  # Looked up now, because gevent replaces it.
        return sleep(effect.seconds)

    def _call(self, call: RunUserFunction) -> object:
        if iscoroutine(result := call.function(Transaction(self, call.attempt))):
            result.close()
            raise TypeError("an async function needs AsyncClient.transact")
        return result


_Runner = Client | Transaction | Session
