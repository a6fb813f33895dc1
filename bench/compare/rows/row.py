"""What a row of the comparison is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from bench.compare.measures import Finding, Measure
from bench.compare.setups import ETCD, OURS, Setup
from bench.compare.targets import AtLeast, Target

PAR = AtLeast(1)


@dataclass(frozen=True)
class Share:
    """Not measured: the figure of one row as a percentage of another's, round by round."""

    part: str
    whole: str


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Measure | Finding | Share
    target: Target = PAR
    combine_rounds: Callable[[Sequence[float]], float] = median
    rival: str = ETCD  # The system that the target is a ratio to.
    ours_only: bool = False
    once: bool = False  # One round only: it is slow, or it spoils its cluster.
    length: int = 1  # Multiplies `--seconds`.
    paced_by: str | None = None  # The row that finds etcd's peak rate.
    setup: Setup = Setup()  # noqa: RUF009 (it is frozen)

    @property
    def systems(self) -> list[str]:
        return [OURS] if self.ours_only else [OURS, self.rival]

    @property
    def needs(self) -> list[str]:
        if isinstance(self.measure, Share):
            return [self.measure.part, self.measure.whole]
        return [self.paced_by] if self.paced_by else []


def on(setup: Setup, *rows: Row, once: bool = False, ours_only: bool = False) -> list[Row]:
    """Rows that share a cluster. Any that does it damage must come last."""
    return [
        replace(row, setup=setup, once=once or row.once, ours_only=ours_only or row.ours_only)
        for row in rows
    ]
