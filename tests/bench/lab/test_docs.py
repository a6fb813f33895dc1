"""The figures in `docs/internals/algorithms.md` are what the lab measures, and its paths exist."""

import re
from pathlib import Path

import pytest

from bench.lab.algorithm import shown
from bench.lab.catalog import ALGORITHMS

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/internals/algorithms.md").read_text("utf-8")
N = 16


def rows():
    """Each row that names an algorithm, as a dict by heading."""
    for table in re.findall(r"^(?:\|.*\n)+", PAGE, re.MULTILINE):
        head, _, *body = (re.split(r" *\| *", line)[1:-1] for line in table.splitlines())
        if head[0] in {name.partition(".")[0] for name in ALGORITHMS}:
            for cells in body:
                name = f"{head[0]}.{cells[0].strip('*`')}"
                yield name, dict(zip(head[1:], cells[1:], strict=True))


ROWS = dict(rows())


@pytest.mark.parametrize("name", ALGORITHMS)
def test_its_row_is_what_a_run_measures(name):
    found, row = ALGORITHMS[name].run(N), dict(ROWS[name])
    assert not ALGORITHMS[name].surprises(found)
    for prose in "formula", "note":
        row.pop(prose, None)
    figures = found.figures
    assert row == {figure: shown(figures[figure]) if figure in figures else "" for figure in row}


def test_it_names_only_what_exists():
    assert f"N = {N}" in PAGE and ROWS.keys() == ALGORITHMS.keys()
    paths = re.findall(r"`((?:bench|cluster|kvstore)/[\w/.]*)`", PAGE)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
