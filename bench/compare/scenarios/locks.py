"""Contenders, spread over the nodes, take one lock and give it straight back."""

import threading
import time
from contextlib import ExitStack
from functools import partial
from itertools import cycle

from bench.compare.drivers import closed_loop
from bench.compare.drivers.http_client import Connection
from bench.compare.errors import BenchError
from bench.compare.measures import Measure, Sample, cpu_us
from bench.compare.scenarios import leases
from bench.compare.setups import Settings
from bench.compare.systems.base import System, urls

NAME = "contended"
# Holders that leave at once would seldom be caught together. So first, untimed, they linger.
CHECK_S = 0.3
CHECK_HOLD_S = 0.005


class CriticalSection:
    """What the lock guards. It refuses a second visitor, and counts changes of visitor."""

    def __init__(self, hold_s: float) -> None:
        self.hand_overs = 0
        self._hold_s = hold_s
        self._occupied = threading.Lock()
        self._last: str | None = None

    def visit(self, visitor: str) -> None:
        if not self._occupied.acquire(blocking=False):
            raise BenchError("two contenders held the lock at once")
        self.hand_overs += self._last not in (None, visitor)
        self._last = visitor
        if self._hold_s:
            time.sleep(self._hold_s)
        self._occupied.release()


def hand_overs(*, contenders: int) -> Measure:
    """How often a second the lock passes to another contender. Each has a lease of its own."""

    def measure(system: System, settings: Settings) -> Sample:
        def take_turn(connection: Connection, lease: str) -> None:
            locked = connection.call(system.lock(NAME, lease))
            try:
                section.visit(lease)
            finally:
                connection.call(system.unlock(NAME, locked))

        with ExitStack() as stack:
            turns = [
                partial(take_turn, stack.enter_context(Connection(url)), lease)
                for lease, url in zip(leases.grant(system, contenders), cycle(urls(system)))
            ]
            section = CriticalSection(CHECK_HOLD_S)
            closed_loop.repeat(turns, CHECK_S)
            section, cpu_us_before = CriticalSection(hold_s=0), cpu_us(system)
            totals = closed_loop.repeat(turns, settings.seconds)
        cost_us = cpu_us(system) - cpu_us_before
        return Sample(
            section.hand_overs / totals.seconds,
            cost_us / section.hand_overs,
            latency=totals.latency,
        )

    return measure
