"""For timestamp ordering: the youngest reader and writer of each key and range.

An entry can only make an *older* timestamp transaction abort. So none is recorded while no such
transaction is open, and each is forgotten once those that are open are all younger.
"""

from collections.abc import Iterable
from itertools import chain

from kvstore.api.errors import Conflict, quoted
from kvstore.api.operations import Range
from kvstore.state.spans import Span, SpanIndex, first_key, weight
from kvstore.transactions.footprint import Footprint, merged
from kvstore.transactions.locks import Owner
from kvstore_cluster.clocks import hybrid

STAMPS_MAX = 200_000  # By `weight`. Beyond it the oldest transaction that needs them aborts.


class _Latest:
    """Its ranges never overlap, so a check does not pass through every entry that a key has had."""

    def __init__(self, verb: str) -> None:
        self.verb = verb
        self.owners: dict[Span, Owner] = {}
        self.size = 0
        self._keys: SpanIndex[Span] = SpanIndex()
        self._ranges: SpanIndex[Range] = SpanIndex()

    def note(self, owner: Owner, spans: Iterable[Span]) -> None:
        for span in merged(spans):
            if isinstance(span, Range):
                self._note_range(owner, span)
            elif (latest := self.owners.get(span)) is None or latest.timestamp < owner.timestamp:
                self.size += weight(span) if latest is None else 0
                self.owners[span] = owner
                self._keys.add(span, span)

    def check(self, owner: Owner, spans: Iterable[Span], readable: bool) -> None:
        """An error names another's key only if it lies in spans that the owner may read."""
        for span in merged(spans):
            for other_span in chain(self._keys.overlapping(span), self._ranges.overlapping(span)):
                if (other := self.owners[other_span]).timestamp > owner.timestamp:
                    key = max(first_key(span), first_key(other_span) if readable else b"")
                    message = (
                        f"too late for {quoted(key)}: {other}, which is younger, {self.verb} it"
                    )
                    raise Conflict.over(key, other.transaction, message)

    def forget_up_to(self, timestamp: int) -> None:
        for span in [span for span, owner in self.owners.items() if owner.timestamp <= timestamp]:
            self._forget(span)

    def _note_range(self, owner: Owner, keys: Range) -> None:
        """Take the parts of a range that nobody younger has."""
        start = keys.start
        for old in list(self._ranges.overlapping(keys)):
            if (other := self.owners[old]).timestamp >= owner.timestamp:
                self._set_range(owner, start, old.start)
                start = old.end
            else:
                self._forget(old)
                self._set_range(other, old.start, keys.start)
                self._set_range(other, keys.end, old.end)
        self._set_range(owner, start, keys.end)

    def _set_range(self, owner: Owner, start: bytes, end: bytes) -> None:
        if start < end:
            self.owners[keys := Range(start, end)] = owner
            self._ranges.add(keys, keys)
            self.size += weight(keys)

    def _forget(self, span: Span) -> None:
        del self.owners[span]
        self.size -= weight(span)
        if isinstance(span, Range):
            self._ranges.remove(span, span)
        else:
            self._keys.remove(span, span)


class TimestampCache:
    def __init__(self) -> None:
        self._last = 0
        self._prune_at: int
        self._ordered: dict[Owner, None] = {}  # Open timestamp transactions, oldest first.
        self._forget_all()

    def next(self, logged_hlc: int, wall_ms: float) -> int:
        self._last = hybrid.after(max(self._last, logged_hlc), wall_ms)
        return self._last

    def begin(self, owner: Owner) -> None:
        self._ordered[owner] = None

    def end(self, owner: Owner) -> None:
        if owner in self._ordered:
            del self._ordered[owner]
            if not self._ordered:
                self._forget_all()

    def note(self, owner: Owner, touched: Footprint) -> None:
        if self._ordered and next(iter(self._ordered)).timestamp < owner.timestamp:
            self._readers.note(owner, touched.reads)
            self._writers.note(owner, touched.writes + touched.appends)

    def check(self, owner: Owner, reads: list[Span], writes: list[Span]) -> None:
        """Raise `Conflict` if a timestamp transaction comes too late for these."""
        self._writers.check(owner, reads, readable=True)
        self._writers.check(owner, writes, readable=False)
        self._readers.check(owner, writes, readable=False)

    def prune(self) -> Owner | None:
        """Forget what nobody needs. If too much is left, name the transaction that needs it."""
        if self._size < self._prune_at:
            return None
        oldest = next(iter(self._ordered))
        self._readers.forget_up_to(oldest.timestamp)
        self._writers.forget_up_to(oldest.timestamp)
        if self._size >= STAMPS_MAX:
            return oldest
        self._prune_at = min(2 * self._size, STAMPS_MAX) + 1024
        return None

    @property
    def _size(self) -> int:
        return self._readers.size + self._writers.size

    def _forget_all(self) -> None:
        self._readers, self._writers = _Latest("has read"), _Latest("has written")
        self._prune_at = 1024
