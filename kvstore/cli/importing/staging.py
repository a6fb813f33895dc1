"""Hold the rows of an import on disk, to find repeated keys and hand the rest back in key order.

So memory does not grow with the file, a pipe can be read, and what is written is what was checked.
Rows are kept in whole batches. Every export is in key order already, and other files are sorted.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from kvstore.api.errors import InvalidRequest, quoted
from kvstore.api.limits import MIB, OPERATIONS_MAX
from kvstore.cli.importing.dumps import Row

BATCH_BYTES_MAX = MIB  # Still fits in a request when every byte needs a six-byte escape.

_decode = msgspec.msgpack.Decoder(list[Row]).decode


class Staging:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file, which never has a name.
        self._db.execute("PRAGMA cache_size = -32768")  # In KiB.
        self._db.execute("CREATE TABLE batches (rows)")
        self.count = 0

    def close(self) -> None:
        self._db.close()

    def fill(self, rows: Iterator[Row], unit: str) -> None:
        if rest := self._add_while_in_order(rows):
            self._add_while_in_order(self._sort_with(chain(rest, rows), unit))

    def batches(self) -> Iterator[list[Row]]:
        """The same ones each time. A row over `BATCH_BYTES_MAX` is a batch by itself."""
        for (packed,) in self._db.execute("SELECT rows FROM batches ORDER BY rowid"):
            yield _decode(packed)

    def _add_while_in_order(self, rows: Iterable[Row]) -> list[Row]:
        """If a row is out of order, this stops and returns those that it took and did not add."""
        batch: list[Row] = []
        batch_bytes, last_key = 0, b""
        for row in rows:
            if (key := row[1]) <= last_key:
                return [*batch, row]
            size = len(key) + len(row[2])
            if batch and (batch_bytes + size > BATCH_BYTES_MAX or len(batch) == OPERATIONS_MAX):
                self._add(batch)
                batch, batch_bytes = [], 0
            batch.append(row)
            batch_bytes += size
            last_key = key
        if batch:
            self._add(batch)
        return []

    def _add(self, batch: list[Row]) -> None:
        self._db.execute("INSERT INTO batches VALUES (?)", [msgspec.msgpack.encode(batch)])
        self.count += len(batch)

    def _sort_with(self, rest: Iterable[Row], unit: str) -> Iterable[Row]:
        """Take back the rows that were added, and return them and the rest in key order."""
        db, insert = self._db, "INSERT INTO rows VALUES (?, ?, ?, ?, ?)"
        db.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, key, value, type, expires)")
        db.executemany(insert, chain.from_iterable(self.batches()))
        db.execute("DELETE FROM batches")
        self.count = 0
        db.executemany(insert, rest)
        try:
            db.execute("CREATE UNIQUE INDEX by_key ON rows (key)")
        except sqlite3.IntegrityError:
            key, first, last = db.execute(
                "SELECT key, min(number), max(number) FROM rows "
                "GROUP BY key HAVING count(*) > 1 ORDER BY 3 LIMIT 1"
            ).fetchone()
            message = f"{unit} {last}: {quoted(key)} is repeated from {unit} {first}"
            raise InvalidRequest(message) from None
        return db.execute("SELECT * FROM rows ORDER BY key")
