"""The responses of one watch stream that wait for its client, and the memory that they hold.

Many watches on a stream may share one batch of events, and a copy for each would fill the link at
once. Here a shared batch counts only once, so those watches need not fall behind for it.
The batches that a watch has waited for go out as one response.
"""

from collections import OrderedDict, deque
from functools import cache

from kvstore.api import limits
from kvstore.frontends.etcd.calls import Batch, Call, Channel
from kvstore.frontends.etcd.messages import Proto
from kvstore.service.service import Service

_NOTICE_BYTES, _USE_BYTES = 256, 16  # About what each takes in memory.
_JOINED_BYTES_MAX = 256 * 1024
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
    """A watch's batches keep their order, and none passes a notice or is passed by one."""

    def __init__(self, call: Call, channel: Channel) -> None:
        self._link = call.link
        self._channel = channel
        self._held = held_on(call.service)
        self._size_bytes = 0
        self._uses: dict[Batch, int] = {}  # How many watches wait for each.
        # Each is a notice, or the batches between two notices by the id of their watch.
        self.entries: deque[Proto | OrderedDict[int, list[Batch]]] = deque()

    @property
    def has_room(self) -> bool:
        return self._size_bytes < _STREAM_BYTES_MAX and self._held.waiting_bytes < _NODE_BYTES_MAX

    def send(self, notice: Proto) -> None:
        if self.entries:
            self.entries.append(notice)
            self._count(_NOTICE_BYTES)
        else:
            self._channel.send(notice)

    def send_batch(self, batch: Batch, watch_id: int) -> None:
        entries = self.entries
        if not (entries or self._link.blocked):
            return self._channel.send_batch(batch, watch_id)
        if not entries or type(entries[-1]) is not OrderedDict:
            entries.append(OrderedDict())
        entries[-1].setdefault(watch_id, []).append(batch)
        self._uses[batch] = uses = self._uses.get(batch, 0) + 1
        self._count(_USE_BYTES + len(batch.events) if uses == 1 else _USE_BYTES)

    def flush(self) -> None:
        """Send what the link has room for."""
        entries = self.entries
        last: list[Batch] = []
        while entries and not self._link.blocked:
            if type(entries[0]) is not OrderedDict:
                self._channel.send(entries.popleft())
                self._count(-_NOTICE_BYTES)
                continue
            watch_id, batches = entries[0].popitem(last=False)
            if not entries[0]:
                entries.popleft()
            if batches != last:  # Most watches are owed the same as the one before.
                last, joined = batches, _joined(batches)
            for batch in joined:
                self._channel.send_batch(batch, watch_id)
            self._release(batches)

    def clear(self) -> None:
        self.entries.clear()
        self._uses.clear()
        self._count(-self._size_bytes)

    def _release(self, batches: list[Batch]) -> None:
        uses, size = self._uses, _USE_BYTES * len(batches)
        for batch in batches:
            uses[batch] = left = uses[batch] - 1
            if not left:
                del uses[batch]
                size += len(batch.events)
        self._count(-size)

    def _count(self, size: int) -> None:
        self._size_bytes += size
        self._held.waiting_bytes += size


def _joined(batches: list[Batch]) -> list[Batch]:
    """Fewer and larger responses cost both ends less."""
    runs: list[list[Batch]] = []
    size = _JOINED_BYTES_MAX
    for batch in batches:
        if (size := size + len(batch.events)) > _JOINED_BYTES_MAX:
            runs.append([])
            size = len(batch.events)
        runs[-1].append(batch)
    return [Batch(run[-1].response, b"".join([it.events for it in run])) for run in runs]
