"""The same gRPC calls to both stores, from etcd's Go client in `drivers/grpc_load.go`."""

import subprocess
from collections.abc import Mapping
from subprocess import PIPE
from urllib.parse import urlsplit

import orjson

from bench.compare.drivers.latency import Latency
from bench.compare.errors import BenchError
from bench.compare.measures import Sample, Survey, await_quiet
from bench.compare.setups import Settings
from bench.compare.systems.base import TOKENS, System, urls

PROGRAM = "grpc-load"
IN_FLIGHT, PAGE_KEYS, WATCHES = 256, 500, 1000


def survey(call: str) -> Survey:
    """Finds `rate`, in calls a second, and `cpu`, the nodes' microseconds for one call."""

    def measure(system: System, settings: Settings) -> Mapping[str, Sample]:
        command = [PROGRAM, f"-call={call}", *_flags(system, settings)]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as program:
            assert program.stdout
            program.stdout.readline()  # What it writes to prepare is not counted.
            cpu_us_before = await_quiet(system)
            output, errors = program.communicate(b"go\n")
        if program.returncode:
            raise BenchError(f"{PROGRAM} said {errors[-300:]!r}")
        found = orjson.loads(output)
        cost_us = (await_quiet(system) - cpu_us_before) / found["calls"]
        latency = Latency(found["median_us"], found["p99_us"])
        rate = Sample(found["calls"] / found["seconds"], cost_us, latency=latency)
        return {"rate": rate, "cpu": Sample(cost_us)}

    return measure


def _flags(system: System, settings: Settings) -> list[str]:
    nodes = urls(system)
    flags = {
        "urls": ",".join(nodes),
        "token": TOKENS.get(urlsplit(nodes[0]).netloc, ""),
        "seconds": settings.seconds,
        "in-flight": IN_FLIGHT,
        "keys": len(settings.keys),
        "value-bytes": len(settings.value),
        "page-keys": settings.scaled(PAGE_KEYS),
        "watches": settings.scaled(WATCHES),
    }
    return [f"-{name}={value}" for name, value in flags.items()]
