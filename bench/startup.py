"""Time the command line, from starting its process to its exit."""

import subprocess
from statistics import median
from time import monotonic

from bench.errors import BenchError
from bench.measures import Sample, Settings
from bench.programs import KVSTORE
from bench.systems.base import System, urls
from bench.workloads import KEYS, VALUE

RUNS = 21


def get_ms(system: System, settings: Settings) -> Sample:
    """The median of a whole `kvstore get` into a pipe. `--help` would skip the client's imports."""
    url = urls(system)[0]
    system.put(KEYS[0], VALUE).send(url)
    durations_s = []
    for _ in range(RUNS):
        began = monotonic()
        done = subprocess.run([KVSTORE, "get", KEYS[0], "--url", url], capture_output=True)
        durations_s.append(monotonic() - began)
        if done.returncode or done.stdout != VALUE.encode():
            raise BenchError(f"kvstore get printed {(done.stderr or done.stdout)[:200]!r}")
    return Sample(1000 * median(durations_s))
