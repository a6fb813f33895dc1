"""limits.md: the constants of `kvstore.api.limits` that have a `#:` comment, under its headings."""

import inspect
import re
from collections.abc import Iterator

from docgen.markdown import table
from kvstore.api import limits

_HEADING = re.compile(r"^# (.+)\n\n", re.MULTILINE)
_LIMIT = re.compile(r"((?:^#: .*\n)+)(\w+) = ", re.MULTILINE)
_SIZES = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10}
_TIMES = {"days": 86_400, "hours": 3600, "minutes": 60}


def blocks() -> Iterator[str]:
    yield "# Limits"
    yield "For how much data a cluster can hold, see [sizing](performance.md#sizing)."
    _, *parts = _HEADING.split(inspect.getsource(limits))
    for heading, source in zip(parts[::2], parts[1::2], strict=True):
        yield f"## {heading}"
        rows = ([_amount(name), about.replace("#: ", "")] for about, name in _LIMIT.findall(source))
        yield table(["limit", "what it applies to"], rows)


def _amount(name: str) -> str:
    """A constant's name has its unit."""
    value, words = getattr(limits, name), name.split("_")
    if "BYTES" in words:
        return _in_units(value, _SIZES, "bytes")
    if "S" in words and "PER" not in words:
        return _in_units(value, _TIMES, "seconds")
    return f"{value:,}".removesuffix(".0")


def _in_units(value: int, units: dict[str, int], smallest: str) -> str:
    for unit, size in units.items():
        if value % size == 0:
            return f"{value // size:,} {unit.removesuffix('s') if value == size else unit}"
    return f"{value:,} {smallest}"
