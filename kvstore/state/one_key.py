"""The operations and conditions on one key or job. They are plain calls, and never pause."""

from collections.abc import Callable
from typing import Any, get_args

from kvstore.api import limits, values
from kvstore.api.errors import KeyNotFound, NotANumber, error_class, quoted
from kvstore.api.operations import (
    Add,
    Delete,
    Expiry,
    Get,
    JobOperation,
    KeyCondition,
    Put,
    Refused,
    Touch,
    ValueType,
)
from kvstore.state.reader import Reader, Version
from kvstore.state.results import DONE, Added, Deleted, Got, Result
from kvstore.state.view import View

_JSON, _BYTES = ValueType.JSON, ValueType.BYTES  # Looking up a member of an enum is slow.


def get(view: Reader, operation: Get) -> Result:
    found = view.find(operation.key)
    return Got(None if found is None else view.read(found))


def put(view: View, operation: Put) -> Result:
    view.put(operation)
    return DONE


def add(view: View, operation: Add, write: Callable[[Put], object] | None = None) -> Result:
    """`write` takes the place of the view's `put`."""
    key = operation.key
    total = _number(view, key, view.find(key)) + operation.by
    if not limits.INTEGER_MIN <= total <= limits.INTEGER_MAX:
        raise NotANumber(f"adding {operation.by} to {quoted(key)} would overflow 64 bits")
    (write or view.put)(Put(key, b"%d" % total, _JSON, Expiry(operation.ttl_ms, 0, True)))
    return Added(total)


def delete(view: View, operation: Delete) -> Result:
    if (found := view.find(operation.key)) is None:
        return Deleted(0)
    view.delete(operation.key, found)
    return Deleted(1)


def touch(view: View, operation: Touch) -> Result:
    if (found := view.find(operation.key)) is None:
        raise KeyNotFound(f"there is no key {quoted(operation.key)}")
    record = view.read(found)
    view.put(Put(operation.key, record.value, record.type, operation.expiry))
    return DONE


def change_job(view: View, operation: JobOperation) -> Result:
    view.stage_job(operation)
    return DONE


def refuse(view: View, operation: Refused) -> Result:
    raise error_class(operation.code)(operation.message)


OPERATIONS: dict[type, Callable[[View, Any], Result]] = {
    Get: get,
    Put: put,
    Add: add,
    Delete: delete,
    Touch: touch,
    Refused: refuse,
    **dict.fromkeys(get_args(JobOperation), change_job),
}


def has_revision(condition: KeyCondition, found: Version | None) -> bool:
    """The part of a condition that needs no value."""
    if condition.exists is not None and condition.exists != (found is not None):
        return False
    return condition.revision is None or condition.revision == (found.revision if found else 0)


def is_in_bounds(view: Reader, condition: KeyCondition, found: Version | None) -> bool:
    least, most = condition.at_least, condition.at_most
    if least is None and most is None:
        return True
    number = _number(view, condition.key, found)
    return (least is None or number >= least) and (most is None or number <= most)


def _number(view: Reader, key: bytes, found: Version | None) -> int:
    if found is None:
        return 0
    record = view.read(found)
    number = None if record.type is _BYTES else values.to_integer(record.value)
    if number is None:
        raise NotANumber(f"the value of {quoted(key)} is not a decimal 64-bit integer")
    return number
