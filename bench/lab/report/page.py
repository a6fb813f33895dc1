"""Put the page together. It has no script, and asks for no other file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.lab.algorithm import Algorithm, Family
from bench.lab.findings import Findings
from bench.lab.report import diagram, plots, tables
from bench.lab.report.markup import Markup, legend, prose, tag
from bench.lab.study import Study

Section = tuple[Family, Sequence[Study]]

_INTRODUCTION = """
The store picks one algorithm for each job. Here the classic alternatives run beside it on the same
simulator, where a message takes 1 to 1.5 ms and computing takes no time. Messages are counted by
the network, and one that a node sends to itself is free. A ★ marks those that the store uses.

Each figure and each point of a plot is one run, with seed {seed}. Under a figure stands what its
formula gives: ✓ if they agree, and ≠ with the reason if not. In a diagram time runs to the right,
long silences are shortened, heartbeats are left out, and a cross is a message that never arrived.
"""


def of_everything(sections: Sequence[Section], seed: int, surprises: Sequence[str]) -> str:
    return _document(
        "The algorithm lab",
        *prose(_INTRODUCTION.format(seed=seed)),
        *(tag("p", f"Not expected: {surprise}", class_="bad") for surprise in surprises),
        tag("nav", *(_contents(family) for family, _ in sections)),
        *(tag("section", *_family(*section), id=_anchor(section[0])) for section in sections),
    )


def of_one_run(algorithm: Algorithm, found: Findings, report: str) -> str:
    parts = *prose(algorithm.about), tag("pre", report), diagram.draw(found.film)
    return _document(algorithm.title, *parts)


def _document(title: str, *body: Markup) -> str:
    style = Markup(Path(__file__).with_name("style.css").read_text("utf-8"))
    meta = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<link rel="icon" href="data:,">'  # Or a browser would ask for one.
    )
    head = tag("head", meta, tag("title", title), tag("style", style))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("h1", title), *body), lang="en")


def _anchor(family: Family) -> str:
    return family.algorithms[0].name.partition(".")[0]


def _starred(algorithm: Algorithm) -> str:
    return algorithm.title + (" ★" if algorithm.shipped else "")


def _contents(family: Family) -> Markup:
    links = (tag("a", _starred(each), href=f"#{each.name}") for each in family.algorithms)
    return tag("div", tag("a", tag("b", family.title), href=f"#{_anchor(family)}"), *links)


def _family(family: Family, studies: Sequence[Study]) -> Iterator[Markup]:
    yield tag("h2", family.title)
    yield from prose(family.about)
    plotted = [each for each in studies if family.plots[0].figure in each.drawn.figures]
    yield legend([_starred(each.algorithm) for each in plotted])
    drawn = (plots.draw(plot, [each.series(plot) for each in plotted]) for plot in family.plots)
    yield tag("div", *drawn, class_="plots")
    for study in studies:
        yield tag("article", *_algorithm(study), id=study.algorithm.name)


def _algorithm(study: Study) -> Iterator[Markup]:
    algorithm = study.algorithm
    yield tag("h3", _starred(algorithm), tag("code", f"bench/lab/{_path(algorithm)}"))
    yield from prose(algorithm.about)
    yield diagram.draw(study.drawn.film)
    yield tables.figures(study)
    yield from tables.reasons(study)
    yield tables.faults(study)
    command = (
        f".venv/bin/python -m bench.lab {algorithm.arguments(*algorithm.drawn)} --out run.html"
    )
    yield tag("p", "The diagram is of ", tag("code", command), class_="faint")


def _path(algorithm: Algorithm) -> str:
    return algorithm.name.replace(".", "/") + ".py"
