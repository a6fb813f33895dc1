"""Run an algorithm in all the ways that the page reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.lab.algorithm import Algorithm, Plot
from bench.lab.findings import Conditions, Findings

FAULT_N, FAULT_SEEDS = 5, 12


@dataclass(frozen=True)
class Study:
    algorithm: Algorithm
    seed: int
    by_size: list[Findings]
    by_fault: dict[str | None, list[Findings]]  # Each with one run for each seed.
    drawn: Findings

    def surprises(self) -> Iterator[str]:
        """Each with the arguments that replay it."""
        runs: list[tuple[Findings, int, str | None]]
        runs = [(found, self.seed, None) for found in self.by_size]
        for fault, series in self.by_fault.items():
            runs += [(found, seed, fault) for seed, found in enumerate(series, self.seed)]
        for found, seed, fault in runs:
            for surprise in self.algorithm.surprises(found, fault):
                yield f"{self.algorithm.arguments(found.n, seed, fault)}: {surprise}"

    def series(self, plot: Plot) -> list[tuple[float, float]]:
        """The points of this algorithm's line."""
        if not (sweep := plot.sweep):
            runs = (found for found in self.by_size if plot.figure in found.figures)
            return [(found.n, found.figures[plot.figure]) for found in runs]
        points = []
        for value in sweep.values:
            conditions = replace(Conditions(), **{sweep.condition: value})
            found = self.algorithm.run(sweep.n, self.seed, conditions=conditions)
            points.append((value, found.figures[plot.figure]))
        return points


def study(algorithm: Algorithm, sizes: Sequence[int], seed: int, seeds: int = FAULT_SEEDS) -> Study:
    by_fault = {
        fault: [algorithm.run(FAULT_N, seed + more, fault) for more in range(seeds)]
        for fault in (None, *algorithm.faults)
    }
    by_size = [algorithm.run(n, seed) for n in sizes]
    drawn = algorithm.run(*algorithm.drawn)
    return Study(algorithm, seed, by_size, by_fault, drawn)
