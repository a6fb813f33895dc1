"""Count the memory that all clients' large requests and unsent replies hold."""

from collections import Counter

from kvstore.api import limits

SMALL_BYTES = 16 * 1024  # A request or reply below this is never refused for its size.


class MemoryBudget:
    def __init__(self) -> None:
        self.request_bytes = 0
        self.reply_bytes = 0
        self._holders: Counter[int] = Counter()  # By identity: watchers share their chunks.

    @property
    def requests_overflow(self) -> bool:
        return self.request_bytes > limits.REQUESTS_BYTES_MAX

    @property
    def replies_overflow(self) -> bool:
        return self.reply_bytes > limits.REPLIES_BYTES_MAX

    def hold_reply(self, data: bytes) -> None:
        self._holders[id(data)] += 1
        if self._holders[id(data)] == 1:
            self.reply_bytes += len(data)

    def free_reply(self, data: bytes) -> None:
        self._holders[id(data)] -= 1
        if not self._holders[id(data)]:
            del self._holders[id(data)]
            self.reply_bytes -= len(data)
