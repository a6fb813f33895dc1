"""What a program has read of a session's keys, and so what its next write to each may replace."""

from collections import OrderedDict
from typing import NamedTuple

_READS_MAX = 100_000


class LastRead(NamedTuple):
    context: str
    hid_versions: bool = False  # Whether the context covers values that the program was not shown.


class SessionReads:
    """By key, the last read that no write has followed."""

    def __init__(self) -> None:
        self.by_key = OrderedDict[bytes, LastRead]()
        self.has_forgotten = False  # Then a key that is not here may have been read all the same.

    def note(self, key: bytes, read: LastRead) -> None:
        if (last := self.by_key.pop(key, None)) == LastRead(read.context):
            read = last  # These very versions have all been shown before.
        self.by_key[key] = read
        if len(self.by_key) > _READS_MAX:
            self.by_key.popitem(last=False)
            self.has_forgotten = True

    def hide(self, key: bytes) -> None:
        """The last read of the key gave several values, but only one of them was passed on."""
        self.by_key[key] = self.by_key[key]._replace(hid_versions=True)
