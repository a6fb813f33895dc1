"""Write the saved results into the performance page, and draw its chart."""

import re
from collections.abc import Mapping
from pathlib import Path

import click

from bench.compare import chart, report, results
from bench.compare.errors import BenchError
from bench.compare.rows import GROUPS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--results", "file", default=results.DEFAULT_FILE, type=FILE)
@click.option("--page", default=PAGE, type=FILE, help="The chart goes beside it, as .svg.")
def main(file: Path, page: Path) -> None:
    """Replace what lies between `<!-- bench NAME -->` and `<!-- /bench -->` in the page.

    NAME is a group of rows, or `conditions`. What has no markers yet is added at the end.
    """
    records = results.load(file)
    groups = {name: found for name in GROUPS if (found := results.outcomes(GROUPS[name], records))}
    conditions = sorted({it.record.conditions for found in groups.values() for it in found})
    blocks = {"conditions": "\n\n".join(f"Measured on {each}." for each in conditions)}
    blocks |= {name: report.table(found) for name, found in groups.items()}
    page.write_text(filled(page.read_text("utf-8"), blocks), "utf-8")
    page.with_suffix(".svg").write_text(chart.svg(groups), "utf-8")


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
