"""Latency in an open loop: requests fall due at a fixed rate, whatever became of earlier ones.

Each is timed from when it was due, so a stall counts against every request that it held up.
"""

import select
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from time import monotonic

from bench.compare.drivers.http_client import Connection
from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import Workload
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.setups import Settings
from bench.compare.systems.base import REPLY_TIMEOUT_S, Request, System, urls

CONNECTIONS = 192


def median_us(workload: Workload) -> Measure:
    """At half of the rate that etcd reached in the row that this one is paced by."""

    def measure(system: System, settings: Settings) -> Sample:
        if settings.peak is None:
            raise BenchError("etcd's peak rate is not known")
        rate, load = settings.peak / 2, workload(system, settings)
        requests = list(islice(cycle(load.requests), int(rate * settings.seconds)))
        with ExitStack() as stack:
            targets = islice(cycle(urls(system)), CONNECTIONS)
            connections = [stack.enter_context(Connection(url)) for url in targets]
            cpu_us_before = cpu_us(system)
            latency = Latency.of_seconds(delays_s(connections, requests, rate))
            cost_us = (cpu_us(system) - cpu_us_before) / len(requests)
        return Sample(latency.median_us, cost_us, f"at {rate:,.0f} a second", latency)

    return measure


def delays_s(
    connections: Sequence[Connection], requests: Sequence[Request], rate: float
) -> list[float]:
    free, due_at = deque(connections), dict[Connection, float]()
    delays, sent, began = list[float](), 0, monotonic()
    while len(delays) < len(requests):
        wait_s: float = REPLY_TIMEOUT_S
        if can_send := bool(free) and sent < len(requests):
            due = began + sent / rate
            if (wait_s := due - monotonic()) <= 0:
                connection = free.popleft()
                connection.send(requests[sent])
                due_at[connection], sent, wait_s = due, sent + 1, 0
        # Of the ways to wait, only `select` takes less than a millisecond.
        answered, _, _ = select.select(list(due_at), [], [], wait_s)
        if not (answered or can_send):
            raise BenchError(f"no reply came for {REPLY_TIMEOUT_S} s")
        for connection in answered:
            connection.reply()
            delays.append(monotonic() - due_at.pop(connection))
            free.append(connection)
    return delays
