"""What a cluster costs to keep: memory, disk, idle CPU, and the time that a restart takes."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Literal

from bench.compare.drivers import wrk
from bench.compare.drivers.workloads import fill, puts
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample
from bench.compare.setups import Settings
from bench.compare.systems import cpu, memory
from bench.compare.systems.base import System, await_reply, settle, urls

IDLE_S = 10  # CPU time is counted in hundredths of a second.
KEYS_BEFORE_RESTART = 5000
LOOKS = 40


def memory_mib(system: System) -> float:
    """Private memory, of the mean node."""
    nodes = system.nodes
    return memory.private_mib([nodes.pid(node) for node in nodes.ids]) / len(nodes.ids)


def disk_mib(system: System) -> float:
    """Of the mean node."""
    return mean(directory_mib(system.nodes.data(node)) for node in system.nodes.ids)


def directory_mib(directory: Path) -> float:
    """The blocks in use. The holes in a sparse file are not."""
    blocks = 0
    for folder, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):  # It was deleted since the listing.
                blocks += os.stat(os.path.join(folder, name)).st_blocks
    return blocks * 512 / (1 << 20)


def memory_used(system: System, settings: Settings) -> Sample:
    return Sample(memory_mib(system))


def disk_used(system: System, settings: Settings) -> Sample:
    return Sample(disk_mib(system))


def idle_cpu(system: System, settings: Settings) -> Sample:
    """Of the busiest node, as a percentage of one core."""
    pids = [system.nodes.pid(node) for node in system.nodes.ids]
    before_s = {pid: cpu.seconds_used([pid]) for pid in pids}
    time.sleep(IDLE_S)
    return Sample(100 * max(cpu.seconds_used([pid]) - before_s[pid] for pid in pids) / IDLE_S)


def restart_ms(how: Literal["stop", "kill"]) -> Measure:
    """From starting a replica, ended just after some writes, to a linearizable read through it."""

    def measure(system: System, settings: Settings) -> Sample:
        nodes, primary = system.nodes, settle(system)
        node = next(node for node in nodes.ids if node != primary)
        keys = settings.drawn(KEYS_BEFORE_RESTART)
        fill(system, keys, settings.value)
        (nodes.stop if how == "stop" else nodes.kill)(node)
        began = time.monotonic()
        nodes.start(node)
        await_reply(system.get(keys[-1], settings.value), nodes.url(node))
        return Sample(1000 * (time.monotonic() - began))

    return measure


def levelling(system: System, settings: Settings) -> dict[str, Sample]:
    """Under overwrites, the peak in the last quarter as a percentage of that in the second."""
    seconds = max(1, settings.level_seconds // LOOKS)
    if (looks := settings.level_seconds // seconds) < 4:
        raise BenchError("four quarters take at least 4 s")
    load = puts(system, replace(settings, seconds=seconds))
    seen: dict[str, list[float]] = {"memory": [], "disk": []}
    for _ in range(looks):
        wrk.run(urls(system), load, connections=64, seconds=seconds)
        seen["memory"].append(memory_mib(system))
        seen["disk"].append(disk_mib(system))

    def growth(mib: list[float]) -> Sample:
        peaks = [max(mib[looks * part // 4 : looks * (part + 1) // 4]) for part in range(4)]
        remark = f"peaks by quarter: {', '.join(f'{peak:,.0f}' for peak in peaks)} MiB"
        return Sample(100 * peaks[3] / peaks[1], remark=remark)

    return {name: growth(mib) for name, mib in seen.items()}
