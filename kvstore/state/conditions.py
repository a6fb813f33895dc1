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
from kvstore.state.one_key import has_revision, is_in_bounds
from kvstore.state.reader import Reader, Version
from kvstore.state.spans import first_key
from kvstore.state.steps import Steps

_JSON_BYTES_PER_ROW = 16  # Parsing this much JSON takes about as long as reading a row.
_JSON = ValueType.JSON  # Looking up a member of an enum is slow.


def is_quick(condition: Condition) -> bool:
    """Whether `holds` is sure to answer at once."""
    if type(condition) is KeyCondition:
        return condition.equals is None
    return type(condition) is FenceCondition


def holds(view: Reader, condition: Condition) -> bool | Steps[bool]:
    """A test of one key is a few plain calls, unless it has to parse the value."""
    if type(condition) is not KeyCondition:
        if type(condition) is FenceCondition:
            return view.holds(condition)
        return _holds_with_pauses(view, condition)
    found = view.find(condition.key)
    if not has_revision(condition, found):
        return False
    if condition.equals is not None:
        if found is None:
            return False
        if (record := view.read(found)).value != condition.equals[0]:
            return record.type is _JSON and _holds_as_json(view, condition, found, record.value)
    return is_in_bounds(view, condition, found)


def false_among(view: Reader, conditions: Sequence[Condition]) -> Steps[list[int]]:
    failed = []
    for index, condition in enumerate(conditions):
        if type(condition) is KeyCondition and view.is_behind():
            yield from view.seek(condition.key)
        started = holds(view, condition)
        if not (started if isinstance(started, bool) else (yield from started)):
            failed.append(index)
        if index % 64 == 63 or view.budget.is_pause_due():
            yield 64 + view.budget.work()
    return failed


def failure(conditions: Sequence[Condition], failed: list[int]) -> ConditionFailed:
    why = _why_false(conditions[failed[0]], failed[0])
    return ConditionFailed(f"{why}; nothing was changed", failed=failed)


def _holds_with_pauses(view: Reader, condition: Condition) -> Steps[bool]:
    if isinstance(condition, RangeCondition):
        return (yield from _range_holds(view, condition))
    if isinstance(condition, Compare):
        return (yield from scans.holds(view.without_own_writes(), condition))
    assert isinstance(condition, RevisionIn)
    if view.is_behind():
        yield from view.seek(condition.key)
    found = view.find(condition.key)
    return ((found.revision if found else 0) in condition.revisions) != condition.negated


def _holds_as_json(
    view: Reader, condition: KeyCondition, found: Version, stored: bytes
) -> Steps[bool]:
    """For a JSON value whose bytes are not those of `equals`, so that both have to be parsed."""
    assert condition.equals
    value, kind = condition.equals
    view.budget.charge((len(stored) + len(value)) // _JSON_BYTES_PER_ROW)
    yield view.budget.work()
    return (yield from equal(stored, _JSON, value, kind)) and is_in_bounds(view, condition, found)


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
