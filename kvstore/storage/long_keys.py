"""Keys that are too long for LMDB, kept as a trie in one companion table that all tables share.

A long key is cut into segments. The segments that lead up to one, with the name of the key's table,
are hashed to name a node of the trie. A node's rows are adjacent in the companion, and in order:

    long_keys[node, a key's last segment] -> the key's row              a leaf
    long_keys[node, a whole segment, 0]   -> 1, while keys go on below  an interior row

An interior row sorts just after the leaf with the same segment, as longer keys sort after their
prefix. So a lookup is one get, and a scan never passes keys outside its range, whatever they share.

Invariant: the companion's rows depend only on the keys and rows that are stored, and not on the
order of the writes. So two nodes with the same state have the same totals.
"""

from collections.abc import Callable, Iterator
from hashlib import sha256

from kvstore.api.operations import END, Range
from kvstore.storage.tables import Rows

COMPANION = "long_keys"
LMDB_KEY_BYTES_MAX = 511

_NODE_BYTES = 32
SEGMENT_BYTES = LMDB_KEY_BYTES_MAX - _NODE_BYTES - 1
_INTERIOR, _AFTER_INTERIOR = b"\0", b"\1"  # These follow a whole segment.
_INTERIOR_ROW = b"\1"

ReadCompanion = Callable[[Range, bool], Iterator[tuple[bytes, bytes]]]  # Takes `reverse` too.


class Trie:
    """The long keys of one table."""

    def __init__(self, table: str, read: ReadCompanion) -> None:
        self._salt = table.encode() + b"\0"
        self._read = read

    def leaf_of(self, key: bytes) -> bytes:
        """The companion's key for a long key."""
        leading = _leading(key)
        return self._node(leading) + key[len(leading) :]

    def is_empty(self, leading: bytes = b"") -> bool:
        """Whether no key goes on after these whole segments."""
        return next(self._read(Range.of_prefix(self._node(leading)), False), None) is None

    def items(self, keys: Range, reverse: bool) -> Iterator[tuple[bytes, bytes]]:
        return self._walk(b"", keys.start, keys.end, reverse)

    def write(self, rows: Rows, write_companion: Callable[[Rows], None]) -> None:
        """Store the rows, and delete the keys whose row is empty."""
        changes: Rows = {}
        maybe_empty: set[bytes] = set()
        for key, row in rows.items():
            changes[self.leaf_of(key)] = row
            leading = _leading(key)
            if not row:
                maybe_empty.add(leading)
            # If a node has rows, or is about to, the interior rows above it are there already.
            while row and leading:
                interior = self._interior_of(leading)
                if interior in changes or not self.is_empty(leading):
                    break
                changes[interior] = _INTERIOR_ROW
                leading = _leading(leading)
        write_companion(changes)
        while emptied := [leading for leading in maybe_empty if self.is_empty(leading)]:
            write_companion({self._interior_of(leading): b"" for leading in emptied})
            maybe_empty = set(map(_leading, emptied)) - {b""}

    def _walk(
        self, leading: bytes, start: bytes, end: bytes, reverse: bool
    ) -> Iterator[tuple[bytes, bytes]]:
        """The keys that go on after `leading`. The bounds are on what follows it."""
        node = self._node(leading)
        first, last = start[:SEGMENT_BYTES], end[:SEGMENT_BYTES]
        low = node + first + (_INTERIOR if len(start) > SEGMENT_BYTES else b"")
        high = node + last + (_AFTER_INTERIOR if len(end) > SEGMENT_BYTES else b"")
        for stored_key, row in self._read(Range(low, high), reverse):
            segment = stored_key[_NODE_BYTES : _NODE_BYTES + SEGMENT_BYTES]
            if len(stored_key) < LMDB_KEY_BYTES_MAX:
                yield leading + segment, row
            else:
                inner_start = start[SEGMENT_BYTES:] if segment == first else b""
                inner_end = end[SEGMENT_BYTES:] if segment == last else END
                yield from self._walk(leading + segment, inner_start, inner_end, reverse)

    def _node(self, leading: bytes) -> bytes:
        return sha256(self._salt + leading).digest()

    def _interior_of(self, leading: bytes) -> bytes:
        """The companion's key for the row that leads to this node."""
        return self.leaf_of(leading) + _INTERIOR


def _leading(key: bytes) -> bytes:
    """All of a key's segments but the last."""
    return key[: (len(key) - 1) // SEGMENT_BYTES * SEGMENT_BYTES]
