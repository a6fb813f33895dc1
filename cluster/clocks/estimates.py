"""What one node can know of another's clock: an offset, and a bound on its error."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean, median_low
from typing import NamedTuple

DRIFT = 300e-6  # The most that two clocks' rates are assumed to differ.
OUTLIER_MS = 10_000  # A wall clock this far from the median is wrong, not just imprecise.


class Estimate(NamedTuple):
    """At `at_ms` on our monotonic clock, the other was ahead of it by the offset, give or take."""

    offset_ms: float
    error_ms: float
    at_ms: float

    @classmethod
    def of_exchange(cls, t1: float, t2: float, t3: float, t4: float) -> "Estimate":
        """We sent at `t1`, they received at `t2` and answered at `t3`, and we received at `t4`."""
        delay = (t2 - t1) + (t4 - t3)
        offset = ((t2 - t1) + (t3 - t4)) / 2
        return cls(offset, max(delay, 0) / 2 + DRIFT * (t4 - t1), t4)

    def aged(self, now_ms: float) -> "Estimate":
        return Estimate(self.offset_ms, self.error_ms + DRIFT * (now_ms - self.at_ms), now_ms)

    def plus(self, offset_ms: float, error_ms: float = 0) -> "Estimate":
        return Estimate(self.offset_ms + offset_ms, self.error_ms + error_ms, self.at_ms)

    def contradicts(self, other: "Estimate") -> bool:
        return abs(self.offset_ms - other.offset_ms) > self.error_ms + other.error_ms


class Samples:
    """The last eight exchanges with one clock. The least delay wins, allowing for drift since."""

    def __init__(self) -> None:
        self.recent: deque[Estimate] = deque(maxlen=8)

    def add(self, sample: Estimate) -> None:
        if self.recent and sample.contradicts(self.best(sample.at_ms)):
            self.recent.clear()  # That clock has been set or restarted.
        self.recent.append(sample)

    def best(self, now_ms: float) -> Estimate:
        return min(self.recent, key=lambda s: s.error_ms - DRIFT * s.at_ms).aged(now_ms)


def berkeley(clocks: Sequence[Estimate], quorum: int) -> Estimate | None:
    """Average simultaneous readings, if `quorum` are not outliers (Gusella and Zatti, 1989)."""
    middle = median_low(clock.offset_ms for clock in clocks)
    sane = [clock for clock in clocks if abs(clock.offset_ms - middle) <= OUTLIER_MS]
    if len(sane) < quorum:
        return None
    offset = middle + fmean(clock.offset_ms - middle for clock in sane)  # Small terms round less.
    return Estimate(offset, fmean(clock.error_ms for clock in sane), sane[0].at_ms)


def marzullo(sources: Sequence[Estimate], quorum: int) -> Estimate | None:
    """The least interval that holds every time that `quorum` sources allow (Marzullo, 1984).

    Where the most sources overlap is narrower, but a wrong one could pull that off the truth.
    """
    spans = [(offset - error, offset + error) for offset, error, _ in sources]
    allowed = [
        edge
        for span in spans
        for edge in span
        if sum(low <= edge <= high for low, high in spans) >= quorum
    ]
    if not allowed:
        return None
    low, high = min(allowed), max(allowed)
    return Estimate((low + high) / 2, (high - low) / 2, sources[0].at_ms)
