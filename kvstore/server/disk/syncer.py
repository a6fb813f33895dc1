"""Run the log's writes, on the event loop or on a thread.

Where the disk answers in microseconds, the hop to a thread costs more than the sync. So a small
write runs in place while recent ones were quick. If one then hangs, the node falls silent, and its
peers elect another.

A write that finds the disk full waits for space. A sync that fails is never tried again.
"""

import asyncio
import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from kvstore.metrics.measures import Histogram
from kvstore.storage.disk_space import DiskSpace
from kvstore.storage.errors import Full
from kvstore.storage.files import Files
from kvstore.storage.wal import Write, delete_segments

_QUICK_S, _SLOW_S = 0.0005, 0.02
_SMALL_BYTES = 256 * 1024
DISK_FULL_RETRY_S = 0.25


class SyncLatency:
    """How long a sync takes. The two logs share one, so a slow disk blocks the loop only once."""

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
    def __init__(self, latency: SyncLatency, disk_space: DiskSpace) -> None:
        self.latency = latency
        self._disk_space = disk_space
        self._thread = ThreadPoolExecutor(1, "log")
        self._closed = threading.Event()
        self.times = Histogram()  # One write runs at a time, so the threads need no lock for it.

    def try_sync(self, write: Write) -> bool:
        """Write and sync, on the calling thread. Returns False if the disk is full."""
        began = time.monotonic()
        try:
            write.write()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return False
            raise
        write.sync()
        self.times.add(took_s := time.monotonic() - began)
        if is_simple(write):
            self.latency.record(took_s)
        return True

    def sync_on_thread(self, write: Write) -> asyncio.Future[None]:
        return asyncio.get_running_loop().run_in_executor(self._thread, self._sync, write)

    def delete_on_thread(self, files: Files, names: list[str]) -> asyncio.Future[None]:
        """The one thread keeps this in order with the writes that begin or delete a segment."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._thread, delete_segments, files, names)

    def close(self) -> None:
        self._closed.set()
        self._thread.shutdown()

    def _sync(self, write: Write) -> None:
        while not self.try_sync(write):
            self._disk_space.release_ballast()
            if self._closed.wait(DISK_FULL_RETRY_S):
                raise Full("the node stopped before there was room for its log")


def is_simple(write: Write) -> bool:
    """Whether it is small and takes one sync, unlike those that begin or delete a segment."""
    return len(write.frame) < _SMALL_BYTES and write.offset > 0 and not write.obsolete
