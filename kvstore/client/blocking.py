"""`Client`: carries out plans on the calling thread."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import iscoroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kvstore.client import transactions
from kvstore.client.attempt import Attempt
from kvstore.client.base import BaseClient, BaseTransaction
from kvstore.client.blocking_http import Connections
from kvstore.client.effects import Call, Effect, Plan, Send, Sleep
from kvstore.client.operations import Operations
from kvstore.client.paging import Pages
from kvstore.client.results import Entry
from kvstore.client.transactions import Locks, Mode

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(plan: Callable[Concatenate[Any, P], Plan[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(plan)
    def method(self: "Client | Transaction", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(plan(self._plans, *args, **kwargs))

    return method


def _iterating(
    start: Callable[Concatenate[Any, P], Pages],
) -> Callable[Concatenate[Any, P], Iterator[Entry]]:
    @wraps(start)
    def method(
        self: "Client | Transaction", /, *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[Entry]:
        pages = start(self._plans, *args, **kwargs)
        while pages.more:
            yield from self._run(pages.next())

    return method


def _buffering(write: Callable[Concatenate[Any, P], None]) -> Callable[Concatenate[Any, P], None]:
    @wraps(write)
    def method(self: "Transaction", /, *args: P.args, **kwargs: P.kwargs) -> None:
        write(self._plans, *args, **kwargs)

    return method


class Transaction(BaseTransaction):
    """Reads see one consistent state, and the transaction's own writes. It is for one thread."""

    def __init__(self, client: "Client", attempt: Attempt) -> None:
        super().__init__(attempt)
        self._client = client

    get = _blocking(Attempt.get)
    get_many = _blocking(Attempt.get_many)
    entry = _blocking(Attempt.entry)
    list = _iterating(Attempt.list)
    count = _blocking(Attempt.count)
    put = _buffering(Attempt.put)
    delete = _buffering(Attempt.delete)
    add = _buffering(Attempt.add)
    append = _buffering(Attempt.append)
    release = _blocking(Attempt.release)

    def _run(self, plan: Plan[T]) -> T:
        return self._client._run(plan)


class Client(BaseClient):
    """A connection to a cluster. Threads and greenlets may share it, and it survives a fork.

    Every call fails over by itself, and a write is applied at most once. `Unavailable` means that
    nothing was changed; `OutcomeUnknown` means that the write may have been applied.

    Args:
        urls: One or more nodes, as a list or with commas. Nothing is sent until the first call.
        discover: Learn the other members from these, and prefer the primary.
        timeout: The seconds that a call may take, with all its retries.
    """

    def __init__(
        self, urls: str | Iterable[str], *, discover: bool = True, timeout: float = 10
    ) -> None:
        super().__init__(urls, discover, timeout, joins=False)
        self._connections = Connections()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self._connections.close()

    get = _blocking(Operations.get)
    entry = _blocking(Operations.entry)
    put = _blocking(Operations.put)
    delete = _blocking(Operations.delete)
    add = _blocking(Operations.add)
    append = _blocking(Operations.append)
    list = _iterating(Operations.list)
    count = _blocking(Operations.count)
    txn = _blocking(Operations.txn)
    batch = _blocking(Operations.batch)
    status = _blocking(Operations.status)

    def transact(
        self,
        function: Callable[[Transaction], T],
        mode: Mode | None = None,
        deadline: float = 30,
        *,
        lock: Locks | None = None,
        timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> T:
        """Call `function` in a transaction, commit, and return what it returned.

        After a conflict it is called again, for `deadline` seconds, so it should have no other
        effects. With no `mode` or `lock` the first run is optimistic, and later ones lock up front
        what the last one touched. If it raises, nothing is written.
        """
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        result: T = self._run(transactions.transact(self._sender, function, begin, deadline))
        return result

    @contextmanager
    def transaction(
        self,
        mode: Mode | None = None,
        *,
        lock: Locks | None = None,
        timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> Iterator[Transaction]:
        """A transaction that commits when the block ends. It runs once, and may raise `Conflict`.

        `lock` has keys, or dicts such as `{"prefix": "p/", "shared": True}`. They are taken all at
        once, with the first read. `timeout` and `idle_timeout` replace the server's limits.
        """
        begin = transactions.begin_fields(mode, lock, timeout, idle_timeout)
        attempt = Attempt(self._sender, begin)
        try:
            yield Transaction(self, attempt)
        except BaseException:
            self._run(attempt.abort())
            raise
        self._run(attempt.commit())

    def _run(self, plan: Plan[T]) -> T:
        try:
            effect = next(plan)
            while True:
                try:
                    outcome = self._perform(effect)
                except BaseException as error:
                    effect = plan.throw(error)
                else:
                    effect = plan.send(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _perform(self, effect: Effect) -> object:
        if isinstance(effect, Send):
            return self._connections.send(effect)
        if isinstance(effect, Sleep):
            time.sleep(effect.seconds)  # Looked up now, because gevent replaces it.
            return None
        assert isinstance(effect, Call)
        if iscoroutine(result := effect.function(Transaction(self, effect.attempt))):
            result.close()
            raise TypeError("an async function needs AsyncClient.transact")
        return result
