"""Pages of all the locks and all the leases.

They are no snapshot. One that lasts from the first page to the last is listed exactly once.
"""

from collections.abc import Callable

from kvstore.api.operations import Range
from kvstore.api.values import text_or_base64
from kvstore.state.lease_commands import grant_json, lease_json
from kvstore.state.replies import Json
from kvstore.state.state import State
from kvstore.state.steps import Steps

Page = tuple[list[Json], Range | None]  # And the names that are left, if any.

_ROWS = 64  # Between pauses.


def locks(state: Callable[[], State], names: Range, limit: int) -> Steps[Page]:
    def describe(name: bytes) -> Json | None:
        lock, oldest = state().locks.lock(name), next(state().locks.claims(name), None)
        if not (lock and lock.holders and oldest):  # It is being passed on, or freed.
            return None
        counts = {"shared": lock.shared, "holding": lock.holders, "waiting": lock.waiters}
        return (
            text_or_base64("name", name) | counts | grant_json(oldest) | {"holder": oldest.holder}
        )

    return _page(state, "locks", describe, names, limit)


def leases(state: Callable[[], State], ids: Range, limit: int, time_ms: int) -> Steps[Page]:
    def describe(lease_id: bytes) -> Json:
        return lease_json(state().leases.get(int.from_bytes(lease_id)), time_ms)

    return _page(state, "leases", describe, ids, limit)


def _page(
    state: Callable[[], State],
    table: str,
    describe: Callable[[bytes], Json | None],
    keys: Range,
    limit: int,
) -> Steps[Page]:
    """Nothing of the state is kept across a pause, in which a transfer may replace it."""
    found: list[Json] = []
    rest: Range | None = keys
    while rest:
        rows, rest = state().tables.open(table).scan(rest, False, _ROWS)
        for key in rows:
            if len(found) == limit:
                return found, Range(key, keys.end)
            if shown := describe(key):
                found.append(shown)
        yield _ROWS + 8 * len(rows)
    return found, None
