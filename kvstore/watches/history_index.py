"""Find the changes to a span in the history, without reading the changes to other keys.

The history is cut into blocks of records. A block is read once, for all the watchers that need it,
and its keys are kept in order, so each watcher passes it with a binary search. Committed records
never change, so a block stays true. Those that were used least recently are dropped.

A watcher that needs an old block waits for it. The blocks that are waited for are read one at a
time: by turns the oldest, which makes watchers meet and then share one pass however long it is;
and the newest, so that none waits for those that started further back.
"""

from array import array
from bisect import bisect_left, bisect_right

from kvstore.api.limits import MIB
from kvstore.api.operations import Range
from kvstore.state.keys import Keys
from kvstore.state.steps import SLICE
from kvstore.watches.watcher import Watcher

_BLOCK_RECORDS = 2048
_BYTES_MAX = 8 * MIB  # About 120,000 records with short keys.
_BLOCKS_MIN = 4  # However long the keys: the two newest, one being read, and the one before.
_KEY_OVERHEAD_BYTES = 56
_FOUND_ENOUGH = 512  # For one message.


class _Block:
    """Block n has the records after serial `n * _BLOCK_RECORDS`, up to the next such multiple."""

    __slots__ = ("keys", "last", "read_to", "serials", "size")

    def __init__(self, number: int) -> None:
        self.read_to = number * _BLOCK_RECORDS
        self.last = self.read_to + _BLOCK_RECORDS
        self.keys: list[bytes] = []  # Sorted.
        self.serials = array("q")  # In the order of `keys`.
        self.size = 0


class HistoryIndex:
    """In each call, `newest` is the serial of the last record that watchers may be sent."""

    def __init__(self) -> None:
        self.waiting: dict[int, dict[Watcher, None]] = {}  # By the number of a block.
        self._blocks: dict[int, _Block] = {}  # The one that was used last comes last.
        self._size = 0
        self._reading: int | None = None
        self._oldest_is_next = False

    def search(
        self, keys: Keys, span: Range, after: int, newest: int
    ) -> tuple[list[int], int, int]:
        """The serials of the span's next changes, in order; the last serial searched; the work.

        If nothing could be searched, the caller must `wait`.
        """
        found: list[int] = []
        work = 0
        while after < newest and work < SLICE and len(found) < _FOUND_ENOUGH:
            number = after // _BLOCK_RECORDS
            if number >= newest // _BLOCK_RECORDS - 1:  # It grows, so waiting might never end.
                work += self._read(keys, number, newest)
            block = self._blocks.get(number)
            if block is None or block.read_to <= after:
                break
            self._blocks[number] = self._blocks.pop(number)
            start, end = bisect_left(block.keys, span.start), bisect_left(block.keys, span.end)
            if start < end:
                serials = sorted(block.serials[start:end])
                found += serials[bisect_right(serials, after) :]
                work += (end - start) // 16
            after = block.read_to
            work += 1
        return found, after, work

    def wait(self, watcher: Watcher, after: int) -> None:
        self.waiting.setdefault(after // _BLOCK_RECORDS, {})[watcher] = None

    def read_awaited(self, keys: Keys, newest: int) -> tuple[list[Watcher], int]:
        """Do one slice of reading. Returns the watchers whose wait is over, and the work."""
        if (number := self._reading) is None:
            number = self._reading = (min if self._oldest_is_next else max)(self.waiting)
            self._oldest_is_next = not self._oldest_is_next
        work = 1 + self._read(keys, number, newest)
        block = self._blocks[number]
        if block.read_to < min(block.last, newest):
            return [], work
        self._reading = None
        return list(self.waiting.pop(number)), work

    def _read(self, keys: Keys, number: int, newest: int) -> int:
        """Add up to a slice of records to a block. Returns the work."""
        block = self._blocks.pop(number) if number in self._blocks else _Block(number)
        self._blocks[number] = block
        end = min(block.last, newest)
        serial = max(block.read_to, min(keys.counters.floor_serial, end))  # Pass what is trimmed.
        work = size = 0
        while serial < end and work < SLICE:
            serial += 1
            change = keys.peek(serial)
            place = bisect_right(block.keys, change.key)
            block.keys.insert(place, change.key)
            block.serials.insert(place, serial)
            size += len(change.key) + _KEY_OVERHEAD_BYTES
            work += change.cost
        block.read_to = serial
        block.size += size
        self._size += size
        while self._size > _BYTES_MAX and len(self._blocks) > _BLOCKS_MIN:
            self._size -= self._blocks.pop(next(iter(self._blocks))).size
        return work
