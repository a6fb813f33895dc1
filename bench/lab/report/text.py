"""One run, for a terminal."""

from bench.lab.algorithm import Algorithm, Verdict, shown
from bench.lab.findings import Findings


def report(algorithm: Algorithm, found: Findings, seed: int, fault: str | None) -> str:
    lines = [f"{algorithm.title}, N = {found.n}, seed {seed}"]
    if fault:
        lines.append(f"{algorithm.faults[fault].story} The formulas assume no fault.")
    formulas = {} if fault else {formula.figure: formula for formula in algorithm.formulas}
    lines.append("")
    for figure, value in found.figures.items():
        if not (formula := formulas.get(figure)):
            lines.append(f"{figure:36}{shown(value):>8}")
            continue
        verdict, (got, expected) = formula.judge(found), formula.compare(found)
        lines.append(f"{figure:36}{got:>8}   {verdict}: {formula.text} ({expected})")
        if formula.unless and verdict is Verdict.EXPLAINED:
            lines.append(f"  {formula.unless.why}")
    lines.append("")
    for name in found.checked:
        known = "as it may" if name in algorithm.may_break(fault) else "AND MUST NOT"
        outcome = f"broke, {known}: {found.broken[name]}" if name in found.broken else "held"
        lines.append(f"{name:36}{outcome}")
    return "\n".join(lines)
