"""Points in the history: how a flag spells one, and how one is shown."""

import time
from datetime import datetime

from kvstore.cli import options

FORMS = "a revision (42), an age (10m), a date and time (2030-01-31T14:05Z) or @UNIX_SECONDS"

_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)


def moment(text: str) -> int | float:
    """A revision as an `int`, or a time in Unix seconds as a `float`."""
    if (text := text.strip()).isascii() and text.isdigit():
        return int(text)
    if not 0 <= (seconds := _seconds(text)) <= time.time():
        raise ValueError(f"{text!r} is not in the past, since 1970")
    return seconds


def time_of(timestamp: str | None) -> str:
    """A change's timestamp without its counter. `moment` takes this form too."""
    return timestamp.rpartition("-")[0] if timestamp else "-"


def age_of(timestamp: str) -> str:
    seconds = time.time() - datetime.fromisoformat(time_of(timestamp)).timestamp()
    unit, length = next((it for it in _UNITS if seconds >= 2 * it[1]), _UNITS[-1])
    count = max(0, int(seconds // length))
    return f"{count} {unit}{'s' * (count != 1)} ago"


def _seconds(text: str) -> float:
    try:
        if text.startswith("@"):
            return float(text[1:])
        if text[-1:].islower():
            return time.time() - options.duration(text) / 1000
        when = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not {FORMS}") from None
    if when.timestamp() != when.replace(fold=1).timestamp():
        raise ValueError(f"the local clocks changed around {text}; add an offset such as +01:00")
    return when.timestamp()
