"""The rows of the comparison. To add one, write a `Measure` and list it in a group."""

from collections.abc import Sequence

from bench.compare.rows import (
    authors,
    clients,
    coordination,
    cpu,
    etcd_api,
    gateway,
    growth,
    keys,
    large,
    queues,
    safety,
    sharing,
    sizes,
    tls,
)
from bench.compare.rows.row import Row

GROUPS = keys.GROUPS | clients.GROUPS | sizes.GROUPS | coordination.GROUPS | safety.GROUPS
GROUPS |= cpu.GROUPS | tls.GROUPS | gateway.GROUPS | growth.GROUPS
GROUPS |= large.GROUPS | queues.GROUPS
GROUPS |= etcd_api.GROUPS | authors.GROUPS
GROUPS |= sharing.GROUPS
ROWS = [row for rows in GROUPS.values() for row in rows]
ON_REQUEST = {"level"}


def select(names: Sequence[str]) -> list[Row]:
    """The rows that are named or in a group that is, and those that they need."""
    names = names or [group for group in GROUPS if group not in ON_REQUEST]
    chosen = {
        name
        for group, rows in GROUPS.items()
        for row in rows
        if group in names or row.name in names
        for name in (row.name, *row.needs)
    }
    return [row for row in ROWS if row.name in chosen]
