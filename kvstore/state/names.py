"""Find the keys whose names contain something, a bounded page at a time.

It reads no value, and tests a whole chunk of names at once, so it is much cheaper than a list.

The pages are not one snapshot. A key that lasts from the first page to the last is found exactly
once.
"""

from collections.abc import Callable
from typing import NamedTuple

from kvstore.api import limits, values
from kvstore.api.operations import Range
from kvstore.state.budget import Budget
from kvstore.state.reader import Reader
from kvstore.state.state import State
from kvstore.state.steps import Steps

_CHUNK_KEYS = 500


class Found(NamedTuple):
    keys: list[bytes]
    examined: int
    rest: Range | None  # The names that are left, if any.


def search(state: Callable[[], State], keys: Range, part: bytes, limit: int) -> Steps[Found]:
    """Nothing of the state is kept across a pause, in which a transfer may replace it."""
    has_part = _matcher(part)
    found: list[bytes] = []
    examined = examined_bytes = 0
    rest: Range | None = keys
    for _ in range(limits.SEARCH_KEYS_MAX // _CHUNK_KEYS):
        if not rest or examined_bytes >= limits.PAGE_BYTES_MAX:
            break
        view = Reader(state(), state().revision, Budget(limited=False))
        chunk, rest = state().keys.scan(rest, view.revision, False, _CHUNK_KEYS)
        names = b"\n".join(chunk)
        work = _CHUNK_KEYS // 4 + len(names) // 256
        if has_part(names):
            work += len(chunk)
            for index, key in enumerate(chunk):
                if has_part(key) and view.find(key):  # A command may be half stored.
                    if len(found) == limit:
                        return Found(found, examined + index, Range(key, keys.end))
                    found.append(key)
        examined += len(chunk)
        examined_bytes += len(names)
        yield work
    return Found(found, examined, rest)


def _matcher(part: bytes) -> Callable[[bytes], bool]:
    """In text, case does not matter."""
    if not values.is_utf8(part):
        return lambda name: part in name
    folded = part.decode().casefold()
    return lambda name: folded in name.decode(errors="surrogateescape").casefold()
