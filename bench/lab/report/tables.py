"""An algorithm's figures beside its formulas, and what each fault did to its properties."""

from collections.abc import Iterable, Iterator

from bench.lab.algorithm import Formula, Verdict, measured
from bench.lab.findings import Findings
from bench.lab.report.markup import Markup, tag
from bench.lab.study import FAULT_N, Study


def figures(study: Study) -> Markup:
    runs, formulas = study.by_size, {each.figure: each for each in study.algorithm.formulas}
    rows = [
        _row(formula.figure, formula.text, (_judged(formula, found) for found in runs))
        for formula in formulas.values()
    ]
    rows += [
        _row(figure, "", (tag("td", measured(found, figure)) for found in runs))
        for figure in runs[0].figures
        if figure not in formulas
    ]
    return _table(["measured", "formula", *(f"N = {found.n}" for found in runs)], rows)


def reasons(study: Study) -> Iterator[Markup]:
    for formula in study.algorithm.formulas:
        if formula.unless and Verdict.EXPLAINED in map(formula.judge, study.by_size):
            lead = tag("b", f"Why it differs from {formula.text}. ")
            yield tag("p", lead, formula.unless.why, class_="why")


def faults(study: Study) -> Markup:
    algorithm, plain = study.algorithm, study.by_fault[None]
    names = list(dict.fromkeys(name for found in plain for name in found.checked))
    rows = []
    for fault, runs in study.by_fault.items():
        story = algorithm.faults[fault].story if fault else ""
        rows.append(_row(fault or "none", story, (_held(name, runs) for name in names)))
    return _table([f"fault, at N = {FAULT_N}", "", *names], rows)


def _judged(formula: Formula, found: Findings) -> Markup:
    if formula.figure not in found.figures:
        return tag("td", measured(found, formula.figure), class_="bad")
    verdict = formula.judge(found)
    style = {Verdict.MATCHES: "good", Verdict.EXPLAINED: "differs"}.get(verdict, "bad")
    sign = "✓" if verdict is Verdict.MATCHES else "≠"
    value, expected = formula.compare(found)
    return tag("td", value, tag("small", f"{sign} {expected}", class_=style))


def _held(name: str, runs: list[Findings]) -> Markup:
    checked = [found for found in runs if name in found.checked]
    evidence = [found.broken[name] for found in checked if name in found.broken]
    if not evidence:
        return tag("td", f"held in all {len(checked)}", class_="good")
    count = tag("span", f"broke in {len(evidence)} of {len(checked)}", class_="bad")
    return tag("td", count, tag("small", evidence[0], class_="evidence"))


def _row(name: str, detail: str, cells: Iterable[Markup]) -> Markup:
    return tag("tr", tag("th", name, scope="row"), tag("td", detail, class_="detail"), *cells)


def _table(headings: list[str], rows: list[Markup]) -> Markup:
    head = tag("tr", *(tag("th", heading, scope="col") for heading in headings))
    return tag("div", tag("table", tag("thead", head), tag("tbody", *rows)), class_="wide")
