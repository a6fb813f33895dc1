"""A large range as Kubernetes reads it through etcd's API: counted, and by pages with a count."""

from contextlib import nullcontext

from bench.compare.drivers import wrk
from bench.compare.drivers.background import steady_puts
from bench.compare.drivers.workloads import Load
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.setups import Settings
from bench.compare.systems.base import System, urls
from bench.compare.systems.etcd import Etcd

PREFIX = "key-"
CONNECTIONS = 6


def counts(system: System, settings: Settings) -> Load:
    return Load([system.count_all(PREFIX, len(settings.keys))] * CONNECTIONS)


def pages(system: System, settings: Settings) -> Load:
    assert isinstance(system, Etcd)
    return Load([system.first_page(PREFIX, settings.scaled(500), len(settings.keys))] * CONNECTIONS)


def rate(*, paged: bool, puts_per_second: int = 0) -> Measure:
    """The puts replace keys of the range, so that each reply's count can still be checked.

    The CPU time includes theirs.
    """

    def measure(system: System, settings: Settings) -> Sample:
        load = (pages if paged else counts)(system, settings)
        puts = min(puts_per_second, len(settings.keys))
        with steady_puts(system, PREFIX, puts) if puts else nullcontext():
            cpu_us_before = cpu_us(system)
            results = wrk.run(urls(system), load, connections=CONNECTIONS, seconds=settings.seconds)
            cost_us = cpu_us(system) - cpu_us_before
        done = sum(result.requests for result in results)
        seconds = max(result.seconds for result in results)
        return Sample(done / seconds, cost_us / done, latency=wrk.latency(results))

    return measure
