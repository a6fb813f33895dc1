"""Single calls to etcd's gRPC interface, its fastest, from one `h2load` for each node.

`h2load` sends one body over and over, so each node gets one hot key, which can only help etcd.
A failed call is a 200 too, so etcd's own count of good calls must cover all that are claimed.
"""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from bench.compare.drivers.latency import Latency
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.setups import Settings
from bench.compare.systems.base import Request, System, urls

Method = Literal["Put", "Range"]


def calls(method: Method, *, in_flight: int) -> Measure:
    """Calls per second, on one connection to each node, as gRPC's clients do it."""

    def measure(system: System, settings: Settings) -> Sample:
        nodes, value = urls(system), settings.value.encode()
        good_before, cpu_us_before = _good_calls(system, method), cpu_us(system)
        with TemporaryDirectory(prefix="bench-grpc-") as directory, ExitStack() as stack:
            runs = []
            for index, (url, key) in enumerate(zip(nodes, settings.drawn(len(nodes)), strict=True)):
                body, log = Path(directory, f"{index}.body"), Path(directory, f"{index}.log")
                body.write_bytes(message(key.encode(), *[value] * (method == "Put")))
                command = [
                    "h2load",
                    f"--max-concurrent-streams={len(range(index, in_flight, len(nodes)))}",
                    f"--duration={settings.seconds}",
                    f"--data={body}",
                    f"--log-file={log}",
                    "--header=content-type: application/grpc",
                    "--header=te: trailers",
                    f"{url}/etcdserverpb.KV/{method}",
                ]
                process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
                stack.enter_context(process)
                stack.callback(process.kill)
                runs.append((process, log))
            reply_bytes_min = len(value) if method == "Range" else 1
            done = sum(parse(process.communicate()[0], reply_bytes_min) for process, _ in runs)
            cost_us = cpu_us(system) - cpu_us_before
            lines = [line.split() for _, log in runs for line in log.read_text().splitlines()]
        if (good := _good_calls(system, method) - good_before) < done:
            raise BenchError(f"only {good:.0f} of {done} gRPC calls succeeded")
        latency = Latency.of_weighted((int(us), 1) for _, status, us in lines if status == "200")
        return Sample(done / settings.seconds, cost_us / done, latency=latency)

    return measure


def message(*fields: bytes) -> bytes:
    """A gRPC frame with a protobuf message, whose fields 1, 2 and so on are these."""
    body = b"".join(
        bytes([number << 3 | 2]) + _varint(len(field)) + field
        for number, field in enumerate(fields, 1)
    )
    return b"\0" + len(body).to_bytes(4) + body


def parse(output: str, reply_bytes_min: int) -> int:
    """How many calls were answered. A miss or an error has too short a reply."""
    counts = re.search(r"(\d+) succeeded, 0 failed, 0 errored, 0 timeout", output)
    data = re.search(r"\((\d+)\) data", output)
    if not (counts and data and 0 < int(counts[1]) * reply_bytes_min <= int(data[1])):
        raise BenchError(f"h2load's calls failed: {output[-900:]}")
    return int(counts[1])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _good_calls(system: System, method: Method) -> float:
    pattern = rf'grpc_server_handled_total{{grpc_code="OK",grpc_method="{method}",.*}} (\S+)'
    pages = [Request("GET", "/metrics").send(url).decode() for url in urls(system)]
    return sum(float(count) for page in pages for count in re.findall(pattern, page))
