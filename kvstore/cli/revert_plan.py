"""Work out how to put a prefix back as it was, and do it in one transaction.

Keys that expire belong to whoever keeps them alive. Bringing one back would show a dead owner as
live, and deleting one would hide a live owner, so both are skipped.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Raw

from kvstore import Client, Condition, Entry, Operation
from kvstore.api.errors import ConditionFailed, TooLarge
from kvstore.api.limits import OPERATIONS_MAX
from kvstore.client.core.encoding import Key, to_bytes


class KeyChange(NamedTuple):
    action: Literal["restore", "delete", "skip"]
    key: Key
    now: Entry | None
    then: Entry | None


class RevertPlan:
    def __init__(self, db: Client, prefix: bytes, past: list[Entry]) -> None:
        self._db = db
        self._prefix = prefix
        self._compared_at = db.txn().revision
        self.changes = sorted(self._compare(past), key=lambda change: to_bytes(change.key))
        self.operations = [_operation(change) for change in self.changes if change.action != "skip"]
        if len(self.operations) > OPERATIONS_MAX:
            raise TooLarge(
                f"{len(self.operations):,} keys differ, and one transaction takes "
                f"{OPERATIONS_MAX:,}; revert longer prefixes in turn"
            )

    def commit(self) -> int:
        unchanged: Condition = {"prefix": self._prefix, "unchanged_since": self._compared_at}
        try:
            return self._db.txn(if_=[unchanged], then=self.operations).revision
        except ConditionFailed:
            raise ConditionFailed("the prefix changed meanwhile, so nothing was reverted") from None

    def _compare(self, entries: list[Entry]) -> Iterator[KeyChange]:
        past = {entry.key: entry for entry in entries}
        for now in self._db.list(self._prefix, revision=self._compared_at):
            if (then := past.pop(now.key, None)) is None:
                yield KeyChange("skip" if _expires(now) else "delete", now.key, now, None)
            elif _content(now) != _content(then):
                yield KeyChange("skip" if _expires(then) else "restore", now.key, now, then)
        for key, then in past.items():
            yield KeyChange("skip" if _expires(then) else "restore", key, None, then)


def _expires(entry: Entry) -> bool:
    return bool(entry.lease or entry.expires)


def _content(entry: Entry) -> tuple[object, ...]:
    return entry.raw, entry.type, _expires(entry)


def _operation(change: KeyChange) -> Operation:
    if (then := change.then) is None:
        return {"op": "delete", "key": change.key}
    value = Raw(then.raw) if then.type == "json" else then.value
    return {"op": "put", "key": change.key, "value": value}
