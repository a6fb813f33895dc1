"""Start interactive transactions, and run them again when they lose a conflict.

A retry always calls the user's function anew: writes built on old reads are never replayed. And it
happens only after a `Conflict`, which promises that the attempt was not, and will not be, applied.
"""

from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any, Literal

from kvstore.api.errors import Conflict, InvalidRequest
from kvstore.client.core import encoding
from kvstore.client.core.attempt import Attempt
from kvstore.client.core.effects import Plan, RunUserFunction
from kvstore.client.core.encoding import Duration, Json, Key, seconds, seconds_or_none
from kvstore.client.core.footprint import Footprint
from kvstore.client.core.hot_keys import HotKeys
from kvstore.client.core.sender import Sender, pause

Mode = Literal["optimistic", "2pl", "timestamp"]
Locks = Iterable[Key | Mapping[str, Any]]

_PAUSE_S_MAX = 0.1


def begin_fields(
    mode: Mode | None, lock: Locks | None, timeout: Duration | None, idle_timeout: Duration | None
) -> Json:
    if mode not in (None, "optimistic", "2pl", "timestamp"):
        raise InvalidRequest(f"mode is optimistic, 2pl or timestamp, not {mode!r}")
    locks = None if lock is None else encoding.spans(lock)
    age_s, idle_s = seconds_or_none(timeout), seconds_or_none(idle_timeout)
    return encoding.options(mode=mode, lock=locks, timeout=age_s, idle_timeout=idle_s)


def transact(
    sender: Sender,
    hot_keys: HotKeys,
    function: Callable[[Any], Any],
    begin: Json,
    patience: Duration,
    is_plan: bool = False,
) -> Plan[Any]:
    """`function` is the user's. With `is_plan` it is ours, and makes a plan from the `Attempt`."""
    deadline = monotonic() + seconds(patience)
    adapts = "mode" not in begin and "lock" not in begin  # A retry locks what the last run touched.
    expected: Footprint | None = None
    conflicts = 0
    while True:
        hot = hot_keys.of(function) if adapts else ()
        attempt = Attempt(sender, begin, deadline, expected, hot)
        try:
            return (yield from _run(function, attempt, is_plan))
        except Exception:
            # Not `except Conflict`: the function may have wrapped ours, or met another's.
            if not isinstance(attempt.failure, Conflict) or monotonic() >= deadline:
                raise
        if adapts:
            expected = attempt.touched.merged_with(expected)
            hot_keys.note_conflict(function, expected.locked_exclusively())
        if conflicts or not adapts:  # The first retry that adapts waits for its locks instead.
            yield pause(conflicts, _PAUSE_S_MAX)
        conflicts += 1


def _run(function: Callable[[Any], Any], attempt: Attempt, is_plan: bool) -> Plan[Any]:
    try:
        if is_plan:
            result = yield from function(attempt)
        else:
            result = yield RunUserFunction(function, attempt)
        yield from attempt.commit()
    except GeneratorExit:
        raise
    except BaseException:
        yield from attempt.abort()
        raise
    return result
