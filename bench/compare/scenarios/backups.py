"""Import keys, back them up and restore them: one survey of one cluster, for several rows."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from threading import Event

from bench.compare.drivers import wrk
from bench.compare.drivers.workloads import Load
from bench.compare.errors import BenchError
from bench.compare.measures import Sample, Survey, await_quiet
from bench.compare.scenarios.records import PREFIX, records
from bench.compare.setups import Settings
from bench.compare.systems import memory
from bench.compare.systems.base import System, settle, urls

RUNS = 3
CONNECTIONS = 64
KEYS_REWRITTEN = 30_000


def survey(*, size: int) -> Survey:
    def take(system: System, settings: Settings) -> dict[str, Sample]:
        keys = settings.scaled(size)
        with TemporaryDirectory(prefix="bench-backups-") as directory:
            scratch = Path(directory)
            file, spare = scratch / "backup", scratch / "spare"
            found = {"import": Sample(keys / system.import_s(records(keys), scratch / "input"))}
            await_quiet(system)
            node = settle(system)  # The primary, where a backup is most likely to do harm.
            _check_count(system, node, keys)
            found["memory"] = _memory_added_mib(system, node, spare)
            durations_s = [_seconds(lambda: system.back_up(node, file)) for _ in range(RUNS)]
            found["time"] = Sample(1000 * median(durations_s))
            found["size"] = Sample(file.stat().st_size / 1024)
            found["writes"], found["elections"] = _under_load(system, settings, node, spare)
            for each in system.nodes.ids:
                system.nodes.kill(each)
            found["restore"] = Sample(median(_restore_ms(system, file, keys) for _ in range(RUNS)))
            return found

    return take


def _memory_added_mib(system: System, node: int, file: Path) -> Sample:
    """In the first backup, which can reuse nothing. It is not timed: the sampling takes CPU."""
    group = [system.nodes.pid(node)]
    seen = [memory.private_mib(group)]

    def sample() -> None:
        seen.append(memory.private_mib(group))
        time.sleep(0.01)

    with repeating(sample):
        system.back_up(node, file)
    return Sample(max(seen) - seen[0], remark=f"from {seen[0]:,.0f} MiB")


def _under_load(system: System, settings: Settings, node: int, file: Path) -> tuple[Sample, Sample]:
    """The put rate while backups run back to back, as a percentage, and the elections meanwhile.

    The rate without them is taken before and after, since a store slows as its history grows.
    """
    load = Load([system.put(key, value) for key, value in records(settings.scaled(KEYS_REWRITTEN))])

    def rate() -> float:
        results = wrk.run(urls(system), load, connections=CONNECTIONS, seconds=settings.seconds)
        return sum(result.requests / result.seconds for result in results)

    before, epoch = rate(), system.epoch()
    with repeating(lambda: system.back_up(node, file)):
        during = rate()
    elections = system.epoch() - epoch
    alone = mean([before, rate()])
    remark = f"{during:,.0f} of {alone:,.0f} puts/s"
    return Sample(100 * during / alone, remark=remark), Sample(elections)


def _restore_ms(system: System, file: Path, keys: int) -> float:
    [(key, value)] = records(1)
    with TemporaryDirectory(dir=file.parent) as directory:
        began = time.monotonic()
        with system.restored(file, Path(directory)) as restored:
            restored.get(key, value).send(restored.nodes.url(1))
            duration_s = time.monotonic() - began
            _check_count(restored, 1, keys)
    return 1000 * duration_s


def _check_count(system: System, node: int, keys: int) -> None:
    if (count := system.count(node, PREFIX)) != keys:
        raise BenchError(f"there are {count:,} keys, not {keys:,}")


def _seconds(work: Callable[[], None]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


@contextmanager
def repeating(work: Callable[[], None]) -> Iterator[None]:
    """Do it over and over on another thread. If it fails, so does the block."""
    done = Event()

    def repeat() -> None:
        while not done.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        repeated = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeated.result()
