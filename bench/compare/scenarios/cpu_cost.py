"""The CPU time that one operation costs, which other work on the machine changes little."""

import os
import resource
import sys
from dataclasses import replace
from statistics import median

from bench.compare.drivers.workloads import VALUE, Load, Workload
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, throughput
from bench.compare.scenarios.startup import RUNS_PER_SECOND
from bench.compare.setups import Settings
from bench.compare.systems.base import System, settle
from bench.compare.systems.ours import Kvstore
from bench.compare.systems.programs import run

CONNECTIONS = 256  # Enough that batches are full, so that a batch's fixed costs hardly count.
TTL_S = 3600  # No key expires during a run.


def of_nodes_us(workload: Workload) -> Measure:
    """Summed over the nodes, with the work that they put off until the load is over."""

    def measure(system: System, settings: Settings) -> Sample:
        sample = throughput(workload, CONNECTIONS)(system, settings)
        if not sample.cpu_us_per_operation:
            raise BenchError("the nodes' CPU time could not be read from /proc")
        return Sample(sample.cpu_us_per_operation, remark=f"{sample.figure:,.0f} a second")

    return measure


def puts_with_ttl(system: System, settings: Settings) -> Load:
    puts = [system.put(key, settings.value) for key in settings.drawn()]
    return Load([replace(put, path=f"{put.path}?ttl={TTL_S}") for put in puts])


def of_get_command_us(system: System, settings: Settings) -> Sample:
    """The median over whole runs of `kvstore get`, from the start of Python to its exit."""
    assert isinstance(system, Kvstore)
    url, costs_us = system.nodes.url(settle(system)), []
    for key in settings.drawn(RUNS_PER_SECOND * settings.seconds):
        command = [sys.executable, "-P", "-m", "kvstore", "get", key, "--url", url]
        before_us = _children_cpu_us()
        printed = run(*command, environment=os.environ | {"PYTHONPATH": str(system.source)})
        costs_us.append(_children_cpu_us() - before_us)
        if VALUE.encode() not in printed:
            raise BenchError(f"get printed {printed[:200]!r}")
    return Sample(median(costs_us))


def _children_cpu_us() -> float:
    """Of those that have exited, so not of the nodes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1e6 * (usage.ru_utime + usage.ru_stime)
