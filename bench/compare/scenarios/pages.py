"""A large range as Kubernetes reads it through etcd's API: counted, and by pages with a count."""

from contextlib import nullcontext

from bench.compare.drivers.background import steady_puts
from bench.compare.drivers.workloads import Load
from bench.compare.measures import Measure, Sample, throughput
from bench.compare.setups import Settings
from bench.compare.systems.base import System
from bench.compare.systems.etcd import Etcd

PREFIX = "key-"
CONNECTIONS = 6


def counts(system: System, settings: Settings) -> Load:
    return Load([system.count_all(PREFIX, len(settings.keys))])


def pages(system: System, settings: Settings) -> Load:
    assert isinstance(system, Etcd)
    return Load([system.first_page(PREFIX, settings.scaled(500), len(settings.keys))])


def rate(*, paged: bool, puts_per_second: int = 0) -> Measure:
    """The puts replace keys of the range, so that each reply's count can still be checked."""
    reads = throughput(pages if paged else counts, CONNECTIONS)

    def measure(system: System, settings: Settings) -> Sample:
        puts = min(puts_per_second, len(settings.keys))
        with steady_puts(system, PREFIX, puts) if puts else nullcontext():
            return reads(system, settings)

    return measure
