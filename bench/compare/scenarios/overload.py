"""Aim ten times the connections that saturate it at the primary, with its memory capped."""

import resource

from bench.compare.drivers import wrk
from bench.compare.drivers.workloads import gets, puts
from bench.compare.measures import Sample, Survey
from bench.compare.setups import Settings
from bench.compare.systems.base import System, settle

MEMORY_BYTES_MAX = 1 << 30


def survey(*, saturating: int) -> Survey:
    def take(system: System, settings: Settings) -> dict[str, Sample]:
        url, epoch = system.nodes.url(settle(system)), system.epoch()
        for node in system.nodes.ids:  # This limit counts the heap and stacks, but no mapped file.
            cap = MEMORY_BYTES_MAX, MEMORY_BYTES_MAX
            resource.prlimit(system.nodes.pid(node), resource.RLIMIT_DATA, cap)
        found = {}
        for workload in (puts, gets):
            load, rates = workload(system, settings), []
            for connections in (saturating, 10 * saturating):
                (result,) = wrk.run([url], load, connections=connections, seconds=settings.seconds)
                rates.append(result.requests / result.seconds)
            remark = f"{rates[1]:,.0f} of {rates[0]:,.0f} a second"
            found[workload.__name__] = Sample(100 * rates[1] / rates[0], remark=remark)
        return found | {"elections": Sample(system.epoch() - epoch)}

    return take
