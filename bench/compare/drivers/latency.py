"""The median and the 99th percentile of how long operations took."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Latency:
    median_us: float
    p99_us: float

    @classmethod
    def of_seconds(cls, durations_s: Iterable[float]) -> Self:
        return cls.of_weighted((1e6 * duration_s, 1) for duration_s in durations_s)

    @classmethod
    def of_weighted(cls, points: Iterable[tuple[float, float]]) -> Self:
        """From pairs of a time in microseconds and the number of operations that it stands for."""
        ordered = sorted(points)
        total = sum(weight for _, weight in ordered)

        def percentile(share: float) -> float:
            seen = 0.0
            for duration_us, weight in ordered:
                seen += weight
                if seen >= share * total * (1 - 1e-9):  # The weights are not exact.
                    return duration_us
            raise ValueError("no operation was timed")

        return cls(percentile(0.5), percentile(0.99))
