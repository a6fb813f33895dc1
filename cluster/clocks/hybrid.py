"""Hybrid logical clock (Kulkarni et al., 2014), as one integer.

The high bits are Unix milliseconds and the low 16 a counter, so stamps compare as integers, stay
close to real time, and rise even while the physical clock stands still or steps back.
"""

import time
from functools import lru_cache

_COUNTER_BITS = 16
_COUNTER_MASK = (1 << _COUNTER_BITS) - 1


def at(wall_ms: float) -> int:
    """The first stamp of a millisecond."""
    return int(wall_ms) << _COUNTER_BITS


def wall_ms(stamp: int) -> int:
    return stamp >> _COUNTER_BITS


def after(stamp: int, wall_ms: float) -> int:
    """A stamp above `stamp`, and no earlier than the physical clock."""
    return max(stamp + 1, at(wall_ms))


@lru_cache(maxsize=1024)  # The changes of one entry share a stamp.
def to_text(stamp: int) -> str:
    """A readable form that sorts as the stamps do: `2027-01-01T12:00:00.250Z-0001`."""
    return "%s-%04x" % (_ms_to_text(stamp >> _COUNTER_BITS), stamp & _COUNTER_MASK)  # noqa: UP031


def _ms_to_text(unix_ms: int) -> str:
    return f"{_second_to_text(unix_ms // 1000)}.{unix_ms % 1000:03d}Z"


@lru_cache(maxsize=1024)
def _second_to_text(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
