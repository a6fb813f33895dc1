"""Send a very large command to the replicas before it gets its place in the log.

Every later write and read waits for an entry, so an entry must not spend seconds on a slow link.
The payload therefore goes first, while other commands are sequenced, and its entry only names it.
A replica that lacks the payload drops the entry, and is sent it whole, as after any other loss.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from kvstore_cluster.context import Context
from kvstore_cluster.lanes import Parcel
from kvstore_cluster.messages import Abridged, CommandId, Preload
from kvstore_cluster.records import CommandBatch, Entry

# For one replica. These free what never got into the log, and spare one that is far behind.
_BYTES_MAX = 32 << 20
_KEEP_MS = 60_000


@dataclass(slots=True)
class _Sent:
    parcel: Parcel
    payload: bytes
    sent_ms: float


class SentPreloads:
    """What the primary has sent one replica, and has yet to name in an entry."""

    def __init__(self) -> None:
        self.commands: dict[CommandId, _Sent] = {}

    @property
    def is_full(self) -> bool:
        return sum(len(sent.payload) for sent in self.commands.values()) >= _BYTES_MAX

    def add(self, batch: CommandBatch, parcel: Parcel, now_ms: float) -> None:
        for command, payload in zip(_ids(batch), batch.payloads, strict=True):
            self.commands[command] = _Sent(parcel, payload, now_ms)

    def expire(self, now_ms: float) -> None:
        self.commands = {k: it for k, it in self.commands.items() if now_ms - it.sent_ms < _KEEP_MS}

    def abridge(self, entry: Entry, omitted: list[CommandId]) -> tuple[Entry, int] | None:
        """The entry without what was sent, and its size; None while some of that has yet to go."""
        known = {
            command: sent
            for batch in entry.batches
            for command, payload in zip(_ids(batch), batch.payloads, strict=True)
            # The application may have rewritten a command since, as it admitted it.
            if (sent := self.commands.get(command)) and sent.payload == payload
        }
        if any(sent.parcel.is_queued for sent in known.values()):
            return None
        for command in known:
            del self.commands[command]
        omitted += known
        batches = [_with_payloads(batch, dict.fromkeys(known, b"")) for batch in entry.batches]
        size = entry.size - sum(len(sent.payload) for sent in known.values())
        return replace(entry, batches=batches), size


class ReceivedPreloads:
    """A replica's side. An origin gives each id to one payload, so this can outlive a primary."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._payloads: dict[CommandId, tuple[bytes, float]] = {}  # Oldest first, with the time.

    def on_preload(self, message: Preload) -> None:
        payloads = self._payloads
        for command, payload in zip(_ids(message.batch), message.batch.payloads, strict=False):
            payloads[command] = payload, self._context.awake_ms
        size = sum(len(payload) for payload, _ in payloads.values())
        while size > 3 * _BYTES_MAX:
            size -= len(payloads.pop(next(iter(payloads)))[0])

    def restore(self, message: Abridged) -> bool:
        """Put the payloads back in its entries. Returns whether all were here."""
        if not all(command in self._payloads for command in message.omitted):
            return False
        found = {command: self._payloads.pop(command)[0] for command in set(message.omitted)}
        for entry in message.append.entries:
            entry.batches = [_with_payloads(batch, found) for batch in entry.batches]
        return True

    def on_tick(self) -> None:
        since_ms = self._context.awake_ms - _KEEP_MS
        self._payloads = {k: it for k, it in self._payloads.items() if it[1] > since_ms}


def _ids(batch: CommandBatch) -> list[CommandId]:
    return [(batch.origin, batch.boot, number) for number in batch.numbers]


def _with_payloads(batch: CommandBatch, payloads: dict[CommandId, bytes]) -> CommandBatch:
    return replace(batch, payloads=list(map(payloads.get, _ids(batch), batch.payloads)))
