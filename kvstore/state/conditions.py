"""Test the conditions of a request."""

from collections.abc import Sequence

from kvstore.api.equality import equal
from kvstore.api.errors import ConditionFailed, quoted
from kvstore.api.operations import (
    Compare,
    Condition,
    FenceCondition,
    KeyCondition,
    RangeCondition,
    RevisionIn,
    ValueType,
)
from kvstore.state import scans
from kvstore.state.one_key import has_revision, is_in_bounds, load
from kvstore.state.reader import Reader, Version
from kvstore.state.spans import first_key
from kvstore.state.steps import Steps

_JSON_BYTES_PER_ROW = 16  # Parsing this much JSON takes about as long as reading a row.


def is_quick(condition: Condition) -> bool:
    """Whether it takes so little time that `holds_at_once` can test it."""
    if type(condition) is KeyCondition:
        return condition.equals is None
    return type(condition) is FenceCondition


def holds_at_once(view: Reader, condition: Condition) -> bool:
    if type(condition) is FenceCondition:
        return view.holds(condition)
    assert type(condition) is KeyCondition
    found = view.find(condition.key)
    return has_revision(condition, found) and is_in_bounds(view, condition, found)


def false_among(view: Reader, conditions: Sequence[Condition]) -> Steps[list[int]]:
    failed = []
    for index, condition in enumerate(conditions):
        if type(condition) is KeyCondition and view.is_behind():
            yield from view.seek(condition.key)
        quick = is_quick(condition)
        if not (holds_at_once(view, condition) if quick else (yield from _holds(view, condition))):
            failed.append(index)
        if index % 64 == 63 or view.budget.is_pause_due():
            yield 64 + view.budget.work()
    return failed


def failure(conditions: Sequence[Condition], failed: list[int]) -> ConditionFailed:
    why = _why_false(conditions[failed[0]], failed[0])
    return ConditionFailed(f"{why}; nothing was changed", failed=failed)


def _holds(view: Reader, condition: Condition) -> Steps[bool]:
    if isinstance(condition, RangeCondition):
        return (yield from _range_holds(view, condition))
    if isinstance(condition, Compare):
        return (yield from scans.holds(view.without_own_writes(), condition))
    if isinstance(condition, RevisionIn):
        if view.is_behind():
            yield from view.seek(condition.key)
        found = view.find(condition.key)
        return ((found.revision if found else 0) in condition.revisions) != condition.negated
    assert isinstance(condition, KeyCondition) and condition.equals
    found = view.find(condition.key)
    return (
        has_revision(condition, found)
        and found is not None
        and (yield from _equals(view, found, *condition.equals))
        and is_in_bounds(view, condition, found)
    )


def _equals(view: Reader, found: Version, value: bytes, kind: ValueType) -> Steps[bool]:
    record = load(view, found)
    if record.type is ValueType.JSON and record.value != value:  # Both have to be parsed.
        view.budget.charge((len(record.value) + len(value)) // _JSON_BYTES_PER_ROW)
    yield view.budget.work()
    return (yield from equal(record.value, record.type, value, kind))


def _range_holds(view: Reader, condition: RangeCondition) -> Steps[bool]:
    if condition.unchanged_since is not None:
        view.budget.start_scan()
        changed, examined = yield from view.changed(condition.range, condition.unchanged_since)
        view.budget.examined += examined
        if changed:
            return False
    if (most := condition.count_at_most) is None:
        return True
    return (yield from scans.count(view, condition.range, most + 1)) <= most


def _why_false(condition: Condition, index: int) -> str:
    if isinstance(condition, FenceCondition):
        return f"fence {condition.fence} no longer holds the lock {quoted(condition.lock)}"
    if isinstance(condition, Compare):
        about = first_key(condition.span)
    else:
        about = condition.range.start if isinstance(condition, RangeCondition) else condition.key
    return f"condition {index}, on {quoted(about)}, is false"
