"""A table of things that fall due, in order of time."""

from kvstore.api.operations import Range
from kvstore.state.steps import Steps
from kvstore.storage.tables import Rows, Table

_CHUNK = 512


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
        rows, rest = self._table.scan(self._until(now_ms), False, 64)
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

    def _until(self, now_ms: int) -> Range:
        return Range(self._starts[self._table.name].to_bytes(8), (now_ms + 1).to_bytes(8))
