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
from bench.compare.scenarios.records import records
from bench.compare.setups import Settings, Setup
from bench.compare.systems import memory
from bench.compare.systems.base import System, urls
from bench.compare.systems.programs import KVSTORE, run

KEYS = 1_000_000


def replay_speed(plain: System, settings: Settings) -> Sample:
    """The rate of the whole `restore` command, as a multiple of the cluster's rate of puts."""
    load = puts(plain, replace(settings, setup=Setup()))
    with TemporaryDirectory(prefix="bench-archive-") as scratch:
        with archiving(place := Path(scratch, "archive")) as system:
            results = wrk.run(urls(system), load, connections=CONNECTIONS, seconds=settings.seconds)
            await_archive(system)
        began = time.monotonic()
        said = run(KVSTORE, "restore", place, "--data", Path(scratch, "data"), "--json")
        duration_s, revision = time.monotonic() - began, orjson.loads(said)["old_revision"]
    if revision < (written := sum(result.requests for result in results)):
        raise BenchError(f"{written:,} puts were acknowledged, and {revision:,} restored")
    rate, live_rate = revision / duration_s, sum(it.requests / it.seconds for it in results)
    return Sample(rate / live_rate, remark=f"{rate:,.0f} against {live_rate:,.0f} puts/s")


def replay_memory(_: System, settings: Settings) -> Sample:
    """Of replaying a million keys, as a percentage of that for the first tenth of them."""
    with TemporaryDirectory(prefix="bench-archive-") as scratch:
        with archiving(place := Path(scratch, "archive")) as system:
            system.import_s(records(settings.scaled(KEYS)), Path(scratch, "input"))
            await_archive(system)
        [span] = orjson.loads(run(KVSTORE, "verify", place, "--json"))["spans"]
        tenth = str(span["newest_revision"] // 10)
        small_mib = _restore_mib(place, Path(scratch, "tenth"), "--at", tenth)
        large_mib = _restore_mib(place, Path(scratch, "whole"))
    return Sample(100 * large_mib / small_mib, remark=f"{large_mib:.0f} and {small_mib:.0f} MiB")


def _restore_mib(source: Path, data: Path, *flags: str) -> float:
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
