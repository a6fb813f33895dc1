"""Drive nodes with `wrk`: one process for each, all starting together.

Requests are built before the clock starts, and every reply is checked. A single socket error, or
reply that is not the expected success, fails the run.
"""

import secrets
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from bench.compare.drivers.latency import Latency
from bench.compare.drivers.workloads import Load
from bench.compare.errors import BenchError
from bench.compare.systems.base import REPLY_TIMEOUT_S

SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Result:
    """What one `wrk` process saw of one node."""

    requests: int
    seconds: float
    percentiles_us: Sequence[int]  # At even steps.


def run(urls: Sequence[str], load: Load, *, connections: int, seconds: int) -> list[Result]:
    """Deal the requests and the connections out evenly among `urls`, and return their results."""
    with ExitStack() as stack:
        processes = []
        for index, url in enumerate(urls):
            share = replace(load, requests=load.requests[index :: len(urls)])
            connections_share = len(range(index, connections, len(urls)))
            processes.append(stack.enter_context(_ready(url, share, connections_share, seconds)))
        for process in processes:
            print("go", file=process.stdin, flush=True)
        return [parse(process.communicate()[0]) for process in processes]


def latency(results: Sequence[Result]) -> Latency:
    """Over all nodes. For a stall, `wrk` adds the requests that it would have sent meanwhile."""
    return Latency.of_weighted(
        (duration_us, result.requests / len(result.percentiles_us))
        for result in results
        for duration_us in result.percentiles_us
    )


def parse(output: str) -> Result:
    """Read the line that the script prints last, and refuse a run in which anything failed."""
    _, found, line = output.partition("\nresult\t")
    if not found:
        raise BenchError(f"wrk gave no result: {output.strip()}")
    *numbers, first_rejected = line.rstrip("\n").split("\t")
    percentiles_us = [int(each) for each in numbers.pop(2).split(",")]
    requests, duration_us, socket_errors, rejected = map(int, numbers)
    if rejected:
        raise BenchError(f"{rejected} of {requests} replies failed, the first: {first_rejected}")
    if socket_errors:
        raise BenchError(f"{socket_errors} socket errors or timeouts in {requests} requests")
    if not requests:
        raise BenchError("a node answered no request")
    return Result(requests, duration_us / 1e6, percentiles_us)


@contextmanager
def _ready(url: str, load: Load, connections: int, seconds: int) -> Iterator[subprocess.Popen[str]]:
    """Start a `wrk` that has read its requests, and sends them once it gets a line of input."""
    host = urlsplit(url).netloc
    with NamedTemporaryFile(prefix="bench-requests-") as file:
        file.writelines(request.encode(host) + b"\0" for request in load.requests)
        file.flush()
        command = [
            "wrk",
            "--threads=1",
            f"--connections={connections}",
            f"--duration={seconds}",
            f"--timeout={REPLY_TIMEOUT_S}",
            f"--script={SCRIPT}",
            url,
            "--",
            file.name,
            str(load.requests[0].status),
            load.requests[0].expect.decode(),
            load.requests[0].shun.decode(),
            "once" if load.once else "repeat",
        ]
        if load.idempotency_keys:
            command.append(secrets.token_hex(6))
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                assert process.stdout is not None
                if (line := process.stdout.readline().strip()) != "ready":
                    raise BenchError(f"wrk did not start: {line}")
                yield process
            finally:
                process.kill()
