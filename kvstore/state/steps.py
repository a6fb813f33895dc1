"""Long work is written as generators, so that it can pause and let the event loop run.

Each `yield` reports how much was done since the last, counted roughly in rows. Pausing never
changes a result.
"""

from collections.abc import Generator
from heapq import merge
from itertools import islice
from types import GeneratorType
from typing import TypeVar, cast

T = TypeVar("T")
Steps = Generator[int, None, T]

SLICE = 1500  # Rows between pauses: 5 to 10 ms.

_RUN_KEYS = 16_384


def seldom_pausing(steps: Steps[T]) -> Steps[T]:
    """Pause only after whole slices. For work that holds much memory, and that many do at once."""
    work = 0
    while True:
        try:
            work += next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if work >= SLICE:
            yield work
            work = 0


def to_steps(started: T | Steps[T]) -> Steps[T]:
    """For work that has either been done on the spot, or has yet to be run."""
    return (yield from started) if isinstance(started, GeneratorType) else cast(T, started)


def sort(keys: list[bytes]) -> Steps[list[bytes]]:
    runs = []
    for start in range(0, len(keys), _RUN_KEYS):
        runs.append(sorted(keys[start : start + _RUN_KEYS]))
        yield SLICE
    merged, found = merge(*runs), list[bytes]()
    while len(found) < len(keys):
        found += islice(merged, _RUN_KEYS // 4)
        yield SLICE
    return found


def finish(steps: Steps[T]) -> T:
    """Run to the end with no pause."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
