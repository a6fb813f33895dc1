"""Run the log's writes, on the event loop or on a thread.

Where the disk answers in microseconds, the hop to a thread costs more than the sync. So a small
write runs in place while recent ones were quick. If one then hangs, the node falls silent, and its
peers elect another.

A write that finds the disk full waits for room. A sync that fails is never tried again.
"""

import asyncio
import errno
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from kvstore.metrics.measures import Histogram
from kvstore.storage.disk_space import DiskSpace
from kvstore.storage.errors import Full
from kvstore.storage.wal import Write

_QUICK_S, _SLOW_S = 0.0005, 0.02
_SMALL_BYTES = 256 * 1024
DISK_FULL_RETRY_S = 0.25


class SyncLatency:
    """How long the disk takes. The logs share one, so that a slowdown holds the loop up once."""

    def __init__(self) -> None:
        self._usual_s = 2 * _QUICK_S  # A moving average.

    @property
    def quick(self) -> bool:
        return self._usual_s < _QUICK_S

    def record(self, took_s: float) -> None:
        # A brief delay may be a wait for a core or the GIL, so it counts for little.
        took_s = min(took_s, 2 * _QUICK_S) if took_s < _SLOW_S else took_s
        self._usual_s += (took_s - self._usual_s) / 16


class Syncer:
    def __init__(
        self,
        on_done: Callable[[asyncio.Future[None]], None],
        latency: SyncLatency,
        disk_space: DiskSpace,
    ) -> None:
        self._on_done = on_done
        self._latency = latency
        self._disk_space = disk_space
        self._thread = ThreadPoolExecutor(1, "log")
        self._closed = threading.Event()
        self.times = Histogram()  # One write runs at a time, so the threads need no lock for it.

    @property
    def quick(self) -> bool:
        return self._latency.quick

    def sync(self, write: Write) -> bool:
        """Returns True if the write is done. Otherwise `on_done` is called when it is."""
        if self._latency.quick and _is_simple(write) and self._try(write):
            return True
        loop = asyncio.get_running_loop()
        loop.run_in_executor(self._thread, self._run, write).add_done_callback(self._on_done)
        return False

    def close(self) -> None:
        self._closed.set()
        self._thread.shutdown()

    def _run(self, write: Write) -> None:
        while not self._try(write):
            self._disk_space.release_ballast()
            if self._closed.wait(DISK_FULL_RETRY_S):
                raise Full("the node stopped before there was room for its log")

    def _try(self, write: Write) -> bool:
        began = time.monotonic()
        try:
            write.write()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return False
            raise
        write.sync()
        self.times.add(took_s := time.monotonic() - began)
        if _is_simple(write):
            self._latency.record(took_s)
        return True


def _is_simple(write: Write) -> bool:
    """Whether it is small and takes one sync, unlike those that begin or delete a segment."""
    return len(write.frame) < _SMALL_BYTES and write.offset > 0 and not write.obsolete
