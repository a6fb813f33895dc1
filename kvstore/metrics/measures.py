"""Numbers that are cheap to keep, and their description for a scrape."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import add, sub
from typing import Literal, NamedTuple

BOUNDS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
            1.0, 2.5, 5.0, 10.0, 60.0)  # fmt: skip

Labels = tuple[object, ...]


@dataclass(slots=True)
class Histogram:
    """Durations. Each count is of those up to its bound and above the one before.

    Each bucket has its own sum, so that a quantile is a time that its durations really took.
    """

    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_S) + 1))
    sums_s: list[float] = field(default_factory=lambda: [0.0] * (len(BOUNDS_S) + 1))

    def add(self, seconds: float) -> None:
        bucket = bisect_left(BOUNDS_S, seconds)
        self.counts[bucket] += 1
        self.sums_s[bucket] += seconds

    def quantile(self, share: float) -> float | None:
        """The mean of the bucket that it falls in, to the microsecond."""
        rank = share * sum(self.counts)
        for count, sum_s in zip(self.counts, self.sums_s, strict=True):
            if count and rank <= count:
                return round(sum_s / count, 6)
            rank -= count
        return None

    def __add__(self, other: "Histogram") -> "Histogram":
        counts = [*map(add, self.counts, other.counts)]
        return Histogram(counts, [*map(add, self.sums_s, other.sums_s)])

    def __sub__(self, other: "Histogram") -> "Histogram":
        counts = [*map(sub, self.counts, other.counts)]
        return Histogram(counts, [*map(sub, self.sums_s, other.sums_s)])


class Metric(NamedTuple):
    """A copy, so that another thread may write it out."""

    kind: Literal["counter", "gauge", "histogram"]
    name: str  # Without `kvstore_`.
    help: str
    labels: tuple[str, ...]
    samples: Mapping[Labels, float | Histogram]


Samples = float | Mapping[Labels, float] | None  # None while it is not known.


def gauge(name: str, help: str, samples: Samples, *labels: str) -> Metric:
    return Metric("gauge", name, help, labels, _copy(samples))


def counter(name: str, help: str, samples: Samples, *labels: str) -> Metric:
    return Metric("counter", name, help, labels, _copy(samples))


def histogram(name: str, help: str, samples: Mapping[Labels, Histogram], *labels: str) -> Metric:
    copies = {values: each + Histogram() for values, each in samples.items()}
    return Metric("histogram", name, help, labels, copies)


def _copy(samples: Samples) -> dict[Labels, float]:
    if isinstance(samples, Mapping):
        return dict(samples)
    return {} if samples is None else {(): samples}
