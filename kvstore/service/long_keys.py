"""Tell whether a request names a key that a node of feature level 1 could not store or look up."""

from msgspec import Struct

from kvstore.api import limits
from kvstore.api.operations import END, Acquire, Append, Delete, Get, Put, Range, Release, mark_of
from kvstore.sessions.state import Write, session_of

_KEY_BYTES_MAX = 511  # These three are the limits of level 1.
_SESSION_BYTES_MAX = 255
SHORT_PREFIX_BYTES_MAX = _KEY_BYTES_MAX - limits.APPEND_SUFFIX_BYTES

_VALUE_FIELDS = ("value", "equals", "operand")


def has_long_key(part: object) -> bool:
    """`part` is a command, a transaction's call, a session's write, or any piece of one."""
    match part:
        case Put(key) | Get(key) | Delete(key):
            return len(key) > _KEY_BYTES_MAX
        case bytes():
            return len(part) > _KEY_BYTES_MAX
        case list() | tuple():
            return any(map(has_long_key, part))
        case Range(start, end):
            return max(len(start), 0 if end == END else len(end)) > _KEY_BYTES_MAX + 1
        case Append(prefix):
            return len(prefix) > SHORT_PREFIX_BYTES_MAX
        case Acquire(name, lease, marked=True) | Release(name, _, lease) if lease:
            return has_long_key(mark_of(name, lease))
        case Write(place):
            return has_long_key(place) or len(session_of(place)) > _SESSION_BYTES_MAX
        case Struct():
            names = (name for name in part.__struct_fields__ if name not in _VALUE_FIELDS)
            return any(has_long_key(getattr(part, name)) for name in names)
    return False
