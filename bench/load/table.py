"""The YCSB records: which to pick, and operations that check them against all seen before.

A process's users share one table. Reads are linearizable, so what any of them had read or written
before an operation began is a floor for it. Nothing is known of what other processes saw.
"""

import random
from itertools import pairwise
from typing import NamedTuple
from uuid import uuid4

from bench.load.checks import expect, sealed, unsealed
from kvstore import Client, Entry

ZIPFIAN_EXPONENT = 0.99
_SCATTER = 2_654_435_761  # A prime above any count of records, so multiplying by it permutes them.


def zipfian(count: int) -> int:
    """A rank below `count`, with a chance in proportion to `(rank + 1) ** -ZIPFIAN_EXPONENT`.

    It samples by rejection under the curve `min(1, x ** -exponent)`, which needs no table.
    """
    rise = 1 - ZIPFIAN_EXPONENT
    while True:
        area = random.random() * (1 + (count**rise - 1) / rise)
        x = area if area < 1 else (1 + (area - 1) * rise) ** (1 / rise)
        rank = min(int(x), count - 1)
        if random.random() < (max(x, 1) / (rank + 1)) ** ZIPFIAN_EXPONENT:
            return rank


class _Seen(NamedTuple):
    revision: int = 0
    value_hash: int = 0


class Table:
    def __init__(self, db: Client, prefix: str, records: int, value_bytes: int, keys: str) -> None:
        self._db = db
        self._prefix = prefix
        self._records = records
        self._value_bytes = value_bytes
        self._rank = zipfian if keys == "zipfian" else random.randrange
        self._inserted: list[str] = []
        self._seen: dict[str, _Seen] = {}

    def key(self, number: int) -> str:
        return f"{self._prefix}{number:010d}"

    def pick(self) -> int:
        """The number of a loaded record. The popular ones are not neighbours."""
        return self._rank(self._records) * _SCATTER % self._records

    def pick_latest(self) -> str:
        """The key of a record, loaded or inserted by this process. The newest are popular."""
        count = self._records + len(self._inserted)
        number = count - 1 - self._rank(count)
        return (
            self.key(number) if number < self._records else self._inserted[number - self._records]
        )

    def read(self, key: str) -> None:
        floor = self._floor(key)
        entry = self._db.entry(key)
        expect(entry is not None, "a record is missing", key=key)
        assert entry
        self._check(key, entry, floor)

    def write(self, key: str) -> None:
        floor, value = self._floor(key).revision, sealed(key, self._value_bytes)
        revision = self._db.put(key, value)
        expect(revision > floor, "a write got an old revision", key=key, got=revision, seen=floor)
        self._note(key, _Seen(revision, hash(value)))

    def insert(self) -> None:
        """The new key falls anywhere among the loaded ones, so scans meet it."""
        key = f"{self.key(random.randrange(self._records))}+{uuid4().hex}"
        self.write(key)
        self._inserted.append(key)

    def scan(self, first: int, limit: int) -> None:
        loaded = map(self.key, range(first, min(first + limit, self._records)))
        floors = {key: self._floor(key) for key in loaded}
        start, end = self.key(first), self.key(self._records)
        entries = list(self._db.list(start=start, end=end, limit=limit))
        keys = [str(entry.key) for entry in entries]
        bounded = len(keys) <= limit and all(start <= key < end for key in keys)
        expect(bounded, "a scan passed its bounds", start=start, limit=limit, keys=keys)
        expect(all(a < b for a, b in pairwise(keys)), "a scan is out of order", keys=keys)
        reach = keys[-1] if len(keys) == limit else end
        skipped = {key for key in floors if key <= reach}.difference(keys)
        expect(not skipped, "a scan skipped a record", keys=skipped)
        for key, entry in zip(keys, entries, strict=True):
            self._check(key, entry, floors.get(key, _Seen()))

    def _check(self, key: str, entry: Entry, floor: _Seen) -> None:
        unsealed(key, entry.value)
        got, seen = entry.revision, floor.revision
        expect(got >= seen, "a revision went back", key=key, got=got, seen=seen)
        self._note(key, _Seen(got, hash(entry.value)))

    def _floor(self, key: str) -> _Seen:
        return self._seen.get(key, _Seen())

    def _note(self, key: str, found: _Seen) -> None:
        known = self._floor(key)
        if found.revision > known.revision:
            self._seen[key] = found
        elif found.revision == known.revision:
            expect(found == known, "a revision has two values", key=key, revision=found.revision)
