"""etcd's load, unchanged, against kvstore's gateway."""

from dataclasses import replace

from bench.compare.rows import coordination, keys
from bench.compare.rows.row import Row, on
from bench.compare.setups import Setup
from bench.compare.targets import AtLeast

_ROWS = {row.name: row for rows in (keys.GROUPS | coordination.GROUPS).values() for row in rows}
_NAMES = "put-64 put-256 get-64 get-256 txn list-10 batch-get swap delete fan-out lock renew"


def _through_gateway(row: Row) -> Row:
    title = f"{row.title}, through etcd's API"
    return replace(row, name=f"gateway-{row.name}", title=title, target=AtLeast(1.5))


GROUPS = {"gateway": on(Setup(gateway=True), *(_through_gateway(_ROWS[n]) for n in _NAMES.split()))}
