"""A transaction's private view. It remembers what was read, and keeps the writes for the commit."""

from collections.abc import Callable

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.api.operations import Append, Delete, FenceCondition, Operation, Put, Range
from kvstore.state.features import State
from kvstore.state.replies import Json
from kvstore.state.spans import Span, SpanIndex
from kvstore.state.steps import Steps
from kvstore.state.view import Version, View
from kvstore.transactions.footprint import appended_range


class Workspace(View):
    def __init__(self, state: State) -> None:
        super().__init__(state, state.revision, state.position.hlc)
        self.fences: list[tuple[FenceCondition, bool]] = []
        self.observed: dict[Span, int] = {}  # With the revision at which each was first read.
        self.writes: list[Operation] = []
        self.written: dict[Span, None] = {}
        self.appended: dict[Span, None] = {}
        self.deleted_bytes = 0  # Of keys, which a range's delete keeps and its step does not name.
        self._append_prefixes: SpanIndex[bytes] = SpanIndex()

    def catch_up(self) -> None:
        """Move to the newest revision. Only locks make that safe."""
        self.revision = self._keys.counters.revision

    def find(self, key: bytes) -> Steps[Version | None]:
        if key not in self.written:
            self._observe(key)
        return super().find(key)

    def each(
        self,
        keys: Range,
        visit: Callable[[bytes, Version], bool],
        reverse: bool = False,
        expected: int = limits.INTEGER_MAX,
    ) -> Steps[bytes | None]:
        stop = yield from super().each(keys, visit, reverse, expected)
        if stop is not None:  # What lies beyond made no difference.
            keys = Range(stop, keys.end) if reverse else Range(keys.start, stop + b"\0")
        self._observe(keys)
        return stop

    def changed(self, keys: Range, since: int) -> Steps[tuple[Version | None, int]]:
        self._observe(keys)
        return super().changed(keys, since)

    def holds(self, fence: FenceCondition) -> bool:
        self.fences.append((fence, held := super().holds(fence)))
        return held

    def put(self, put: Put) -> None:
        super().put(put)
        self._keep(put)
        self.written[put.key] = None

    def delete(self, key: bytes, found: Version) -> None:
        super().delete(key, found)
        self._keep(Delete(key))
        self.deleted_bytes += len(key)
        self.written[key] = None

    def append(self, append: Append) -> Steps[Json]:
        self._keep(append)
        self.appended[keys := appended_range(append.prefix)] = None
        self._append_prefixes.add(keys, append.prefix)
        yield 1
        return {}

    def _keep(self, write: Operation) -> None:
        if len(self.writes) >= limits.TRANSACTION_WRITES_MAX:
            raise TooLarge(f"a transaction makes at most {limits.TRANSACTION_WRITES_MAX:,} writes")
        self.writes.append(write)

    def _observe(self, span: Span) -> None:
        for prefix in self._append_prefixes.overlapping(span):
            raise InvalidRequest(
                f"the transaction has appended to {quoted(prefix)}, and that key "
                "is named only at the commit; read before you append"
            )
        self.observed.setdefault(span, self.revision)
