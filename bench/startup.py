"""Time the command line, from starting its process to its exit."""

import subprocess
import sysconfig
from pathlib import Path
from statistics import median
from time import monotonic

from bench.errors import BenchError
from bench.measures import Sample, Settings
from bench.systems.base import System, urls
from bench.workloads import KEYS, VALUE

RUNS = 21


def get_ms(system: System, settings: Settings) -> Sample:
    """The median of a whole `kvstore get` into a pipe. `--help` would skip the client's imports."""
    url, program = urls(system)[0], Path(sysconfig.get_path("scripts"), "kvstore")
    system.put(KEYS[0], VALUE).send(url)
    durations_s = []
    for _ in range(RUNS):
        began = monotonic()
        done = subprocess.run([program, "get", KEYS[0], "--url", url], capture_output=True)
        durations_s.append(monotonic() - began)
        if done.returncode or done.stdout != VALUE.encode():
            raise BenchError(f"kvstore get printed {(done.stderr or done.stdout)[:200]!r}")
    return Sample(1000 * median(durations_s))
