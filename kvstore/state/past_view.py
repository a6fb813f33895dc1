"""A view on which a command that was applied runs again, to get its results. It stores nothing."""

from kvstore.api.operations import FenceCondition, JobOperation, Put
from kvstore.state.budget import Budget
from kvstore.state.keys import deletion
from kvstore.state.reader import STAGED_DELETE, Version, without_value
from kvstore.state.results import EarlierWrites
from kvstore.state.state import State
from kvstore.state.steps import Steps, finish
from kvstore.state.view import View

_WORK_FACTOR = 10  # It also steps over every version that has been written since.


class PastView(View):
    """The writes of a batch stay staged after each commit. The history has them too, but behind
    all the later versions of their keys."""

    put_reads = True

    def __init__(self, state: State, revision: int, hlc: int, held: set[tuple[bytes, int]]) -> None:
        """`held` has the locks and fences that the command asks about, and that were held."""
        state.keys.check_readable(revision)
        super().__init__(state, Budget(), hlc)
        self.budget.widen(_WORK_FACTOR)
        self.revision = revision
        self._held = held
        self._existed: dict[bytes, bool] = {}  # At the last commit, for each key written since.

    def stage_earlier(self, earlier: EarlierWrites) -> Steps[list[bytes]]:
        """Stage what a transaction wrote before its last step. Returns the keys that it made."""
        staged = self._staged.rows
        for serial in range(earlier.after_serial + 1, earlier.after_serial + 1 + earlier.stored):
            self._keys.check_readable(self.revision)
            record = self._keys.record(serial)
            staged[record.key] = record
            yield 1 + len(record.value) // 4096
        staged.update((record.key, record) for record in earlier.overwritten)
        self._appends = earlier.appends
        return [key for key, record in staged.items() if record.created > self.revision]

    def holds(self, fence: FenceCondition) -> bool:
        return (fence.lock, fence.fence) in self._held

    def put(self, put: Put) -> None:
        found, old = self.find(put.key), STAGED_DELETE
        if found:
            old = without_value(put.key, found)
            old.expires_ms = found.expires_ms
        self._existed.setdefault(put.key, found is not None)
        self._staged.rows[put.key] = old
        super().put(put)

    def delete(self, key: bytes, found: Version) -> None:
        self._existed.setdefault(key, True)
        self._staged.rows[key] = STAGED_DELETE

    def stage_job(self, operation: JobOperation) -> None:
        """An operation whose receipt was stale is among the stored failures, and is not run."""
        self._job_operations.append(operation)

    def commit_at_once(self) -> int:
        return finish(self.commit())

    def commit(self) -> Steps[int]:
        staged, changed = self._staged.rows, bool(self._job_operations)
        self._job_operations.clear()
        for key, existed in self._existed.items():
            record = staged[key]
            changed |= existed or record is not STAGED_DELETE
            if record is STAGED_DELETE:
                staged[key] = deletion(key, 0, self.revision + 1 if existed else 0, self.hlc)
            yield 1
        self._existed, self._appends = {}, 0
        self.revision += changed
        return self.revision

    def discard(self) -> None:
        self._job_operations.clear()
        if self._existed:
            self._existed = {}
            super().discard()

    def _lease(self, lease: int) -> int:
        return lease  # It may have ended since.
