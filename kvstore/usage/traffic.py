"""Remember how many requests this node answered in each recent second, and how long they took.

A request pays nothing for this. Once a second, the totals that the metrics keep are read, and the
previous reading is subtracted. Seconds are those of the cluster's clock, so nodes' figures add up.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from kvstore.api import limits
from kvstore.metrics.measures import Histogram


class Tally(NamedTuple):
    times: Histogram  # Of all the requests.
    failed: int


class TrafficLog:
    def __init__(self) -> None:
        self._last = Tally(Histogram(), 0)
        self.read_totals: Callable[[], Tally] | None = None  # The server sets it.
        self._second = 0  # The present one, in Unix time.
        self._seconds: deque[tuple[int, Tally]] = deque(maxlen=limits.ACTIVITY_SECONDS_MAX + 1)

    def on_tick(self, clock_ms: float) -> None:
        if not self.read_totals or (second := int(clock_ms // 1000)) == self._second:
            return
        last, totals = self._last, self.read_totals()
        if self._second:
            tally = Tally(totals.times - last.times, totals.failed - last.failed)
            self._seconds.append((self._second, tally))
        self._second, self._last = second, totals

    def between(self, start: int, end: int) -> dict[int, Tally]:
        return {second: tally for second, tally in self._seconds if start <= second < end}
