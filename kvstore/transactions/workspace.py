"""A transaction's private view. It remembers what was read, and keeps the writes for the commit."""

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, TooLarge, quoted
from kvstore.api.operations import Append, Delete, FenceCondition, JobOperation, Operation, Put
from kvstore.state.budget import Budget
from kvstore.state.reader import Version
from kvstore.state.results import DONE, Result
from kvstore.state.spans import Span, SpanIndex
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore.state.view import View
from kvstore.transactions.footprint import appended_range


class Workspace(View):
    def __init__(self, state: State) -> None:
        super().__init__(state, Budget(), state.position.hlc, observer=self)
        self.fences: list[tuple[FenceCondition, bool]] = []
        self.observed: dict[Span, int] = {}  # With the revision at which each was first read.
        self.writes: list[Operation] = []
        self.written: dict[Span, None] = {}
        self.appended: dict[Span, None] = {}
        self.deleted_bytes = 0  # Of keys, which a range's delete keeps and its step does not name.
        self._append_prefixes: SpanIndex[bytes] = SpanIndex()

    def on_read(self, span: Span) -> None:
        for prefix in self._append_prefixes.overlapping(span):
            raise InvalidRequest(
                f"the transaction has appended to {quoted(prefix)}, and that key "
                "is named only at the commit; read before you append"
            )
        self.observed.setdefault(span, self.revision)

    def on_fence(self, fence: FenceCondition, held: bool) -> None:
        self.fences.append((fence, held))

    def put(self, put: Put) -> None:
        super().put(put)
        self._keep(put)
        self.written[put.key] = None

    def delete(self, key: bytes, found: Version) -> None:
        super().delete(key, found)
        self._keep(Delete(key))
        self.deleted_bytes += len(key)
        self.written[key] = None

    def append(self, append: Append) -> Steps[Result]:
        self._keep(append)
        self.appended[keys := appended_range(append.prefix)] = None
        self._append_prefixes.add(keys, append.prefix)
        yield 1
        return DONE  # Its key is named at the commit.

    def stage_job(self, operation: JobOperation) -> None:
        super().stage_job(operation)
        self._keep(operation)  # Its receipt is checked again at the commit, so it needs no lock.

    def _keep(self, write: Operation) -> None:
        if len(self.writes) >= limits.TRANSACTION_WRITES_MAX:
            raise TooLarge(f"a transaction makes at most {limits.TRANSACTION_WRITES_MAX:,} writes")
        self.writes.append(write)
