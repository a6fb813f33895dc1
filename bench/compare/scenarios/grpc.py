"""Calls to etcd's gRPC interface, from etcd's own `benchmark`.

It makes a fixed number of calls, and not calls for a fixed time. Its gets are all of one key, and
its puts of a thousand, which can only help etcd. A single call that fails fails the row.
"""

import re
from collections.abc import Sequence
from statistics import mean
from typing import Literal

from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import OPERATIONS_PER_REQUEST
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, await_quiet
from bench.compare.setups import Settings
from bench.compare.systems.base import System, urls
from bench.compare.systems.programs import run

Call = Literal["put", "get", "txn"]

# About what etcd answers in a second on two cores.
_CALLS_PER_SECOND: dict[Call, int] = {"put": 12_000, "get": 20_000, "txn": 600}
_LONE_CALLS_PER_SECOND = 500  # Through each of three nodes.
_CALLS_MIN = 200  # With fewer, it reports no p99.
_KEYS_PUT = 1000


def throughput(call: Call, *, in_flight: int) -> Measure:
    """Keys per second, on one connection to each node, as gRPC's clients do it."""

    def measure(system: System, settings: Settings) -> Sample:
        calls = max(settings.scaled(_CALLS_PER_SECOND[call] * settings.seconds), _CALLS_MIN)
        keys_per_call = OPERATIONS_PER_REQUEST if call == "txn" else 1
        arguments = _arguments(call, system, settings)
        cpu_us_before = await_quiet(system)
        rate, latency = _run(arguments, urls(system), in_flight, calls)
        cost_us = (await_quiet(system) - cpu_us_before) / (calls * keys_per_call)
        return Sample(rate * keys_per_call, cost_us, latency=latency)

    return measure


def latency_us(call: Call) -> Measure:
    """The median of one call at a time, taken through each node in turn and averaged."""

    def measure(system: System, settings: Settings) -> Sample:
        calls = max(settings.scaled(_LONE_CALLS_PER_SECOND * settings.seconds), _CALLS_MIN)
        arguments = _arguments(call, system, settings)
        found = [_run(arguments, [url], 1, calls)[1] for url in urls(system)]
        figure = mean(it.median_us for it in found)
        return Sample(figure, latency=Latency(figure, mean(it.p99_us for it in found)))

    return measure


def parse(output: str) -> tuple[float, Latency]:
    """The calls per second, and their latency. `benchmark` exits with 0 even if calls fail."""
    labels = "Requests/sec:", "50% in", "99% in"
    found = [match for label in labels if (match := re.search(rf"{label}\s+(\S+)", output))]
    if "Error distribution" in output or len(found) < len(labels):
        raise BenchError(f"the calls of etcd's benchmark failed: {output[-300:]}")
    rate, median_s, p99_s = (float(match[1]) for match in found)
    return rate, Latency(1e6 * median_s, 1e6 * p99_s)


def _arguments(call: Call, system: System, settings: Settings) -> list[str]:
    [key], value = settings.drawn(1), settings.value
    if call == "get":
        system.get(key, value).send(urls(system)[0])  # `benchmark` would count a miss as well.
        return ["range", key, "--consistency=l"]
    command = ["put"] if call == "put" else ["txn-put", f"--txn-ops={OPERATIONS_PER_REQUEST}"]
    sizes = [f"--key-size={len(key)}", f"--val-size={len(value)}"]
    return [*command, *sizes, f"--key-space-size={_KEYS_PUT}"]


def _run(
    arguments: Sequence[str], nodes: Sequence[str], in_flight: int, calls: int
) -> tuple[float, Latency]:
    load = [f"--conns={len(nodes)}", f"--clients={in_flight}", f"--total={calls}"]
    endpoints = f"--endpoints={','.join(nodes)}"
    return parse(run("benchmark", *arguments, *load, endpoints, "--precise").decode())
