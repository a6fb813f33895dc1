"""The monotonic clock that a real node runs on."""

import time

# Linux's CLOCK_MONOTONIC stops during a suspend, which would leave the cluster's clock behind.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now_ms() -> float:
    return time.clock_gettime(_CLOCK) * 1000
