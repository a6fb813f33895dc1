"""The keys that a transaction's function has lately lost conflicts over.

An optimistic run that reads one of them would most likely lose too, so it takes locks at once.
This is only a forecast: it chooses the mode, and every mode is strictly serializable.

Threads share this without a lock. The table is replaced whole; a lost update costs one conflict.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

_MEMORY_S = 10  # Runs that lock meet no conflicts, so only trying again shows that keys are cold.
_KEYS_MAX = 1000  # For each function.


class _Record(NamedTuple):
    keys: frozenset[bytes]
    until: float


_NOTHING = _Record(frozenset(), 0)


class HotKeys:
    def __init__(self) -> None:
        self._by_code: dict[object, _Record] = {}

    def of(self, function: Callable[[Any], Any]) -> frozenset[bytes]:
        if not self._by_code:
            return _NOTHING.keys
        record = self._by_code.get(_code_of(function), _NOTHING)
        return record.keys if monotonic() < record.until else _NOTHING.keys

    def note_conflict(self, function: Callable[[Any], Any], written: Iterable[bytes]) -> None:
        now, code = monotonic(), _code_of(function)
        records = {it: record for it, record in self._by_code.items() if now < record.until}
        keys, until = records.get(code) or (_NOTHING.keys, now + _MEMORY_S)
        records[code] = _Record(keys.union(islice(written, _KEYS_MAX - len(keys))), until)
        self._by_code = records


def _code_of(function: Callable[[Any], Any]) -> object:
    """It is the same for every closure of one `def`, even in a `partial` or under a decorator."""
    inner = getattr(function, "func", function)
    return getattr(getattr(inner, "__wrapped__", inner), "__code__", type(function))
