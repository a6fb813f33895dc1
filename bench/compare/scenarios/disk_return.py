"""Whether disk space comes back after deletes, and what a slow backup costs. For kvstore only."""

import random
import time
from contextlib import closing

from bench.compare.errors import BenchError
from bench.compare.measures import Sample
from bench.compare.scenarios.resource_use import directory_mib
from bench.compare.setups import Settings
from bench.compare.systems.base import System, connect, settle

VALUE_BYTES = 1 << 20
BALLAST_MIB = 32  # It has no name in the directory.
LEFT_MIB_MAX = 64
PATIENCE_S = 40
FLUSH_S = 2


def left_after_deletes(system: System, settings: Settings) -> Sample:
    """MiB of the largest node, with its ballast, once 128 MiB of keys are deleted and trimmed."""
    count = _fill(system, "gone/", settings.scaled(128))
    full_mib, began = _largest_mib(system), time.monotonic()
    system.delete_all("gone/", count).send(system.nodes.url(1))
    while time.monotonic() < began + PATIENCE_S and _largest_mib(system) >= LEFT_MIB_MAX:
        time.sleep(0.5)
    remark = f"from {full_mib:,.0f}, in {time.monotonic() - began:.0f} s"
    return Sample(_largest_mib(system), remark=remark)


def slow_backup_growth(system: System, settings: Settings) -> Sample:
    """How much a state grows under scattered updates while a backup is not read, in percent."""
    _fill(system, "large/", settings.scaled(32))
    keys = [f"small/{number:06}" for number in range(settings.scaled(100_000))]
    node = settle(system)
    url, draw = system.nodes.url(node), random.Random(0).sample
    for at in range(0, len(keys), 1000):
        system.put_many(keys[at : at + 1000], "v").send(url)

    def size_after_updates(flushes: int) -> int:
        for _ in range(flushes):
            system.put_many(draw(keys, len(keys) // 100), "w").send(url)
            time.sleep(FLUSH_S if settings.shrink == 1 else 0)
        return max(it.stat().st_size for it in system.nodes.data(node).glob("state-*/data.mdb"))

    before = size_after_updates(3)
    with closing(connect(url)) as connection:
        connection.request("GET", "/v1/backup")
        reply = connection.getresponse()
        after = size_after_updates(3)
        if reply.status != 200 or not reply.read():
            raise BenchError(f"the backup got {reply.status}")
    return Sample(100 * max(after - before, 0) / before, remark=f"of {before >> 20} MiB")


def _largest_mib(system: System) -> float:
    return BALLAST_MIB + max(directory_mib(system.nodes.data(node)) for node in system.nodes.ids)


def _fill(system: System, prefix: str, count: int) -> int:
    url, randbytes = system.nodes.url(settle(system)), random.Random(0).randbytes
    for number in range(count):
        system.put(f"{prefix}{number}", randbytes(VALUE_BYTES // 2).hex()).send(url)
    return count
