"""Send a large command to the replicas before it gets its place in the log.

Every later write and read waits for an entry, so an entry must not spend seconds on a slow link.
The payload therefore goes first, while other commands are sequenced, and its entry only names it.
A replica that lacks the payload drops the entry, and is sent it whole, as after any other loss.
"""

from msgspec.structs import replace

from kvstore_cluster.context import Context
from kvstore_cluster.lanes import Parcel
from kvstore_cluster.messages import Abridged, CommandId, Preload
from kvstore_cluster.preloaded import Item, Preloaded
from kvstore_cluster.records import CommandBatch, Entry

_BYTES_MAX = 32 << 20  # For one replica. This spares one that is far behind.


class SentPreloads:
    """What the primary has sent one replica, and has yet to name in an entry."""

    def __init__(self) -> None:
        self.commands = Preloaded[CommandId]()

    @property
    def is_full(self) -> bool:
        return self.commands.size >= _BYTES_MAX

    def add(self, batch: CommandBatch, parcel: Parcel, now_ms: float) -> None:
        for command, payload in zip(_ids(batch), batch.payloads, strict=True):
            self.commands.add(command, Item(payload, now_ms, parcel))

    def abridge(self, entry: Entry, omitted: list[CommandId]) -> tuple[Entry, int] | None:
        """The entry without what was sent, and its size; None while some of that has yet to go."""
        if not self.commands.size:
            return entry, entry.size
        known = {
            command: sent
            for batch in entry.batches
            for command, payload in zip(_ids(batch), batch.payloads, strict=True)
            # The application may have rewritten a command since, as it admitted it.
            if (sent := self.commands.items.get(command)) and sent.data == payload
        }
        if any(sent.is_queued for sent in known.values()):
            return None
        omitted += known
        blanks = dict.fromkeys(known, b"")
        batches = [_with_payloads(batch, blanks) for batch in entry.batches]
        size = entry.size - sum(len(self.commands.pop(command).data) for command in known)
        return replace(entry, batches=batches), size


class ReceivedPreloads:
    """A replica's side. An origin gives each id to one payload, so this can outlive a primary."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._payloads = Preloaded[CommandId]()

    def on_preload(self, message: Preload) -> None:
        now_ms = self._context.awake_ms
        for command, payload in zip(_ids(message.batch), message.batch.payloads, strict=False):
            self._payloads.add(command, Item(payload, now_ms))
        self._payloads.trim(now_ms, 3 * _BYTES_MAX)

    def restore(self, message: Abridged) -> bool:
        """Put the payloads back in its entries. Returns whether all were here."""
        if not all(command in self._payloads.items for command in message.omitted):
            return False
        found = {command: self._payloads.pop(command).data for command in set(message.omitted)}
        for entry in message.append.entries:
            entry.batches = [_with_payloads(batch, found) for batch in entry.batches]
        return True

    def on_tick(self) -> None:
        self._payloads.trim(self._context.awake_ms)


def _ids(batch: CommandBatch) -> list[CommandId]:
    return [(batch.origin, batch.boot, number) for number in batch.numbers]


def _with_payloads(batch: CommandBatch, payloads: dict[CommandId, bytes]) -> CommandBatch:
    return replace(batch, payloads=list(map(payloads.get, _ids(batch), batch.payloads)))
