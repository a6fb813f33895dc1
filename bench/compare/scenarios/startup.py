"""Time the command lines, `kvstore` and `etcdctl`, from starting the process to its exit."""

from time import monotonic

from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import VALUE, fill
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample
from bench.compare.setups import Settings
from bench.compare.systems.base import System, Verb, settle

RUNS_PER_SECOND = 7


def command_ms(verb: Verb) -> Measure:
    """The median of whole commands that write into a pipe. A list is of ten keys."""

    def measure(system: System, settings: Settings) -> Sample:
        primary, durations_s = settle(system), []
        for run in range(RUNS_PER_SECOND * settings.seconds):
            prefix = f"command/{verb}/{settings.round}/{run}/"
            keys = [f"{prefix}{number}" for number in range(10)]
            fill(system, keys[verb == "put" :])
            arguments = {"put": [keys[0], VALUE], "list": [prefix]}.get(verb, keys[:1])
            began = monotonic()
            printed = system.command(primary, verb, *arguments)
            durations_s.append(monotonic() - began)
            found = printed.count(VALUE.encode()), system.count(primary, prefix)
            if found != ({"get": 1, "list": 10}.get(verb, 0), 9 if verb == "delete" else 10):
                raise BenchError(f"{verb} left {found[1]} keys, and printed {printed[:200]!r}")
        latency = Latency.of_seconds(durations_s)
        return Sample(latency.median_us / 1000, latency=latency)

    return measure
