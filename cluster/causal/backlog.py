"""Delivered messages that some member may still lack. When it is full, the oldest go."""

from collections import deque
from collections.abc import Iterator

from kvstore_cluster.clocks.vector import Vector
from kvstore_cluster.messages import Stamped

_OVERHEAD_BYTES = 512


class Backlog:
    def __init__(self, bytes_max: int) -> None:
        self._messages: dict[tuple[int, int], Stamped] = {}  # By sender and count.
        self._order: deque[Stamped] = deque()
        self._bytes = 0
        self._bytes_max = bytes_max

    def __len__(self) -> int:
        return len(self._order)

    def add(self, message: Stamped) -> None:
        self._messages[message.sender, message.count] = message
        self._order.append(message)
        self._bytes += size_of(message)
        while self._bytes > self._bytes_max and len(self._order) > 1:
            self._drop_oldest()

    def after(self, sender: int, count: int) -> Iterator[Stamped]:
        """A sender's messages after `count`, as far as they are here with no gap."""
        while message := self._messages.get((sender, count := count + 1)):
            yield message

    def drop_covered(self, vectors: list[Vector]) -> None:
        while self._order:
            oldest = self._order[0]
            if any(vector.get(oldest.sender, 0) < oldest.count for vector in vectors):
                return
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        message = self._order.popleft()
        del self._messages[message.sender, message.count]
        self._bytes -= size_of(message)


def size_of(message: Stamped) -> int:
    return len(message.payload) + _OVERHEAD_BYTES
