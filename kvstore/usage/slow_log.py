"""Log the requests that have waited long. It never logs a value, and never many lines."""

from collections.abc import Callable

from kvstore.usage.rates import Allowance
from kvstore.usage.work import Work, describe

THRESHOLD_MS = 500

_LINES_PER_SECOND, _LINES_AT_ONCE = 0.2, 10


class SlowLog:
    def __init__(self, note: Callable[[str], None], describe_token: Callable[[int], str]) -> None:
        self.threshold_ms: float = THRESHOLD_MS
        self._note = note
        self._describe_token = describe_token
        self._lines = Allowance(_LINES_PER_SECOND, _LINES_AT_ONCE)
        self._left_out = 0

    def add(self, work: Work, token: int, waited_ms: float, cause: str, now_ms: float) -> None:
        """Call it only for a wait that has passed the threshold."""
        if self._lines.spend(1, now_ms):
            self._left_out += 1
            return
        by = f" by {self._describe_token(token)}" if token else ""
        line = f"slow request: {describe(work)}{by} waited {waited_ms / 1000:.2f} s for {cause}"
        if self._left_out:
            line += f" ({self._left_out:,} earlier slow requests were not logged)"
        self._left_out = 0
        self._note(line)
