"""Run the stores' own commands."""

import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from bench.compare.errors import BenchError

KVSTORE = Path(sysconfig.get_path("scripts"), "kvstore")


def run(*command: str | Path, environment: Mapping[str, str] | None = None) -> bytes:
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise BenchError(f"{command[0]} {command[1]} said {done.stderr[-300:]!r}")
    return done.stdout
