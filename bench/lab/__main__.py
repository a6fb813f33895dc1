"""The command line: run everything and write the page, or run one algorithm and print it."""

import difflib
import time
from collections.abc import Iterable
from pathlib import Path

import click

from bench.lab.algorithm import SIZES, Algorithm
from bench.lab.catalog import ALGORITHMS, FAMILIES
from bench.lab.report import page, text
from bench.lab.study import study

_PAGE = Path("kvstore-lab.html")


def _listing() -> str:
    rows = (f"{name:30}{', '.join(each.faults)}" for name, each in ALGORITHMS.items())
    return "\b\nThe algorithms, and their faults:\n  " + "\n  ".join(rows)


@click.command(epilog=_listing())
@click.argument("name", required=False)
@click.option(
    "-n",
    "--nodes",
    type=click.IntRange(SIZES[0], SIZES[-1]),
    help="N. By default 5 for one algorithm; for all of them, the largest N to try.",
)
@click.option("--seed", default=0, type=click.IntRange(min=0), help="The same seed, the same run.")
@click.option("--fault", help="What goes wrong. It needs a NAME.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help=f"Where the page goes: {_PAGE} by default. With a NAME, a page of that run.",
)
def main(
    name: str | None, nodes: int | None, seed: int, fault: str | None, out: Path | None
) -> None:
    """Run every algorithm and write a page; or run only NAME, and print what was measured.

    It fails if a promise is broken, or a figure misses its formula for no known reason.
    """
    if out and not out.parent.is_dir():
        raise click.BadParameter(f"there is no folder {out.parent}", param_hint="--out")
    if name is not None:
        surprises = _run_one(_find(name, fault), nodes or 5, seed, fault, out)
    elif fault is not None:
        raise click.UsageError("--fault needs the NAME of one algorithm")
    else:
        surprises = _run_all(nodes or SIZES[-1], seed, out or _PAGE)
    if surprises:
        raise click.ClickException("\n  ".join(["these were not expected:", *surprises]))


def _find(name: str, fault: str | None) -> Algorithm:
    if not (algorithm := ALGORITHMS.get(name)):
        near = [each for each in ALGORITHMS if name and name in each]
        near = near or difflib.get_close_matches(name, ALGORITHMS)
        hint = f"try {_either(near)}" if near else "--help lists them"
        raise click.UsageError(f"there is no algorithm {name!r}; {hint}")
    if fault is not None and fault not in algorithm.faults:
        raise click.UsageError(f"{name} has no fault {fault!r}; try {_either(algorithm.faults)}")
    return algorithm


def _either(names: Iterable[str]) -> str:
    return " or ".join(names)


def _run_one(
    algorithm: Algorithm, n: int, seed: int, fault: str | None, out: Path | None
) -> list[str]:
    found = algorithm.run(n, seed, fault)
    report = text.report(algorithm, found, seed, fault)
    click.echo(report)
    if out:
        _write(out, page.of_one_run(algorithm, found, report))
    return algorithm.surprises(found, fault)


def _run_all(largest: int, seed: int, out: Path) -> list[str]:
    sizes, began_s = [*(n for n in SIZES if n < largest), largest], time.monotonic()
    sections, surprises = [], []
    for family in FAMILIES:
        click.echo(f"{family.title}: {len(family.algorithms)} algorithms")
        studies = [study(algorithm, sizes, seed) for algorithm in family.algorithms]
        surprises += [surprise for each in studies for surprise in each.surprises()]
        sections.append((family, studies))
    _write(out, page.of_everything(sections, seed, surprises))
    click.echo(f"It took {time.monotonic() - began_s:.0f} s, and {time.process_time():.0f} of CPU.")
    return surprises


def _write(out: Path, html: str) -> None:
    try:
        out.write_text(html, "utf-8")
    except OSError as error:
        raise click.ClickException(f"cannot write {out}: {error.strerror}") from None
    click.echo(f"Wrote {out}")


if __name__ == "__main__":
    main(prog_name="python -m bench.lab")
