"""Write the saved results into the performance page and the README, and draw the chart."""

import re
from collections.abc import Mapping
from pathlib import Path

import click

from bench.compare import chart, report, results, summary
from bench.compare.errors import BenchError
from bench.compare.results import Outcome
from bench.compare.rows import GROUPS
from bench.compare.setups import ETCD, OURS

ROOT = Path(__file__).parents[1]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--results", "file", default=results.DEFAULT_FILE, type=FILE)
@click.option(
    "--page",
    default=ROOT / "docs/reference/performance.md",
    type=FILE,
    help="The chart goes beside it.",
)
@click.option("--readme", default=ROOT / "README.md", type=FILE)
def main(file: Path, page: Path, readme: Path) -> None:
    """Replace what lies between `<!-- bench NAME -->` and `<!-- /bench -->` in both files.

    NAME is a group of rows, `conditions` or `summary`. What has no markers yet is added at the end.
    No earlier figure is left: a group with no results only says how to measure it.
    """
    records = results.load(file)
    groups = {name: results.outcomes(rows, records) for name, rows in GROUPS.items()}
    blocks = {"conditions": _conditions([it for found in groups.values() for it in found])}
    for name, found in groups.items():
        parts = [report.table(found)] if found else []
        if len(found) < len(GROUPS[name]):
            which = "the rest of these rows" if found else "these rows"
            parts.append(f"`make bench ROWS={name}` measures {which}.")
        blocks[name] = "\n\n".join(parts)
    page.write_text(filled(page.read_text("utf-8"), blocks), "utf-8")

    best = summary.outcomes(records)
    page.with_suffix(".svg").write_text(chart.svg(best), "utf-8")
    table = f"{report.table(best, ['row', OURS, ETCD])}\n\n" if best else ""
    blocks = {"summary": table + _conditions(best)}
    readme.write_text(filled(readme.read_text("utf-8"), blocks), "utf-8")


def _conditions(outcomes: list[Outcome]) -> str:
    lines = sorted({f"Measured on {it.record.conditions}." for it in outcomes})
    return "\n\n".join(lines) or "`make figures` takes the figures."


def filled(text: str, blocks: Mapping[str, str]) -> str:
    for name, block in blocks.items():
        start, end = f"<!-- bench {name} -->", "<!-- /bench -->"
        if start not in text:
            text += f"\n{start}\n{end}\n"
        if not (old := re.search(f"{start}(?:(?!<!-- bench ).)*?{end}", text, re.DOTALL)):
            raise BenchError(f"{start} has no {end} after it")
        text = text.replace(old[0], f"{start}\n\n{block}\n\n{end}")
    return text


if __name__ == "__main__":
    main(prog_name="python -m bench.page")
