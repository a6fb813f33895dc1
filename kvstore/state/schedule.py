"""A table of things that fall due, in order of time."""

from kvstore.api.operations import Range
from kvstore.state.steps import Steps
from kvstore.storage.tables import Rows, Table

_CHUNK = 512
_LOOK_ROWS = 64


def row_key(due_ms: int, number: int) -> bytes:
    return due_ms.to_bytes(8) + number.to_bytes(8)


class Schedule:
    def __init__(self, table: Table, starts: dict[str, int]) -> None:
        self._table = table
        # By table: nothing is due before this. Scans begin there, past the rows just removed.
        self._starts = starts
        starts.setdefault(table.name, 0)

    def add(self, due_ms: int, number: int, row: bytes) -> None:
        self._table.rows[row_key(due_ms, number)] = row
        if due_ms < self._starts[self._table.name]:
            self._starts[self._table.name] = due_ms

    def remove(self, due_ms: int, number: int) -> None:
        self._table.delete(row_key(due_ms, number))

    def any_due(self, now_ms: int) -> bool:
        """May say yes wrongly, when there are many removed rows to look past."""
        rows, rest = self._table.scan(self._until(now_ms), False, _LOOK_ROWS)
        return bool(rows or rest)

    def due(self, now_ms: int, limit: int) -> Steps[list[tuple[int, int, bytes]]]:
        """The first `limit` rows due, each with its time and number. The caller removes them."""
        found: Rows = {}
        rest: Range | None = self._until(now_ms)
        while rest and len(found) < limit:
            rows, rest = self._table.scan(rest, False, _CHUNK)
            found |= rows
            yield _CHUNK // 4 if rest else 1
        due = [
            (int.from_bytes(key[:8]), int.from_bytes(key[8:]), row) for key, row in found.items()
        ]
        del due[limit:]
        starts, name = self._starts, self._table.name
        starts[name] = due[-1][0] if len(due) == limit else max(starts[name], now_ms + 1)
        return due

    def may_be_due(self, now_ms: int) -> bool:
        """Needs no scan. After `look_ahead`, it says no until something may have fallen due."""
        return self._starts[self._table.name] <= now_ms

    def look_ahead(self, until_ms: int) -> Steps[None]:
        rest: Range | None = self._until(until_ms)
        first_ms = until_ms + 1
        while rest:
            rows, rest = self._table.scan(rest, False, _LOOK_ROWS)
            if rows:
                first_ms, rest = int.from_bytes(next(iter(rows))[:8]), None
            yield _LOOK_ROWS // 4
        self._starts[self._table.name] = first_ms

    def _until(self, now_ms: int) -> Range:
        return Range(self._starts[self._table.name].to_bytes(8), (now_ms + 1).to_bytes(8))
