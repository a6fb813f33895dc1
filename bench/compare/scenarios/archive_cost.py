"""What `--archive` costs: a cluster with it and one without take the same puts, by turns."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.compare.drivers import wrk
from bench.compare.drivers.workloads import puts
from bench.compare.errors import BenchError
from bench.compare.measures import Sample, await_quiet
from bench.compare.setups import OURS, Settings, Setup
from bench.compare.systems import ours
from bench.compare.systems.base import System, settle, urls

CONNECTIONS = 64
CATCH_UP_S_MAX = 10


def put_rate_kept(plain: System, settings: Settings) -> Sample:
    """As a percentage. The two clusters start empty, and each goes first once."""
    load = puts(plain, replace(settings, setup=Setup()))

    def rate(system: System) -> float:
        results = wrk.run(urls(system), load, connections=CONNECTIONS, seconds=settings.seconds)
        await_quiet(system)
        return sum(result.requests / result.seconds for result in results)

    with TemporaryDirectory(prefix="bench-archive-") as place, archiving(Path(place)) as archived:
        without, with_it = rate(plain), rate(archived)
        with_it += rate(archived)
        await_archive(archived)
        without += rate(plain)
    remark = f"{with_it / 2:,.0f} of {without / 2:,.0f} puts/s"
    return Sample(100 * with_it / without, remark=remark)


@contextmanager
def archiving(place: Path) -> Iterator[System]:
    """An empty cluster that has written its first full backup."""
    with ours.launch(Setup(flags={OURS: ["--archive", str(place)]})) as system:
        settle(system)
        await_archive(system)
        yield system


def await_archive(system: System) -> None:
    assert isinstance(system, ours.Kvstore)
    deadline = time.monotonic() + CATCH_UP_S_MAX
    while not (found := system.nodes.status(1)["archive"]) or found["lag"] or not found["writer"]:
        if time.monotonic() > deadline:
            raise BenchError(f"the archive has not caught up: {found}")
        time.sleep(0.1)
