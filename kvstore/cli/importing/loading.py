"""Compare the sorted batches of an import with the store, and then write what it lacks.

Invariants: a key that the store already has as the file does is not written. Without `overwrite`,
every write is on condition that its key is absent, so no other client's value is ever replaced.
Not provided: atomicity. Each batch is one transaction, and a second run finishes a broken one.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from enum import IntEnum
from typing import cast

from msgspec import Raw

from kvstore import Client, Condition, Entry, Operation
from kvstore.api import errors
from kvstore.api.errors import ConditionFailed, KVError, TooLarge, quoted
from kvstore.api.operations import ValueType
from kvstore.api.values import TYPE_NAMES
from kvstore.cli.importing.dumps import Row
from kvstore.cli.importing.staging import BATCH_BYTES_MAX
from kvstore.client.core.encoding import Json, encode

_BATCHES_IN_FLIGHT = 3  # Keeps the nodes at work while a batch is synced and the next is encoded.
_ATTEMPTS_MAX = 5


class RowOutcome(IntEnum):
    CREATED = 0
    REPLACED = 1
    UNCHANGED = 2
    EXPIRED = 3


_WRITTEN = (RowOutcome.CREATED, RowOutcome.REPLACED)


class Loader:
    def __init__(self, db: Client, overwrite: bool, unit: str) -> None:
        self._db = db
        self._overwrite = overwrite
        self._unit = unit
        # For each batch: each row's outcome, and whether the store had no key in its range.
        self._plans: list[tuple[bytes, bool]] = []
        self._done: Counter[int] = Counter()

    def compare(self, batches: Iterable[list[Row]], advance: Callable[[int], None]) -> Counter[int]:
        """What `write` would do. Raises `ConditionFailed` if that needs `overwrite`."""
        expected: Counter[int] = Counter()
        first = None
        for rows in batches:
            is_empty = not any(self._db.list(**_span(rows), limit=1, keys_only=True))
            outcomes = _outcomes_of(rows, [None] * len(rows) if is_empty else self._fetch(rows))
            self._plans.append((outcomes, is_empty))
            expected += _count(outcomes)
            if not first and RowOutcome.REPLACED in outcomes:
                first = rows[outcomes.index(RowOutcome.REPLACED)]
            advance(len(rows))
        if first and not self._overwrite:
            raise self._differs_error(first, others=expected[RowOutcome.REPLACED] - 1)
        return expected

    def write(self, batches: Iterable[list[Row]], advance: Callable[[int], None]) -> Counter[int]:
        """Takes the batches that `compare` was given, and returns what became of their rows."""
        in_flight: set[Future[bytes]] = set()
        failures: list[KVError] = []

        def collect_finished() -> None:
            for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                in_flight.remove(future)
                try:
                    self._done += _count(outcomes := future.result())
                    advance(len(outcomes))
                except KVError as error:
                    failures.append(error)

        with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
            for rows, plan in zip(batches, self._plans, strict=True):
                if len(in_flight) == _BATCHES_IN_FLIGHT:
                    collect_finished()
                if failures:
                    break
                in_flight.add(pool.submit(self._write_batch, rows, *plan))
            while in_flight:
                collect_finished()
        if failures:
            raise self._final_error(failures)
        return self._done

    def _write_batch(self, rows: list[Row], outcomes: bytes, is_empty: bool) -> bytes:
        """If another client has created one of the keys since `compare`, compare again."""
        for _ in range(_ATTEMPTS_MAX):
            wanted = [row for row, it in zip(rows, outcomes, strict=True) if it in _WRITTEN]
            try:
                if wanted:
                    self._put(wanted, is_empty)
                return outcomes
            except ConditionFailed:
                outcomes, is_empty = _outcomes_of(rows, self._fetch(rows)), False
            if RowOutcome.REPLACED in outcomes:
                raise self._differs_error(rows[outcomes.index(RowOutcome.REPLACED)])
        raise ConditionFailed(f"another client keeps changing keys from {quoted(rows[0][1])} on")

    def _put(self, rows: list[Row], is_empty: bool) -> None:
        _, key, value, kind, expires = rows[0]
        if kind == ValueType.TEXT and len(value) > BATCH_BYTES_MAX:  # Escaped, it might not fit.
            absent = None if self._overwrite else 0
            self._db.put(key, value.decode(), if_revision=absent, ttl=expires and _ttl(expires))
            return
        conditions: list[Condition | Raw] = []
        if not self._overwrite and is_empty:
            conditions = [cast(Condition, {**_span(rows), "count_at_most": 0})]
        elif not self._overwrite:
            conditions = [_spliced([{"key_base64": row[1], "exists": False} for row in rows])]
        self._db.txn(if_=conditions, then=[_spliced([_operation(row) for row in rows])])

    def _fetch(self, rows: list[Row]) -> list[Entry | None]:
        try:
            gets: list[Operation] = [{"op": "get", "key": row[1]} for row in rows]
            return [result["entry"] for result in self._db.txn(then=gets).results]
        except TooLarge:  # The store's values are much longer than the file's.
            if not (half := len(rows) // 2):
                raise
            return self._fetch(rows[:half]) + self._fetch(rows[half:])

    def _differs_error(self, row: Row, others: int = 0) -> ConditionFailed:
        more = f" (and {others:,} more)" if others else ""
        return ConditionFailed(
            f"{self._unit} {row[0]}: {quoted(row[1])} is different in the store{more}; "
            "replace what differs with --overwrite"
        )

    def _final_error(self, failures: list[KVError]) -> KVError:
        error = next((it for it in failures if isinstance(it, errors.OutcomeUnknown)), failures[0])
        if not (written := sum(self._done[outcome] for outcome in _WRITTEN)):
            return error
        # `Unavailable` would promise that nothing was changed.
        kind = errors.OutcomeUnknown if isinstance(error, errors.Unavailable) else type(error)
        return kind(f"{error.message}; keys written so far: {written:,}; it is safe to run again")


def _span(rows: list[Row]) -> Json:
    return {"start": rows[0][1], "end": rows[-1][1] + b"\0"}


def _outcomes_of(rows: list[Row], entries: Iterable[Entry | None]) -> bytes:
    now = time.time()
    outcomes = bytearray(len(rows))  # All `CREATED`.
    for index, ((_, _, value, kind, expires), entry) in enumerate(zip(rows, entries, strict=True)):
        if expires and expires <= now:
            outcomes[index] = RowOutcome.EXPIRED
        elif entry:
            stored = entry.raw, entry.type, bool(entry.lease or entry.expires)
            same = stored == (value, TYPE_NAMES[kind], bool(expires))
            outcomes[index] = RowOutcome.UNCHANGED if same else RowOutcome.REPLACED
    return bytes(outcomes)


def _count(outcomes: bytes) -> Counter[int]:
    return Counter({outcome: outcomes.count(outcome) for outcome in RowOutcome})


def _operation(row: Row) -> Json:
    _, key, value, kind, expires = row
    operation: Json = {"op": "put", "key_base64": key}
    if (name := TYPE_NAMES[kind]) == "text":
        operation["value"] = value.decode()
    elif name == "json":
        operation["value"], operation["type"] = Raw(value), name
    else:
        operation["value_base64"] = value
    if expires:
        operation["ttl"] = _ttl(expires)
    return operation


def _ttl(expires: float) -> float:
    return max(expires - time.time(), 0.001)  # Its time may have come since the comparison.


def _spliced(forms: list[Json]) -> Raw:
    """The items of a JSON array as one `Raw`, so that the client does not convert each again."""
    return Raw(encode(forms)[1:-1])
