"""How an algorithm describes itself: what it should cost, and what is known to break it."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from bench.lab.findings import Conditions, Findings
from bench.lab.world import Stuck, World

SIZES = (3, 5, 8, 16, 32, 64)
Expected = float | tuple[float, float]  # A value, or the least and the most.


class Verdict(StrEnum):
    MATCHES = "matches"
    EXPLAINED = "differs"
    UNEXPLAINED = "UNEXPLAINED"


class Difference(NamedTuple):
    """Why a measurement may miss its formula, and what it must then be if that reason is true."""

    why: str
    expect: Callable[[Findings], Expected]


class Formula(NamedTuple):
    figure: str
    text: str
    expect: Callable[[Findings], Expected]
    unless: Difference | None = None

    def judge(self, found: Findings) -> Verdict:
        if (value := found.figures.get(self.figure)) is None:  # The run got stuck before it.
            return Verdict.UNEXPLAINED
        if _fits(value, self.expect(found)):
            return Verdict.MATCHES
        explained = self.unless and _fits(value, self.unless.expect(found))
        return Verdict.EXPLAINED if explained else Verdict.UNEXPLAINED

    def compare(self, found: Findings) -> tuple[str, str]:
        """The measurement and what is expected, with enough digits to show any difference."""
        value, expected = found.figures[self.figure], self.expect(found)
        pair = shown(value), shown(expected)
        if pair[0] == pair[1] and not _fits(value, expected):
            return f"{value:,.6f}", f"{expected:,.6f}"
        return pair


class Fault(NamedTuple):
    story: str
    breaks: Sequence[str] = ()  # The properties that fail under it, on some seeds at least.
    conditions: Conditions = Conditions()


class Drawn(NamedTuple):
    """The run that a diagram shows."""

    n: int = 3
    seed: int = 0
    fault: str | None = None


@dataclass(frozen=True)
class Algorithm:
    title: str
    trial: Callable[[World], None]
    formulas: Sequence[Formula]
    faults: Mapping[str, Fault]
    lacks: Sequence[str] = ()  # The family's properties that it never promised.
    shipped: bool = False  # Whether the store does this.
    drawn: Drawn = field(default_factory=Drawn)

    @property
    def name(self) -> str:
        return self.trial.__module__.removeprefix("bench.lab.")

    @property
    def about(self) -> str:
        return sys.modules[self.trial.__module__].__doc__ or ""

    def run(
        self, n: int, seed: int = 0, fault: str | None = None, conditions: Conditions | None = None
    ) -> Findings:
        conditions = conditions or (self.faults[fault].conditions if fault else Conditions())
        world = World(n, seed, fault, conditions)
        try:
            self.trial(world)
        except Stuck as stuck:
            world.found.check("progress", False, str(stuck))
        world.finish_film()
        return world.found

    def arguments(self, n: int, seed: int, fault: str | None) -> str:
        """For the command line, to repeat that run."""
        return f"{self.name} -n {n} --seed {seed}" + (f" --fault {fault}" if fault else "")

    def may_break(self, fault: str | None) -> set[str]:
        return {*self.lacks, *(self.faults[fault].breaks if fault else ())}

    def surprises(self, found: Findings, fault: str | None = None) -> list[str]:
        """Broken promises; and, with no fault, the figures that no formula accounts for."""
        allowed = self.may_break(fault)
        broken = [f"{name}: {how}" for name, how in found.broken.items() if name not in allowed]
        return broken + [
            f"{formula.figure} is {measured(found, formula.figure)}, not {formula.text}"
            for formula in self.formulas
            if not fault and formula.judge(found) is Verdict.UNEXPLAINED
        ]


class Sweep(NamedTuple):
    """Vary one of the `Conditions`, at a fixed N."""

    condition: str
    values: Sequence[float]
    n: int = 8


class Plot(NamedTuple):
    figure: str
    logarithmic: bool = False
    against: str = "N"
    sweep: Sweep | None = None  # Or else N varies.


@dataclass(frozen=True)
class Family:
    title: str
    about: str | None
    algorithms: Sequence[Algorithm]
    plots: Sequence[Plot]


def measured(found: Findings, figure: str) -> str:
    return shown(found.figures[figure]) if figure in found.figures else "missing"


def shown(value: Expected) -> str:
    if isinstance(value, tuple):
        low, high = value
        return f"{shown(low)} or more" if high == math.inf else f"{shown(low)} to {shown(high)}"
    if abs(value) >= 100 or math.isclose(value, round(value), abs_tol=1e-6):
        return f"{round(value):,}"
    if abs(value - round(value)) < 0.001:  # Or it would look like a whole number, and is not one.
        return f"{value:.4f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def _fits(value: float, expected: Expected) -> bool:
    low, high = expected if isinstance(expected, tuple) else (expected, expected)
    return low - 1e-6 <= value <= high + 1e-6
