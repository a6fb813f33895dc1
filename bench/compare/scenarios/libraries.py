"""Each store through its Python libraries: `Client` and etcd3gw, `AsyncClient` and aetcd.

All talk to the primary. Reads must find their values, and writes are checked afterwards.
etcd's libraries are imported only when a row needs them, because they are an optional extra.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib import import_module
from itertools import cycle
from time import monotonic
from types import ModuleType
from typing import Any, Literal
from urllib.parse import urlsplit

from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import VALUE, fill
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.setups import Settings
from bench.compare.systems.base import REPLY_TIMEOUT_S, System, settle
from bench.compare.systems.etcd import Etcd
from kvstore import AsyncClient, Client

Operation = Literal["put", "get", "list", "swap", "delete"]
Calls = dict[Operation, Callable[[str], Any]]  # Each takes a key. A read returns what it found.
AsyncCalls = dict[Operation, Callable[[str], Awaitable[Any]]]

OLD, NEW = VALUE.encode(), VALUE[::-1].encode()
READ_BACK_KEYS = 100


def blocking(operation: Operation) -> Measure:
    """Calls per second from one thread."""

    def measure(system: System, settings: Settings) -> Sample:
        url = system.nodes.url(settle(system))
        with (_etcd3gw if isinstance(system, Etcd) else _client)(url) as calls:
            calls["get"](settings.keys[0])
            run = _Run(system, operation, settings)
            for key in run.until_deadline():
                run.check(calls[operation](key))
            return run.finish()

    return measure


def concurrent(operation: Operation, *, tasks: int) -> Measure:
    """Calls per second from tasks that share a client, on asyncio's own event loop."""

    async def measure(system: System, settings: Settings) -> Sample:
        async def work() -> None:
            for key in run.until_deadline():
                run.check(await calls[operation](key))

        url = system.nodes.url(settle(system))
        async with (_aetcd if isinstance(system, Etcd) else _async_client)(url) as calls:
            await calls["get"](settings.keys[0])
            run = _Run(system, operation, settings)
            await asyncio.gather(*(work() for _ in range(tasks)))
            return run.finish()

    return lambda system, settings: asyncio.run(measure(system, settings))


class _Run:
    """Hands out keys until the time is up, and checks what was done with them."""

    def __init__(self, system: System, operation: Operation, settings: Settings) -> None:
        self._system, self._operation = system, operation
        self._keys, self._durations_s = settings.drawn(), list[float]()
        self._next_keys = iter(self._keys) if operation == "delete" else cycle(self._keys)
        self._total = len(settings.keys)
        self._cpu_us_before = cpu_us(system)
        self._began = monotonic()
        self._deadline = self._began + settings.seconds

    def until_deadline(self) -> Iterator[str]:
        while (began := monotonic()) < self._deadline and (key := next(self._next_keys, None)):
            yield key
            self._durations_s.append(monotonic() - began)

    def check(self, result: Any) -> None:
        if self._operation == "get" and result not in (VALUE, OLD):
            raise BenchError(f"a get returned {result!r:.200}")
        if self._operation == "list" and len(result) != 10:
            raise BenchError(f"a list returned {result!r:.200}")
        if self._operation == "swap" and not getattr(result, "ok", result):
            raise BenchError("a swap was refused")

    def finish(self) -> Sample:
        seconds, system, calls = monotonic() - self._began, self._system, len(self._durations_s)
        cost_us = cpu_us(system) - self._cpu_us_before
        written = self._keys[:calls]
        if self._operation == "delete" and system.count(1, "key-") != self._total - calls:
            raise BenchError(f"{calls} deletes did not remove as many keys")
        if self._operation == "put":
            for key in written[:: -(len(written) // READ_BACK_KEYS + 1)]:
                system.get(key, NEW.decode()).send(system.nodes.url(system.nodes.ids[0]))
        if self._operation in ("put", "delete"):
            fill(system, written)  # The next row expects the old value.
        latency = Latency.of_seconds(self._durations_s)
        return Sample(calls / seconds, cost_us / calls, latency=latency)


@contextmanager
def _client(url: str) -> Iterator[Calls]:
    with Client(url) as db:
        yield {
            "put": lambda key: db.put(key, NEW),
            "get": db.get,
            "delete": db.delete,
            "swap": lambda key: db.txn(**_swap(key)),
            "list": lambda key: list(db.list(key[:-1])),
        }


@asynccontextmanager
async def _async_client(url: str) -> AsyncIterator[AsyncCalls]:
    async def list_ten(key: str) -> object:
        return [entry async for entry in db.list(key[:-1])]

    async with AsyncClient(url) as db:
        yield {
            "put": lambda key: db.put(key, NEW),
            "get": db.get,
            "delete": db.delete,
            "swap": lambda key: db.txn(**_swap(key)),
            "list": list_ten,
        }


@contextmanager
def _etcd3gw(url: str) -> Iterator[Calls]:
    library, parts = _load("etcd3gw"), urlsplit(url)
    db = library.client(parts.hostname, parts.port, timeout=REPLY_TIMEOUT_S)
    db.session.trust_env = False  # Or else it looks for a proxy on every call; ours never does.
    try:
        yield {
            "put": lambda key: db.put(key, NEW),
            "get": lambda key: b"".join(db.get(key)),
            "delete": db.delete,
            "swap": lambda key: db.replace(key, OLD, OLD),
            "list": lambda key: db.get_prefix(key[:-1]),
        }
    except library.exceptions.Etcd3Exception as error:
        raise BenchError(f"etcd3gw: {error!r}") from error
    finally:
        db.session.close()


@asynccontextmanager
async def _aetcd(url: str) -> AsyncIterator[AsyncCalls]:
    async def get(key: str) -> object:
        return getattr(await db.get(key.encode()), "value", None)

    library, parts = _load("aetcd"), urlsplit(url)
    options = {"grpc.enable_http_proxy": 0}
    try:
        async with library.Client(
            parts.hostname, parts.port, timeout=REPLY_TIMEOUT_S, options=options
        ) as db:
            yield {
                "put": lambda key: db.put(key.encode(), NEW),
                "get": get,
                "delete": lambda key: db.delete(key.encode()),
                "swap": lambda key: db.replace(key.encode(), OLD, OLD),
                "list": lambda key: db.get_prefix(key[:-1].encode()),
            }
    except library.ClientError as error:
        raise BenchError(f"aetcd: {error!r}") from error


def _swap(key: str) -> dict[str, Any]:
    put = {"op": "put", "key": key, "value": VALUE}
    return {"if_": [{"key": key, "equals": VALUE}], "then": [put]}


def _load(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise BenchError(f"{error}; install it with: pip install -e '.[bench]'") from error
