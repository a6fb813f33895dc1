"""Change a table's definition, and build its new indexes while writers go on.

The first transaction stores the definition, with its new indexes marked incomplete. From then on
every write keeps those too. Each later one indexes the next few rows, and records how far it came.
So a row is indexed by its own write or by the scan, and if both meet, one of them is run again.
Any number of migrations may run at once or resume, since all that they know is in the store.
"""

from msgspec import Struct
from msgspec.structs import replace

from kvstore.client.core import encoding
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.effects import Plan
from kvstore.client.core.tables.definition import NOT_STORED, Stored
from kvstore.client.core.tables.rows import Rows
from kvstore.client.errors import DefinitionMismatch

_STEP_ROWS = 100  # Few, because a write to any of them makes the step run again.
_STEP_DELETES = 1000


class _Progress(Struct):
    """It has a key of its own, since a write to the definition would abort every open writer."""

    after: str | None = None  # The last row that was indexed.
    dropped: list[str] = []  # The prefixes of old indexes that may still have entries.


def begin(rows: Rows, tx: Attempt) -> Plan[None]:
    layout, old = rows.layout, (yield from rows.stored(tx))
    if old.definition == rows.definition:
        return
    has_rows = yield from rows.has_rows(tx)
    if has_rows and old is not NOT_STORED and old.definition.key != rows.definition.key:
        raise DefinitionMismatch(
            f"the table {layout.name} has rows, so its key cannot change; copy them to a new table"
        )
    new = old.followed_by(rows.definition, has_rows)
    progress = yield from tx.get(layout.migration, _Progress(), type=_Progress)
    dropped = [layout.index(old, it) for it in old.added if new.added.get(it) != old.added[it]]
    tx.put(layout.definition, new)
    tx.put(layout.migration, _Progress(None, progress.dropped + dropped))


def step(rows: Rows, tx: Attempt) -> Plan[bool]:
    """Returns whether there may be more to do."""
    key = rows.layout.migration
    yield from tx.get_many([rows.layout.definition, key])  # Both in one round trip.
    rows.check_definition(stored := (yield from rows.stored(tx)))
    if (progress := (yield from tx.get(key, type=_Progress))) is None:
        return False
    if stored.incomplete:
        tx.put(key, replace(progress, after=(yield from _index(rows, tx, stored, progress.after))))
    elif not progress.dropped:
        tx.delete(key)
    elif not (yield from _delete_some(tx, progress.dropped[0])):
        tx.put(key, replace(progress, dropped=progress.dropped[1:]))
    return True


def _index(rows: Rows, tx: Attempt, stored: Stored, after: str | None) -> Plan[str | None]:
    """Index the next rows, and return the last one's key. With none left, the indexes are done."""
    keys = encoding.range_of(rows.layout.rows, None, None)
    keys = keys if after is None else keys.beyond(after.encode(), reverse=False)
    found = yield from tx.list(
        start=keys.start, end=keys.end, limit=_STEP_ROWS, type=rows.type
    ).next()
    yield from rows.update_indexes(tx, stored, {entry.key: entry.value for entry in found})
    if found:
        return found[-1].key
    tx.put(rows.layout.definition, replace(stored, incomplete=[]))
    return None


def _delete_some(tx: Attempt, prefix: str) -> Plan[bool]:
    """Returns whether the prefix had any keys."""
    if found := (yield from tx.list(prefix, limit=_STEP_DELETES, keys_only=True).next()):
        tx.delete(start=prefix, end=f"{found[-1].key}\0")
    return bool(found)
