"""Puts at a fixed rate, for the rows that measure something else beside them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from threading import Event

from bench.compare.drivers.http_client import Connection
from bench.compare.drivers.open_loop import delays_s
from bench.compare.drivers.workloads import VALUE
from bench.compare.systems.base import System, urls

CONNECTIONS_PER_NODE = 16


def put_at_rate(system: System, keys: Sequence[str], rate: float) -> None:
    """Each key at a revision of its own."""
    with ExitStack() as stack:
        delays_s(_connect(stack, system), [system.put(key, VALUE) for key in keys], rate)


@contextmanager
def steady_puts(system: System, prefix: str, rate: int) -> Iterator[None]:
    """During the block, write `rate` keys under the prefix, each once a second."""
    stop = Event()
    puts = [system.put(f"{prefix}{number:07}", VALUE) for number in range(rate)]

    def write() -> None:
        for start in count(step=rate // 4):
            delays_s(connections, puts[start % rate :][: rate // 4], rate)
            if stop.is_set():
                return

    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        connections = _connect(stack, system)
        writing = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writing.result()


def _connect(stack: ExitStack, system: System) -> list[Connection]:
    return [stack.enter_context(Connection(url)) for url in urls(system) * CONNECTIONS_PER_NODE]
