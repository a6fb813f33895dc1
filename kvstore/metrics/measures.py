"""Numbers that are cheap to keep, and their description for a scrape."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

BOUNDS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
            1.0, 2.5, 5.0, 10.0, 60.0)  # fmt: skip

Labels = tuple[object, ...]


@dataclass(slots=True)
class Histogram:
    """Durations. Each count is of those up to its bound and above the one before."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_S) + 1))
    sum_s: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.sum_s += seconds

    def __add__(self, other: "Histogram") -> "Histogram":
        counts = [a + b for a, b in zip(self.counts, other.counts, strict=True)]
        return Histogram(counts, self.sum_s + other.sum_s)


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
