"""Ways to get one figure out of a running cluster."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import mean

from bench.compare.drivers import wrk
from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import Workload
from bench.compare.setups import Settings
from bench.compare.systems import cpu
from bench.compare.systems.base import System, urls
from bench.compare.systems.etcd import Etcd

QUIET_POLL_S = 0.1
QUIET_CORES = 0.25
QUIET_WAIT_S_MAX = 5


@dataclass(frozen=True)
class Sample:
    figure: float
    cpu_us_per_operation: float | None = None
    remark: str = ""  # Printed beside the figure as it is taken.
    latency: Latency | None = None
    memory_mib: float | None = None  # These two are of the mean node, just afterwards.
    disk_mib: float | None = None


Measure = Callable[[System, Settings], Sample]
Survey = Callable[[System, Settings], Mapping[str, Sample]]


@dataclass(frozen=True)
class Finding:
    """One figure of a survey, which is taken once a round for all its rows."""

    survey: Survey
    name: str


def versus(ours: Measure, etcd: Measure) -> Measure:
    """For a row in which the stores are driven in different ways."""
    return lambda system, settings: (etcd if isinstance(system, Etcd) else ours)(system, settings)


def throughput(workload: Workload, connections: int = 64) -> Measure:
    """Operations per second, with the connections spread over all nodes.

    The CPU time includes the work that a store has put off until the load is over.
    """

    def measure(system: System, settings: Settings) -> Sample:
        load = workload(system, settings)
        cpu_us_before = await_quiet(system)
        results = wrk.run(urls(system), load, connections=connections, seconds=settings.seconds)
        keys = load.keys_per_request * sum(result.requests for result in results)
        seconds = max(result.seconds for result in results)
        cost_us = await_quiet(system) - cpu_us_before
        return Sample(keys / seconds, cost_us / keys, latency=wrk.latency(results))

    return measure


def latency_us(workload: Workload) -> Measure:
    """The median on one connection, taken through each node in turn and averaged.

    That is what a client can expect of a node picked at random. A median of the three medians
    would leave out the primary, which is the fastest.
    """

    def measure(system: System, settings: Settings) -> Sample:
        load = workload(system, settings)
        seconds = math.ceil(settings.seconds / len(system.nodes.ids))
        cpu_us_before = cpu_us(system)
        results = [wrk.run([url], load, connections=1, seconds=seconds)[0] for url in urls(system)]
        cost_us = (cpu_us(system) - cpu_us_before) / sum(result.requests for result in results)
        figure = mean(wrk.latency([result]).median_us for result in results)
        return Sample(figure, cost_us, latency=Latency(figure, wrk.latency(results).p99_us))

    return measure


def gap_ms(trial: Callable[[System], float]) -> Measure:
    return lambda system, settings: Sample(1000 * trial(system))


def elections(workload: Workload, *, connections: int) -> Measure:
    """How far the epoch rises under a long load with no faults."""

    def measure(system: System, settings: Settings) -> Sample:
        load, epoch_before = workload(system, settings), system.epoch()
        wrk.run(urls(system), load, connections=connections, seconds=settings.soak_seconds)
        return Sample(system.epoch() - epoch_before)

    return measure


def cpu_us(system: System) -> float:
    """The CPU time that the nodes have used so far. The load generator's is left out."""
    return 1e6 * cpu.seconds_used(system.nodes.pid(node) for node in system.nodes.ids)


def await_quiet(system: System) -> float:
    """Wait for the nodes to finish their work in the background. Returns `cpu_us`."""
    deadline, used_us = time.monotonic() + QUIET_WAIT_S_MAX, cpu_us(system)
    while True:
        time.sleep(QUIET_POLL_S)
        before_us, used_us = used_us, cpu_us(system)
        if used_us - before_us < 1e6 * QUIET_POLL_S * QUIET_CORES or time.monotonic() > deadline:
            return used_us
