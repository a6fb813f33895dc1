"""Copy a state into a new LMDB file with full pages, a slice at a time, while it goes on changing.

Invariant: the copy equals the source's newest commit for every row before its position. Each slice
moves the position on. Each commit to the source is also sent to the copy, which keeps the rows that
are before the position. So no snapshot is held between slices, and none keeps pages from reuse.

Assumes: slices and commits take turns. It runs in the copy's writer process.
"""

from contextlib import closing
from pathlib import Path

from kvstore.storage.database import TABLES, Database, LmdbSnapshot, Update
from kvstore.storage.errors import StorageError
from kvstore.storage.tables import Rows

_SLICE_BYTES, _CHUNK_BYTES = 8 << 20, 1 << 20
_EXTRA_BYTES_MAX = 64 << 20  # More than a full overlay.
_ROW_BYTES = 256  # Added for each row, so that a slice of small rows takes no longer.


class Packer:
    def __init__(self, source: Path) -> None:
        self._source = source
        self._tables_left = list(TABLES)
        self._next_key = b""  # In the first of those tables.
        self._skipped_bytes = 0

    def already_copied(self, table: str, rows: Rows) -> Rows:
        """Those of a commit's rows that no later slice will read."""
        if table not in self._tables_left:
            return rows
        if table != self._tables_left[0]:
            return {}
        ahead = (_cost(key, row) for key, row in rows.items() if row and key >= self._next_key)
        self._skipped_bytes += sum(ahead)
        return {key: row for key, row in rows.items() if key < self._next_key}

    def copy_slice(self, update: Update) -> bool:
        """Commit one more slice. Returns whether the copy is complete, and equals the source."""
        # The slice grows by what was written ahead of it, so that the copy always gains ground.
        extra_bytes = min(self._skipped_bytes, _EXTRA_BYTES_MAX)
        self._skipped_bytes -= extra_bytes
        budget = _SLICE_BYTES + extra_bytes
        with closing(Database(self._source)) as source, closing(source.snapshot()) as snapshot:
            while self._tables_left and budget > 0:
                budget -= self._copy_chunk(snapshot, update)
            totals = update.commit()
            if not self._tables_left and totals != snapshot.totals():
                raise StorageError("the copy's rows do not add up to the state's totals")
        return not self._tables_left

    def _copy_chunk(self, snapshot: LmdbSnapshot, update: Update) -> int:
        table, cost = self._tables_left[0], 0
        rows: Rows = {}
        for key, row in snapshot.rows_from(table, self._next_key):
            if cost >= _CHUNK_BYTES:
                self._next_key = key
                break
            rows[key] = row
            cost += _cost(key, row)
        else:
            self._tables_left, self._next_key = self._tables_left[1:], b""
        update.write(table, rows)
        return cost


def _cost(key: bytes, row: bytes) -> int:
    return len(key) + len(row) + _ROW_BYTES
