"""Ways to get one figure out of a running cluster."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import mean, median

from bench import cpu, wrk
from bench.systems.base import System, urls
from bench.workloads import Workload


@dataclass(frozen=True)
class Settings:
    seconds: int
    trials: int
    soak_seconds: int


@dataclass(frozen=True)
class Sample:
    figure: float
    cpu_us_per_operation: float | None = None
    remark: str = ""  # Printed beside the figure as it is taken.


Measure = Callable[[System, Settings], Sample]
Survey = Callable[[System, Settings], Mapping[str, Sample]]


@dataclass(frozen=True)
class Finding:
    """One figure of a survey, which is taken once for all its rows: its cluster is slow to fill."""

    survey: Survey
    name: str


def throughput(workload: Workload, *, connections: int) -> Measure:
    """Keys read or written per second, with the connections spread over all nodes."""

    def measure(system: System, settings: Settings) -> Sample:
        load = workload(system)
        cpu_us_before = cpu_us(system)
        results = wrk.run(urls(system), load, connections=connections, seconds=settings.seconds)
        keys = load.keys_per_request * sum(result.requests for result in results)
        seconds = mean(result.seconds for result in results)
        return Sample(keys / seconds, (cpu_us(system) - cpu_us_before) / keys)

    return measure


def latency_us(workload: Workload) -> Measure:
    """The median on one connection, taken through each node in turn and averaged.

    That is what a client can expect of a node picked at random. A median of the three medians
    would leave out the primary, which is the fastest.
    """

    def measure(system: System, settings: Settings) -> Sample:
        load = workload(system)
        seconds = math.ceil(settings.seconds / len(system.nodes.ids))
        cpu_us_before = cpu_us(system)
        results = [wrk.run([url], load, connections=1, seconds=seconds)[0] for url in urls(system)]
        requests = sum(result.requests for result in results)
        figure = mean(result.latency_us_median for result in results)
        return Sample(figure, (cpu_us(system) - cpu_us_before) / requests)

    return measure


def gap_ms(trial: Callable[[System], float]) -> Measure:
    """The median of several failover trials."""

    def measure(system: System, settings: Settings) -> Sample:
        return Sample(1000 * median(trial(system) for _ in range(settings.trials)))

    return measure


def elections(workload: Workload, *, connections: int) -> Measure:
    """How far the epoch rises under a long load with no faults."""

    def measure(system: System, settings: Settings) -> Sample:
        load, epoch_before = workload(system), system.epoch()
        wrk.run(urls(system), load, connections=connections, seconds=settings.soak_seconds)
        return Sample(system.epoch() - epoch_before)

    return measure


def cpu_us(system: System) -> float:
    """The CPU time that the nodes have used so far. The load generator's is left out."""
    return 1e6 * cpu.seconds_used(system.nodes.pid(node) for node in system.nodes.ids)
