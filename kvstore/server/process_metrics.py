"""What only a real process can measure: its event loop's stalls, and its use of the disk."""

import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path
from time import monotonic

from kvstore.metrics.measures import Histogram, Metric, gauge, histogram
from kvstore.storage import lost

_MEASURE_DISK_EVERY_S = 10


class ProcessMetrics:
    def __init__(self, data: Path) -> None:
        self._data = data
        self._stalls = Histogram()
        self._disk_metrics: list[Metric] = []

    async def sleep(self, seconds: float) -> None:
        """Sleep, and note how much longer than that the loop took to come back."""
        due = monotonic() + seconds
        await asyncio.sleep(seconds)
        self._stalls.add(max(monotonic() - due, 0))

    async def watch_disk(self) -> None:
        """Measure on a timer and not at each scrape, so that a hung disk cannot hang a scrape."""
        while True:
            with suppress(OSError):  # A failed disk also fails the log's next write.
                self._disk_metrics = await asyncio.to_thread(_measure_disk, self._data)
            await asyncio.sleep(_MEASURE_DISK_EVERY_S)

    def measure(self) -> list[Metric]:
        about = (
            "How late the event loop was for each tick. A stall as long as --election-timeout "
            "costs a primary its role."
        )
        return [histogram("loop_stall_seconds", about, {(): self._stalls}), *self._disk_metrics]


def _measure_disk(data: Path) -> list[Metric]:
    usage, used = shutil.disk_usage(data), 0
    for folder, _, names in os.walk(data):
        for name in names:
            with suppress(FileNotFoundError):
                used += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return [
        gauge("data_bytes", "The space that the data directory takes.", used),
        gauge("disk_free_bytes", "Free space on its file system.", usage.free),
        gauge("disk_size_bytes", "The size of its file system.", usage.total),
        gauge(
            "lost_histories",
            "Sets of files in lost/: each has acknowledged writes that the cluster lacks.",
            len(lost.sets(data)),
        ),
    ]
