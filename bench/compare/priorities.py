"""Which rows matter most, for a run that has no time for all of them."""

from collections.abc import Sequence

from bench.compare.rows import GROUPS
from bench.compare.rows.row import Row

# These get `--rounds`, and all others `--other-rounds`.
MAIN_ROWS = {
    *(row.name for row in GROUPS["cpu"]),
    *("put-256", "get-256", "txn", "put-latency", "transact-10", "transact-10000"),
    *("grpc-put", "grpc-get", "grpc-txn"),
}

# Groups that are in neither list are taken between the two.
_FIRST = ["basics", "grpc", "etcd-api", "cpu", "transfers", "commands", "faults"]
_LAST = [
    *("operations", "modes", "clients", "overload", "tls", "gateway", "leases"),
    *("values", "clusters", "sessions", "backups", "scale", "long-queues", "level"),
]


def in_order(rows: Sequence[Row]) -> list[Row]:
    groups = [*_FIRST, *(name for name in GROUPS if name not in _FIRST + _LAST), *_LAST]
    return [row for group in groups for row in GROUPS[group] if row in rows]
