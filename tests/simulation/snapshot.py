"""What stands in for LMDB."""


class MemorySnapshot:
    """Never changes: a flush makes a new one. So it is atomic, and nodes can share it."""

    def __init__(self, tables=None):
        self._tables = tables or {}

    def getter(self, table):
        return self._tables.get(table, {}).get

    def scan(self, table, keys, reverse, limit):
        rows = self._tables.get(table, {})
        found = sorted((key for key in rows if keys.start <= key < keys.end), reverse=reverse)
        return {key: rows[key] for key in found[:limit]}

    def with_changes(self, changes):
        tables = dict(self._tables)
        for name, rows in changes.items():
            merged = tables.get(name, {}) | dict(rows.items())
            tables[name] = {key: row for key, row in merged.items() if row}
        return MemorySnapshot(tables)
