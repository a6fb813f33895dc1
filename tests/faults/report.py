"""What happened in a round: its timeline, and the figures that rounds add up to."""

import os
import time
from collections import Counter
from statistics import median

from tests.faults.history import Outcome, Violation

_SHOWN_MAX = 20  # One bug can make thousands of violations.


class RoundLog:
    def __init__(self, title, limit_s):
        self.title = title
        self.began = time.monotonic()
        self.faults, self.backups, self.operations = Counter(), Counter(), Counter()
        self.recoveries_s, self.starts_s, self.rebuilds_s = [], [], []
        self.role_changes = self.cuts = 0
        self.violations = []
        self._limit_s = limit_s
        self._lines = []

    def note(self, text, at=None):
        self._lines.append((time.monotonic() if at is None else at, text))

    def fail(self, message):
        self.note(f"FAILURE {message}")
        self.violations.append(Violation(message))

    def served_after(self, seconds):
        self.recoveries_s.append(seconds)
        self.note(f"serving again, after {seconds:.3f} s")
        if seconds > self._limit_s:
            load = f"the machine's load is {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
            self.fail(f"serving again took {seconds:.2f} s, over {self._limit_s:g} s; {load}")

    def verdict(self, most=_SHOWN_MAX):
        lines = [violation.describe(self.began) for violation in self.violations[:most]]
        more = len(self.violations) - most
        return "\n".join(lines + [f"... and {more:,} more"] * (more > 0))

    def timeline(self):
        offending = [
            (operation.invoked, f"  !! {operation.line(self.began)}")
            for violation in self.violations[:_SHOWN_MAX]
            for operation in violation.operations
        ]
        events = sorted({*self._lines, *offending})
        lines = [f"{at - self.began:8.3f}  {text}" for at, text in events]
        clock = f"Times are seconds after {self.began:.3f} on the history's clock."
        return "\n".join([self.title, clock, "", self.verdict(), "", *lines, ""])

    def headline(self):
        figures = f"{self.faults.total()} faults, {self.operations.total():,} operations"
        worst = f"worst recovery {max(self.recoveries_s, default=0):.2f} s"
        return f"{self.title}: {figures}, {worst}: {'FAILED' if self.violations else 'ok'}"


def summary(logs):
    def total(name):
        return sum((getattr(log, name) for log in logs), Counter())

    def spread(name):
        times = [seconds for log in logs for seconds in getattr(log, name)]
        figures = times and f", median {median(times):.2f} s, worst {max(times):.2f} s"
        return f"{len(times):,} times{figures or ''}"

    faults, operations = total("faults"), total("operations")
    lines = [f"{'faults':<20}{faults.total():>10,}"]
    lines += [f"  {name:<18}{count:>10,}" for name, count in sorted(faults.items())]
    lines += ["", f"{'operations':<20}" + "".join(f"{outcome:>10}" for outcome in Outcome)]
    for name in sorted({name for name, _ in operations}):
        lines.append(f"  {name:<18}" + "".join(f"{operations[name, it]:>10,}" for it in Outcome))
    backups = ", ".join(f"{count} {how}" for how, count in sorted(total("backups").items()))
    changes, cuts = sum(log.role_changes for log in logs), sum(log.cuts for log in logs)
    failed = sum(bool(log.violations) for log in logs)
    return "\n".join(
        [
            *lines,
            "",
            f"served again        {spread('recoveries_s')}",
            f"started processes   {spread('starts_s')}",
            f"whole again         {spread('rebuilds_s')}",
            f"backups             {backups or 'none'}",
            f"traces              {changes:,} changes of role, {cuts:,} consistent cuts",
            f"rounds              {len(logs)}, of which {failed} failed",
        ]
    )
