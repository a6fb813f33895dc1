"""The two operations that are more than a load: deleting a large prefix, and reading history."""

from time import monotonic

from bench.compare.drivers.workloads import Load, fill
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, await_quiet, cpu_us
from bench.compare.setups import Settings, numbered
from bench.compare.systems.base import Request, System, settle

DOOMED = "doomed-prefix/"
HISTORY_KEYS = 1000
VERSIONS = 10


def delete_ms(*, keys: int) -> Measure:
    """Until the reply. The CPU time is for each key, and includes what is done afterwards."""

    def measure(system: System, settings: Settings) -> Sample:
        count = settings.scaled(keys)
        fill(system, numbered(DOOMED, count))
        await_quiet(system)
        url = system.nodes.url(settle(system))
        cpu_us_before, began = cpu_us(system), monotonic()
        system.delete_all(DOOMED, count).send(url)
        duration_s = monotonic() - began
        if any(system.count(node, DOOMED) for node in system.nodes.ids):
            raise BenchError("a node still has some of the keys")
        await_quiet(system)
        return Sample(1000 * duration_s, (cpu_us(system) - cpu_us_before) / count)

    return measure


def histories(system: System, settings: Settings) -> Load:
    """All the versions of a key. etcd has no such call."""
    keys = numbered(f"versioned/{settings.round}/", settings.scaled(HISTORY_KEYS))
    for version in range(VERSIONS):
        fill(system, keys, f"version {version} {settings.value}")
    return Load([Request("GET", f"/v1/history/{key}", expect=b"version 0 ") for key in keys])
