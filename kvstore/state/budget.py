"""What one request may cost.

Every node must refuse a command at the same point, so a budget counts only what the state and the
command determine. Rows that an overlay hides, and rows that a scan reads ahead, are never charged;
`kvstore.storage.scan_cache` and `kvstore.state.reader` keep those in proportion to the rest.
"""

from kvstore.api import limits
from kvstore.api.errors import TooLarge
from kvstore.api.operations import ValueType
from kvstore.state.keys import Record

_ENTRY_OVERHEAD_BYTES = 128
_ROW_BYTES = 2048  # Reading this much takes about as long as a small row.
_FIRST_LEVEL_EXAMINED_MAX = 2_000_000
_UNLIMITED = 1 << 62
_PAUSE_BYTES = 64 * _ROW_BYTES
_TEXT, _JSON = ValueType.TEXT, ValueType.JSON  # Looking up a member of an enum is slow.
_PLAIN = bytes(range(32, 256)).translate(None, b'"\\')
_SHORT_ESCAPES = b'"\\\b\f\n\r\t'


class Budget:
    __slots__ = (
        *("_reported_bytes", "_rows_max", "_bytes_max"),
        *("bytes", "deleted", "deleted_bytes", "examined", "read_bytes", "rows"),
    )

    def __init__(self, limited: bool = True) -> None:
        """A lone read is not `limited`: it is one pass over its range, and holds up no write."""
        self.set_limited(limited)
        self.restart()

    def set_limited(self, limited: bool) -> None:
        self._rows_max = limits.WORK_ROWS_MAX if limited else _UNLIMITED
        self._bytes_max = limits.WORK_BYTES_MAX if limited else _UNLIMITED

    def widen(self, factor: int) -> None:
        self._rows_max *= factor
        self._bytes_max *= factor

    def restart(self) -> None:
        """Begin another request."""
        self.rows = self.bytes = 0  # All that was touched, whether returned or skipped.
        self.deleted = self.deleted_bytes = 0
        self.read_bytes = 0  # Of the entries that were read, by `reply_size`.
        self.examined = 0  # Only for `start_scan`.
        self._reported_bytes = 0

    def charge(self, rows: int, size: int = 0) -> None:
        self.rows = rows = self.rows + rows
        self.bytes = size = self.bytes + size
        if rows > self._rows_max:
            raise TooLarge(
                f"the request touches more than {self._rows_max:,} keys and versions, counting "
                "those that it skips; split it"
            )
        if size > self._bytes_max:
            raise TooLarge(
                f"the request touches more than {self._bytes_max:,} bytes, counting the versions "
                "that it skips; split it"
            )

    def is_pause_due(self) -> bool:
        return self.read_bytes - self._reported_bytes >= _PAUSE_BYTES

    def work(self) -> int:
        """What to yield after a step: one row, and more for the bytes read since the last."""
        size, self._reported_bytes = self.read_bytes - self._reported_bytes, self.read_bytes
        return 1 + size // _ROW_BYTES

    def read(self, size: int) -> None:
        self.read_bytes += size + _ENTRY_OVERHEAD_BYTES
        if self.read_bytes > limits.READ_BYTES_MAX:
            raise read_too_much()

    def delete(self, key: bytes) -> None:
        self.deleted += 1
        self.deleted_bytes += len(key)
        if self.deleted > limits.DELETED_KEYS_MAX:
            most = limits.DELETED_KEYS_MAX
            raise TooLarge(f"the request deletes more than {most:,} keys; split the range")
        if self.deleted_bytes > limits.DELETED_KEYS_BYTES_MAX:
            most = limits.DELETED_KEYS_BYTES_MAX
            raise TooLarge(f"the request deletes more than {most:,} bytes of keys; split the range")

    def may_delete(self, keys: int, size: int, rows: int) -> bool:
        """Whether a scan that touches these rows, and deletes these keys, is sure to be allowed."""
        return (
            self.deleted + keys <= limits.DELETED_KEYS_MAX
            and self.deleted_bytes + size <= limits.DELETED_KEYS_BYTES_MAX
            and self.rows + rows <= self._rows_max
            and self.bytes <= self._bytes_max
            and self.examined <= _FIRST_LEVEL_EXAMINED_MAX
        )

    def start_scan(self) -> None:
        """The first feature level's bound on work, under which its entries are still replayed.

        It misses what a scan skips. At later levels `charge` always refuses first.
        """
        if self.examined > (most := _FIRST_LEVEL_EXAMINED_MAX) and self._rows_max == _UNLIMITED:
            raise TooLarge(f"the request examines more than {most:,} keys or versions; split it")


def read_too_much() -> TooLarge:
    return TooLarge(f"the request reads more than {limits.READ_BYTES_MAX:,} bytes; split it")


def escaped_size(text: bytes) -> int:
    """The most that these bytes can take when they are escaped as text."""
    if not (special := text.translate(None, _PLAIN)):
        return len(text)
    return len(text) + len(special) + 4 * len(special.translate(None, _SHORT_ESCAPES))


def reply_size(record: Record) -> int:
    """What a record counts toward the limits on a reply: the most that any front end needs."""
    if record.type is _TEXT:
        return escaped_size(record.key + record.value)
    size = len(record.value)
    return escaped_size(record.key) + (size if record.type is _JSON else size * 4 // 3)
