"""The responses of one watch stream that wait for its client, and the memory that they hold.

Many watches on a stream may share one batch of events, and a copy for each would fill the link at
once. Here a shared batch counts only once, so those watches need not fall behind for it.
"""

from collections import deque
from functools import cache

from kvstore.api import limits
from kvstore.frontends.etcd.calls import Batch, Call, Channel
from kvstore.frontends.etcd.messages import Proto
from kvstore.service.service import Service

_ENTRY_BYTES = 64
_STREAM_BYTES_MAX = 2 * limits.MIB
_NODE_BYTES_MAX = limits.REPLIES_BYTES_MAX // 4


class Held:
    """What all the watches of a node hold."""

    waiting_bytes = 0  # In outboxes.
    unfinished_bytes = 0  # Of the responses that are still being put together.


@cache
def held_on(service: Service) -> Held:
    return Held()


class Outbox:
    def __init__(self, call: Call, channel: Channel) -> None:
        self._link = call.link
        self._channel = channel
        self._held = held_on(call.service)
        self._size_bytes = 0
        self.entries: deque[tuple[Batch | Proto, int, int]] = deque()  # With a watch's id and size.

    @property
    def has_room(self) -> bool:
        return self._size_bytes < _STREAM_BYTES_MAX and self._held.waiting_bytes < _NODE_BYTES_MAX

    def send(self, notice: Proto) -> None:
        if self.entries:
            self._add(notice, 0, _ENTRY_BYTES)
        else:
            self._channel.send(notice)

    def send_batch(self, batch: Batch, watch_id: int) -> None:
        if self.entries or self._link.blocked:
            is_shared = bool(self.entries) and self.entries[-1][0] is batch
            self._add(batch, watch_id, _ENTRY_BYTES + (0 if is_shared else len(batch.events)))
        else:
            self._channel.send_batch(batch, watch_id)

    def flush(self) -> None:
        """Send what the link has room for."""
        while self.entries and not self._link.blocked:
            response, watch_id, size = self.entries.popleft()
            self._count(-size)
            if type(response) is Batch:
                self._channel.send_batch(response, watch_id)
            else:
                self._channel.send(response)

    def clear(self) -> None:
        self.entries.clear()
        self._count(-self._size_bytes)

    def _add(self, response: Batch | Proto, watch_id: int, size: int) -> None:
        self.entries.append((response, watch_id, size))
        self._count(size)

    def _count(self, size: int) -> None:
        self._size_bytes += size
        self._held.waiting_bytes += size
