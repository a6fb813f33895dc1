"""Watchers that come back after a break, while the store is being written."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from time import monotonic

from bench.compare.drivers.background import put_at_rate, steady_puts
from bench.compare.drivers.http_client import Watch
from bench.compare.drivers.workloads import fill
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.setups import Settings, numbered
from bench.compare.systems.base import System, urls

OPENERS = 64
STARTS = 500  # Different revisions that the watchers resume from.
HISTORY_PUTS_PER_SECOND = 20_000


def caught_up_ms(*, watchers: int, revisions: int, puts_per_second: int) -> Measure:
    """From the first connection until each watcher has its one event, which came last.

    Half of them watch a key, and half a prefix. Each resumes at least `revisions` back.
    """

    def measure(system: System, settings: Settings) -> Sample:
        names = numbered(f"quiet/{settings.round}/", settings.scaled(watchers))
        first = system.revision()
        count = settings.scaled(revisions) + STARTS
        put_at_rate(system, numbered("busy/", count), HISTORY_PUTS_PER_SECOND)
        fill(system, names)
        requests = [
            system.watch(name, after=first + number % STARTS, is_key=number % 2 == 0)
            for number, name in enumerate(names)
        ]
        with ExitStack() as stack, steady_puts(system, "busy/", puts_per_second):
            cpu_us_before, began = cpu_us(system), monotonic()
            with ThreadPoolExecutor(OPENERS) as pool:
                watches = pool.map(
                    lambda url, asked: stack.enter_context(Watch(url, asked, system.event_marker)),
                    cycle(urls(system)),
                    requests,
                )
            opened_s = monotonic() - began
            for watch in watches:
                watch.await_total(1)
            duration_s, cost_us = monotonic() - began, cpu_us(system) - cpu_us_before
        remark = f"opening them took {1000 * opened_s:,.0f} ms"
        return Sample(1000 * duration_s, cost_us / len(names), remark)

    return measure
