"""How fast an archive's log is replayed, and how the memory of a restore grows with its size."""

import subprocess
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from bench.compare.drivers import wrk
from bench.compare.drivers.workloads import puts
from bench.compare.errors import BenchError
from bench.compare.measures import Sample
from bench.compare.scenarios.archive_cost import CONNECTIONS, archiving, await_archive
from bench.compare.setups import Settings, Setup
from bench.compare.systems import memory
from bench.compare.systems.base import System, urls
from bench.compare.systems.programs import KVSTORE, run


def survey(plain: System, settings: Settings) -> dict[str, Sample]:
    """A cluster takes puts as fast as it can. The whole `restore` command is timed against that."""
    load = puts(plain, replace(settings, setup=Setup()))
    with TemporaryDirectory(prefix="bench-archive-") as directory:
        place, scratch = Path(directory, "archive"), Path(directory)
        with archiving(place) as system:
            results = wrk.run(urls(system), load, connections=CONNECTIONS, seconds=settings.seconds)
            await_archive(system)
        written = sum(result.requests for result in results)
        live_rate = sum(result.requests / result.seconds for result in results)
        began = time.monotonic()
        said = run(KVSTORE, "restore", place, "--data", scratch / "timed", "--json")
        duration_s, revision = time.monotonic() - began, orjson.loads(said)["old_revision"]
        if revision < written:
            raise BenchError(f"{written:,} puts were acknowledged, and {revision:,} restored")
        small_mib = restore_mib(place, scratch / "tenth", "--at", str(revision // 10))
        large_mib = restore_mib(place, scratch / "whole")
    replay_rate = revision / duration_s
    return {
        "speed": Sample(
            replay_rate / live_rate, remark=f"{replay_rate:,.0f} against {live_rate:,.0f} puts/s"
        ),
        "memory": Sample(
            100 * large_mib / small_mib, remark=f"{large_mib:.0f} against {small_mib:.0f} MiB"
        ),
    }


def restore_mib(source: Path, data: Path, *flags: str) -> float:
    """The most private memory that a restore and its children have at once."""
    command: list[str | Path] = [KVSTORE, "restore", source, "--data", data, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0) as process:
        peak_mib = 0.0
        while process.poll() is None:
            peak_mib = max(peak_mib, memory.private_mib([process.pid]))
            time.sleep(0.01)
    if process.returncode:
        raise BenchError(f"the restore of {source} failed")
    return peak_mib
