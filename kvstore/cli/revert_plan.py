"""Work out how to put keys back as they were, and do it in one transaction.

Keys that expire belong to whoever keeps them alive. Bringing one back would show a dead owner as
live, and deleting one would hide a live owner, so both are skipped.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, cast

from msgspec import Raw

from kvstore import Client, Condition, Entry, Operation
from kvstore.api.errors import ConditionFailed, HistoryTrimmed, InvalidRequest, TooLarge, quoted
from kvstore.api.limits import OPERATIONS_MAX
from kvstore.cli.admin import Admin
from kvstore.cli.change_pages import ChangePages
from kvstore.client.core.encoding import Json, Key, to_bytes

_KEYS_NAMED_MAX = 10


class KeyChange(NamedTuple):
    action: Literal["restore", "delete", "skip"]
    key: Key
    now: Entry | None
    then: Entry | None


class RevertPlan:
    """It takes effect only if its `guards`, which are conditions, still hold."""

    def __init__(self, changes: Iterable[KeyChange], guards: list[Condition]) -> None:
        self.changes = sorted(changes, key=lambda change: to_bytes(change.key))
        self.operations = [_operation(change) for change in self.changes if change.action != "skip"]
        self._guards = guards
        if len(self.operations) > OPERATIONS_MAX:
            raise TooLarge(
                f"{len(self.operations):,} keys differ, and one transaction takes "
                f"{OPERATIONS_MAX:,}; revert longer prefixes in turn"
            )

    def commit(self, db: Client) -> int:
        try:
            return db.txn(if_=self._guards, then=self.operations).revision
        except ConditionFailed:
            raise ConditionFailed("the keys changed meanwhile, so nothing was reverted") from None


def only_key(key: Key) -> Json:
    """The range that holds nothing else."""
    return {"start": to_bytes(key), "end": to_bytes(key) + b"\0"}


def back_to(db: Client, keys: Json, past: list[Entry]) -> RevertPlan:
    """`keys` names a prefix or a range, and `past` has the entries that it should have again."""
    revision = db.txn().revision
    differences = _compare(db.list(revision=revision, **keys), past)
    return RevertPlan(differences, [_unchanged(keys, revision)])


def undoing(db: Admin, keys: Json, revision: int) -> RevertPlan:
    """Take back what one revision did to these keys, unless any has changed again."""
    if revision > (newest := db.txn().revision):
        raise InvalidRequest(f"revision {revision} is ahead of the store's, {newest}")
    query = keys | {"after": revision - 1, "revision": revision, "previous": True}
    made = list(pages := ChangePages(db, "/v1/changes", OPERATIONS_MAX, **query))
    if pages.is_trimmed:
        raise HistoryTrimmed(f"revision {revision} has been trimmed from the history")
    if pages.is_cut_short:
        raise TooLarge(
            f"revision {revision} changed over {OPERATIONS_MAX:,} keys, which is all that one "
            "transaction takes; undo it for one --prefix at a time"
        )
    guards = [_unchanged(only_key(change.key), revision) for change in made]
    if changed := db.txn(if_=guards, else_=[]).failed:
        names = ", ".join(quoted(made[at].key) for at in changed[:_KEYS_NAMED_MAX])
        more = f" and {len(changed) - _KEYS_NAMED_MAX:,} more" * (len(changed) > _KEYS_NAMED_MAX)
        raise ConditionFailed(
            f"{names}{more} changed again after revision {revision}, so nothing was reverted"
        )
    written = [change.entry for change in made if change.entry]
    replaced = [change.previous for change in made if change.previous]
    return RevertPlan(_compare(written, replaced), guards)


def _unchanged(keys: Json, revision: int) -> Condition:
    return cast(Condition, keys | {"unchanged_since": revision})


def _compare(present: Iterable[Entry], entries: list[Entry]) -> Iterator[KeyChange]:
    past = {entry.key: entry for entry in entries}
    for now in present:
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
