"""Time the longest gap in writes while the primary fails.

The client starts a put every few milliseconds, on each surviving node in turn, whether or not the
earlier ones have been answered. So the gap is the store's own, and holds no client timeout.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle, pairwise

import aiohttp

from bench.compare.drivers.workloads import KEY, VALUE
from bench.compare.errors import BenchError
from bench.compare.systems.base import Request, System, settle

PUT_INTERVAL_S = 0.005  # Also the shortest gap that can be seen.
PUT_TIMEOUT_S = 1  # Bounds the connections left open by puts that will never be answered.
STEADY_S = 1  # How long to write before the fault, and after writes have come back.
OUTAGE_S_MAX = 30


def kill_gap_s(system: System) -> float:
    return _trial(system, fault=system.nodes.kill, repair=system.nodes.start)


def freeze_gap_s(system: System) -> float:
    return _trial(system, fault=system.nodes.pause, repair=system.nodes.resume)


def _trial(system: System, fault: Callable[[int], None], repair: Callable[[int], None]) -> float:
    primary = settle(system)
    survivors = [system.nodes.url(node) for node in system.nodes.ids if node != primary]
    writer = Writer(survivors, system.put(KEY, VALUE))
    gap_s = asyncio.run(longest_gap_s(writer, lambda: fault(primary)))
    repair(primary)
    return gap_s


class Writer:
    """Sends puts at a fixed pace, and notes when each success came back."""

    def __init__(self, urls: Sequence[str], put: Request) -> None:
        self.acknowledged_at: list[float] = []
        self._newest_acknowledged_sent_at = 0.0
        self._urls = urls
        self._put = put

    async def run(self) -> None:
        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
            asyncio.TaskGroup() as tasks,
        ):
            for url in cycle(self._urls):
                tasks.create_task(self._attempt(session, url))
                await asyncio.sleep(PUT_INTERVAL_S)

    async def wait_for_fresh_success(self) -> None:
        """Wait for the success of a put not yet sent. One in flight may be committed already."""
        now = time.monotonic()
        while self._newest_acknowledged_sent_at < now:
            if time.monotonic() > now + OUTAGE_S_MAX:
                raise BenchError(f"no write succeeded for {OUTAGE_S_MAX} s")
            await asyncio.sleep(0.05)

    async def _attempt(self, session: aiohttp.ClientSession, url: str) -> None:
        put, sent_at = self._put, time.monotonic()
        with suppress(aiohttp.ClientError, TimeoutError, BenchError):
            async with (
                asyncio.timeout(PUT_TIMEOUT_S),
                session.request(put.method, url + put.path, data=put.body) as reply,
            ):
                put.check(reply.status, await reply.read())
            self.acknowledged_at.append(time.monotonic())
            self._newest_acknowledged_sent_at = max(self._newest_acknowledged_sent_at, sent_at)


async def longest_gap_s(writer: Writer, fault: Callable[[], None]) -> float:
    """The longest time between two successes, from just before `fault` until all is steady."""
    writing = asyncio.create_task(writer.run())
    try:
        await asyncio.sleep(STEADY_S)
        await writer.wait_for_fresh_success()
        last_before_fault = len(writer.acknowledged_at) - 1
        await asyncio.to_thread(fault)
        await writer.wait_for_fresh_success()
        await asyncio.sleep(STEADY_S)
        await writer.wait_for_fresh_success()  # Closes a second gap, if one has opened.
    finally:
        writing.cancel()
        with suppress(asyncio.CancelledError):
            await writing
    times = writer.acknowledged_at[last_before_fault:]
    return max(later - earlier for earlier, later in pairwise(times))
