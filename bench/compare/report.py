"""Lay outcomes out as a Markdown table. A cell with two figures has ours first."""

from collections.abc import Callable, Sequence

from bench.compare.measures import Sample
from bench.compare.results import Outcome, median_us, p99_us
from bench.compare.setups import BASELINE, ETCD, OURS

NOTHING = "-"


def table(outcomes: Sequence[Outcome], columns: Sequence[str] = ()) -> str:
    """What misses its target is in bold. By default it has each column with something in it."""
    rows = [_cells(outcome) for outcome in outcomes]
    headings = list(columns or (it for it in rows[0] if any(row[it] != NOTHING for row in rows)))
    lines = [headings, *([row[name] for name in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        f"| {' | '.join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
        for title, *cells in lines
    )


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}" if value % 1 else f"{value:.0f}"


def _cells(outcome: Outcome) -> dict[str, str]:
    def pair(read: Callable[[Sample], float | None], unit: float = 1) -> str:
        values = [outcome.typical(system, read) for system in (OURS, outcome.row.rival)]
        if values[1] is None:
            values.pop()
        return " / ".join(number(value and value / unit) for value in values)

    def figure(system: str) -> str:
        """With no ratio to carry the spread, the figure does."""
        return _spread(outcome.figure(system), [] if ratios else outcome.record.figures(system))

    ratios = outcome.ratios()
    return {
        "row": outcome.row.title,
        OURS: figure(OURS),
        ETCD: figure(ETCD),
        BASELINE: figure(BASELINE),
        "ratio (spread)": _spread(outcome.ratio(), ratios),
        "target": str(outcome.row.target),
        "verdict": _stressed(outcome.verdict()),
        "median ms": pair(median_us, 1000),
        "p99 ms": pair(p99_us, 1000),
        "no slower": _stressed(outcome.latency_verdict()),
        "CPU µs/op": pair(lambda sample: sample.cpu_us_per_operation),
        "memory MiB": pair(lambda sample: sample.memory_mib),
        "disk MiB": pair(lambda sample: sample.disk_mib),
    }


def _spread(value: float | None, rounds: Sequence[float]) -> str:
    if len(set(rounds)) < 2:
        return number(value)
    return f"{number(value)} ({number(min(rounds))} to {number(max(rounds))})"


def _stressed(verdict: str) -> str:
    return f"**{verdict}**" if verdict.isupper() else verdict
