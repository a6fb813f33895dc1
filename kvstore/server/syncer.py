"""Run the log's writes, on the event loop or on a thread.

Where the disk answers in microseconds, the hop to a thread costs more than the sync. So a small
write runs in place while recent ones were quick. If one then hangs, the node falls silent, and its
peers elect another.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from kvstore.storage.wal import Write

_QUICK_S, _SLOW_S = 0.0005, 0.02
_SMALL_BYTES = 256 * 1024


class Syncer:
    def __init__(self, on_done: Callable[[asyncio.Future[None]], None]) -> None:
        self._on_done = on_done
        self._thread = ThreadPoolExecutor(1, "log")
        self._usual_s = 2 * _QUICK_S  # A moving average.

    @property
    def quick(self) -> bool:
        return self._usual_s < _QUICK_S

    def sync(self, write: Write) -> bool:
        """Returns True if the write is done. Otherwise `on_done` is called when it is."""
        if self.quick and len(write.frame) < _SMALL_BYTES and not write.obsolete:
            self._run(write)
            return True
        loop = asyncio.get_running_loop()
        loop.run_in_executor(self._thread, self._run, write).add_done_callback(self._on_done)
        return False

    def _run(self, write: Write) -> None:
        began = time.monotonic()
        write.write()
        write.sync()
        if len(write.frame) < _SMALL_BYTES:
            took_s = time.monotonic() - began
            # A brief delay may be a wait for a core or the GIL, so it counts for little.
            took_s = min(took_s, 2 * _QUICK_S) if took_s < _SLOW_S else took_s
            self._usual_s += (took_s - self._usual_s) / 16
