"""The largest requests, on a lone node."""

from bench.compare.measures import Finding
from bench.compare.rows.row import Row, on
from bench.compare.scenarios.large_requests import longest_stall_ms, million_deleted, stored_bytes
from bench.compare.setups import Setup
from bench.compare.targets import AtMost, Under

_DELETE = on(
    Setup(nodes=1, keys=1000),
    Row("delete-1m", "delete of 1,000,000 keys, ms", Finding(million_deleted, "time"), AtMost(1)),
    Row(
        "delete-1m-memory", "its peak, private MiB", Finding(million_deleted, "memory"), Under(450)
    ),
    once=True,
)
_OTHERS = on(
    Setup(nodes=1, keys=1000),
    Row("repeat-bytes", "bytes stored for a repeat of 4 MiB", stored_bytes, Under(4096)),
    Row("stall", "longest wait beside the largest requests, ms", longest_stall_ms, Under(100)),
    once=True,
    ours_only=True,
)

GROUPS = {"large": _DELETE + _OTHERS}
