"""Turn samples into verdicts, and lay them out as a Markdown table."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from bench.measures import Sample, Settings
from bench.rows import Row
from bench.systems.base import NODES
from bench.workloads import KEY_COUNT, VALUE_BYTES

OURS, ETCD = "kvstore", "etcd"
HEADINGS = ["row", OURS, ETCD, "ratio", "target", "verdict", f"CPU us/op, {OURS} / {ETCD}"]


@dataclass
class Outcome:
    """Every round of one row, by system. One failed round leaves its system without a figure."""

    row: Row
    samples: dict[str, list[Sample]] = field(default_factory=lambda: {OURS: [], ETCD: []})
    failures: dict[str, str] = field(default_factory=dict)

    def figure(self, system: str) -> float | None:
        figures = [sample.figure for sample in self._trusted(system)]
        return self.row.combine_rounds(figures) if figures else None

    def cpu_us_per_operation(self, system: str) -> float | None:
        costs = [cost for sample in self._trusted(system) if (cost := sample.cpu_us_per_operation)]
        return median(costs) if costs else None

    def verdict(self) -> str:
        if self.failures:
            return "FAILED"
        ours = self.figure(OURS)
        met = None if ours is None else self.row.target.met(ours, self.figure(ETCD))
        return {True: "met", False: "MISSED", None: "-"}[met]

    def _trusted(self, system: str) -> list[Sample]:
        return [] if system in self.failures else self.samples[system]


def conditions(settings: Settings, rounds: int, etcd_version: str | None) -> str:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    etcd = f", etcd {etcd_version}" if etcd_version else ""
    return (
        f"{machine}, Python {platform.python_version()}{etcd}\n"
        f"{NODES} nodes, {VALUE_BYTES}-byte values, {KEY_COUNT:,} keys in rows of puts and gets\n"
        f"rounds: {rounds}, failover trials: {settings.trials}, "
        f"{settings.seconds} s a row, {settings.soak_seconds} s for elections"
    )


def table(outcomes: Sequence[Outcome]) -> str:
    lines = [HEADINGS, *map(_cells, outcomes)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        f"| {' | '.join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
        for title, *cells in lines
    )


def _cells(outcome: Outcome) -> list[str]:
    ours, etcd = outcome.figure(OURS), outcome.figure(ETCD)
    return [
        outcome.row.title,
        _number(ours),
        _number(etcd),
        f"{ours / etcd:.2f}x" if ours is not None and etcd else "-",
        str(outcome.row.target),
        outcome.verdict(),
        " / ".join(_number(outcome.cpu_us_per_operation(system)) for system in (OURS, ETCD)),
    ]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"
