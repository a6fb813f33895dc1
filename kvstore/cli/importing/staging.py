"""Hold the rows of an import on disk, to find repeated keys and hand the rest back in key order.

So memory does not grow with the file, a pipe can be read, and what is written is what was checked.
"""

import sqlite3
from collections.abc import Iterable, Iterator

from kvstore.api.errors import InvalidRequest, quoted
from kvstore.api.limits import MIB, OPERATIONS_MAX
from kvstore.cli.importing.dumps import Row

BATCH_BYTES_MAX = MIB  # Still fits in a request when every byte needs a six-byte escape.


class Staging:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file, which never has a name.
        self._db.execute("PRAGMA cache_size = -32768")  # In KiB.
        self._db.execute(
            "CREATE TABLE rows (number INTEGER PRIMARY KEY, key, value, type, expires)"
        )
        self.count = 0

    def close(self) -> None:
        self._db.close()

    def fill(self, rows: Iterable[Row], unit: str) -> None:
        self.count = self._db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", rows).rowcount
        try:
            self._db.execute("CREATE UNIQUE INDEX by_key ON rows (key)")
        except sqlite3.IntegrityError:
            key, first, last = self._db.execute(
                "SELECT key, min(number), max(number) FROM rows "
                "GROUP BY key HAVING count(*) > 1 ORDER BY 3 LIMIT 1"
            ).fetchone()
            message = f"{unit} {last}: {quoted(key)} is repeated from {unit} {first}"
            raise InvalidRequest(message) from None

    def batches(self) -> Iterator[list[Row]]:
        """The same ones each time. A row over `BATCH_BYTES_MAX` is a batch by itself."""
        batch: list[Row] = []
        batch_bytes = 0
        for row in self._db.execute("SELECT * FROM rows ORDER BY key"):
            size = len(row[1]) + len(row[2])
            if batch and (batch_bytes + size > BATCH_BYTES_MAX or len(batch) == OPERATIONS_MAX):
                yield batch
                batch, batch_bytes = [], 0
            batch.append(row)
            batch_bytes += size
        if batch:
            yield batch
