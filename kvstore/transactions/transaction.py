"""One interactive transaction, in any of the three modes.

    2pl         Locks what it touches, up front or when needed, and holds it to the end. `release`
                frees what was not written, and ends the growing phase.
    timestamp   Its timestamp fixes its place. It aborts if a younger one got to a key first, and
                otherwise waits only for pending writes; its reads let younger writers pass.
    optimistic  Reads one snapshot and takes nothing. Its commit is a plain write with a check.

A step is a generator, so it can be read top to bottom: it yields `PARKED` to wait, and the
coordinator resumes it once `wake` has been called.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from kvstore.api import limits
from kvstore.api.errors import (
    Conflict,
    HistoryTrimmed,
    InvalidRequest,
    TooLarge,
    TransactionLost,
    Unavailable,
    quoted,
)
from kvstore.state.budget import Budget
from kvstore.state.commits import Commit, outcome_key, outlived_history, validate, validate_fences
from kvstore.state.evaluation import run_txn
from kvstore.state.machine import encode_command
from kvstore.state.results import Committed, Outcome, Result, StepDone
from kvstore.state.spans import Span, SpanIndex, covers, first_key
from kvstore.state.state import State, StateOwner
from kvstore.state.steps import Steps
from kvstore.state.view import View
from kvstore.transactions.admission import WriteAdmission
from kvstore.transactions.calls import Begin, Mode, TransactionId, TransactionStep
from kvstore.transactions.footprint import Footprint, merged
from kvstore.transactions.locks import Hold, LockTable, Owner, Request, wants_of
from kvstore.transactions.timestamp_cache import TimestampCache
from kvstore.transactions.workspace import Workspace
from kvstore_cluster.member import Member
from kvstore_cluster.records import CommandBatch
from kvstore_cluster.total_order.sequencer import Sequencer

PARKED = -1

_ROW_BYTES = 512  # What Python needs for one lock, one read or one write.


@dataclass(slots=True)
class Shared:
    """What the transactions of one primary share."""

    member: Member
    sequencer: Sequencer
    apply_loop: StateOwner
    locks: LockTable
    timestamps: TimestampCache
    admission: WriteAdmission
    on_wait: Callable[[Owner], None]

    @property
    def state(self) -> State:
        return self.apply_loop.machine


class Signal:
    """A one-time wake-up for a parked step. It is also a `Waiter`."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._fired = False
        self._result: Any = None

    def set_result(self, result: Any = None) -> None:
        self._fired, self._result = True, result
        self._wake()

    def wait(self) -> Steps[Any]:
        while not self._fired:
            yield PARKED
        return self._result


def pass_barrier(member: Member, wake: Callable[[], None]) -> Steps[None]:
    """Wait until this node has applied every write that was acknowledged before now."""
    signal = Signal(wake)
    member.read_index.wait(member.now_ms + 1000 * limits.WRITE_TIMEOUT_S_MAX, signal)
    if (yield from signal.wait()):
        raise Unavailable("the primary could not reach a majority; nothing was changed")


class Transaction:
    def __init__(
        self, shared: Shared, id: TransactionId, mode: Mode, token: int, wake: Callable[[], None]
    ) -> None:
        self.id = id
        self.mode = mode
        self.token = token
        self._name = str(id)
        self.owner = shared.admission.new_owner(self._name, token)
        self.sequenced = False  # Its commit is on its way through the log: nothing can abort it.
        self.large_outcome: Outcome | None = None  # Of its commit, if that is too large to store.
        self._shared = shared
        self._wake = wake
        self._leases: set[int] = set()
        self._has_workspace = self._shrinking = False
        self._takes_locks = mode is not Mode.OPTIMISTIC
        if self._takes_locks:
            shared.admission.add_locking_transaction()
        if mode is Mode.TIMESTAMP:
            shared.timestamps.begin(self.owner)

    def begin(self, begin: Begin) -> Steps[Outcome]:
        shared = self._shared
        yield from pass_barrier(shared.member, self._wake)
        self._workspace, self._has_workspace = Workspace(shared.state), True
        if begin.shared or begin.exclusive:
            yield from self._lock(wants_of(begin.shared, begin.exclusive))
        return self._outcome(StepDone((yield from self._work(begin.step)), self._name))

    def step(self, step: TransactionStep) -> Steps[Outcome]:
        if step.commit:
            touched, workspace = Footprint().add(step.work), self._workspace
            if workspace.writes or touched.writes or touched.appends or touched.jobs:
                return (yield from self._commit(step, touched))
        results = yield from self._work(step)
        fences = self._workspace.fences
        validates = step.commit and (self._takes_locks or fences)
        # Locks count only if this node was primary all along, and a token only if it still holds.
        if validates or self.token:
            yield from pass_barrier(self._shared.member, self._wake)
        if not step.commit:
            return self._outcome(StepDone(results))
        if validates:
            yield from validate_fences(fences, self._newest())
            yield from self._validate()
        return self._outcome(Committed(results))

    def weigh(self, exchanged_bytes: int) -> int:
        """Roughly the memory that it takes, given the size of its steps and replies."""
        if not self._has_workspace:
            return exchanged_bytes
        owner, workspace = self.owner, self._workspace
        rows = len(owner.holds) + len(owner.request.wants if owner.request else ())
        rows += len(workspace.observed) + len(workspace.writes) + len(workspace.fences)
        data_bytes = max(exchanged_bytes, workspace.budget.read_bytes)  # Of a half-built reply.
        return data_bytes + workspace.deleted_bytes + rows * _ROW_BYTES

    def release_all(self) -> None:
        """Give up every lock and place in a queue."""
        shared = self._shared
        shared.locks.end(self.owner)
        shared.timestamps.end(self.owner)
        if self._takes_locks:
            self._takes_locks = False
            shared.admission.remove_locking_transaction()

    def _work(self, step: TransactionStep) -> Steps[list[Result]]:
        workspace = self._workspace
        self._leases.update(step.leases)
        if self._takes_locks:
            yield from self._lock_for_step(Footprint().add(step.work))
            workspace.move_to_newest()
        # Check the token first, because even a step that fails reveals what it read.
        self._shared.state.access.check_transaction(self.token)
        try:
            branch = yield from run_txn(workspace, step.work)
        except HistoryTrimmed as error:
            trimmed_past_us = error.details["oldest_revision"] > workspace.revision
            raise outlived_history() if trimmed_past_us else error from None
        self._check_ranges(more=0)
        if step.release:
            self._release(step.release)
        return branch.results

    def _lock_for_step(self, touched: Footprint) -> Steps[None]:
        """Wait until the transaction may read and write these. Its appends wait for the commit."""
        shared, owner = self._shared, self.owner
        touched.appends = []
        wants = self._missing(wants_of(touched.reads, touched.writes, touched.for_update))
        self._check_ranges(sum(not isinstance(s, bytes) and s not in owner.holds for s in wants))
        self._check_order(wants)
        yield from self._lock(wants)
        self._check_order(wants)  # Whoever it waited for may have been younger.
        shared.timestamps.note(owner, touched)
        if self.mode is Mode.TIMESTAMP:
            for span, want in wants.items():
                if want is Hold.SHARED:
                    shared.locks.let_pass(owner, span)

    def _missing(self, wants: dict[Span, Hold]) -> dict[Span, Hold]:
        """Those of the wanted locks that the transaction does not hold yet."""
        enough_to_read = Hold.PASSABLE if self.mode is Mode.TIMESTAMP else Hold.SHARED
        missing = {
            span: want
            for span, want in wants.items()
            if not self.owner.has(span, enough_to_read if want is Hold.SHARED else want)
        }
        if missing and self._shrinking:
            key = quoted(first_key(next(iter(missing))))
            raise InvalidRequest(f"{key} needs a lock, and none can be taken after a release")
        return missing

    def _check_ranges(self, more: int) -> None:
        most = limits.TRANSACTION_RANGES_MAX
        if self.owner.range_count + len(self._workspace.appended) + more > most:
            raise TooLarge(f"a transaction locks at most {most:,} ranges")

    def _check_order(self, wants: dict[Span, Hold]) -> None:
        """In timestamp mode, raise `Conflict` if a younger transaction got to a key first."""
        if self.mode is Mode.TIMESTAMP:
            writes = [span for span, want in wants.items() if want is Hold.EXCLUSIVE]
            reads = [span for span, want in wants.items() if want is not Hold.EXCLUSIVE]
            self._shared.timestamps.check(self.owner, reads, writes)

    def _lock(self, wants: dict[Span, Hold]) -> Steps[None]:
        signal = Signal(self._wake)
        if wants and not self._shared.locks.acquire(
            Request(self.owner, wants, False, signal.set_result)
        ):
            self._shared.on_wait(self.owner)
            yield from signal.wait()

    def _release(self, released: list[Span]) -> None:
        """Free the locks inside these spans. What was read is still validated at the commit."""
        locks, owner, workspace = self._shared.locks, self.owner, self._workspace
        if self.mode is not Mode.TWO_PHASE:
            raise InvalidRequest(f"only a 2pl transaction can release; this one is {self.mode}")
        self._shrinking = True
        named, written, read = map(_index, (released, workspace.written, workspace.observed))
        for span in list(owner.holds):
            if not any(covers(outer, span) for outer in named.at(first_key(span))):
                continue
            if any(written.overlapping(span)):
                key = quoted(first_key(span))
                raise InvalidRequest(f"{key} was written, so its lock is held to the end")
            if any(read.overlapping(span)):
                locks.let_pass(owner, span)
            else:
                locks.release(owner, span)

    def _validate(self) -> Steps[None]:
        return validate(list(self._workspace.observed.items()), self._newest())

    def _newest(self) -> View:
        return View(self._shared.state, Budget())

    def _commit(self, step: TransactionStep, touched: Footprint) -> Steps[Outcome]:
        shared, workspace = self._shared, self._workspace
        if not self._takes_locks:
            yield from self._validate()  # Spares the log a commit that is sure to fail.
        name, observed = self._name, list(workspace.observed.items())
        leases = sorted(self._leases.union(step.leases))
        commit = Commit(
            name, observed, workspace.writes, step.work, workspace.fences, self.token, leases
        )
        batch = shared.sequencer.own_batch(encode_command(commit), shared.member.time_ms)
        preloaded = Signal(self._wake)
        if shared.sequencer.preload_own(batch, preloaded.set_result):
            yield from preloaded.wait()
        if shared.admission.is_checking:
            yield from self._lock_and_sequence(batch, touched)
        else:
            self._sequence(batch, None)
        applied = Signal(self._wake)
        shared.sequencer.after_applied(applied.set_result)
        yield from applied.wait()
        if outcome := self.large_outcome or shared.state.outcomes.find(outcome_key(name)):
            return outcome
        raise TransactionLost("the commit was refused for lack of room; run the transaction again")

    def _lock_and_sequence(self, commit: CommandBatch, touched: Footprint) -> Steps[None]:
        """Wait until no other transaction's lock is in the commit's way, and then sequence it.

        `touched` comes with the last step's keys, and is extended to the whole transaction's.
        """
        shared, workspace = self._shared, self._workspace
        new_locks = self._missing(wants_of(touched.reads, touched.writes))
        touched.appends += workspace.appended
        new_locks |= wants_of((), touched.appends)
        self._check_order(new_locks)
        wants = new_locks | wants_of((), touched.writes, workspace.written)
        touched.writes += workspace.written
        touched.reads += workspace.observed

        def on_grant(done: Signal, may_defer: bool) -> None:
            """The grant holds only for this moment, so it is used here and not after waking."""
            try:
                self._check_order(new_locks)
            except Conflict as conflict:
                done.set_result(conflict)
                return
            if may_defer and shared.locks.is_being_written(workspace.observed):
                shared.sequencer.after_applied(done.set_result)
            else:
                self._sequence(commit, touched)
                done.set_result()

        def attempt(may_defer: bool) -> Steps[None]:
            done = Signal(self._wake)
            request = Request(self.owner, wants, True, partial(on_grant, done, may_defer))
            if shared.locks.acquire(request):
                request.on_grant()
            else:
                shared.on_wait(self.owner)
            if conflict := (yield from done.wait()):
                raise conflict

        # An optimistic commit almost surely fails if a write to what it read is on its way through
        # the log, and it would hold up the commits behind it. So the first time, it waits for that
        # write to be applied instead, and validates again.
        yield from attempt(may_defer=not self._takes_locks)
        if not self.sequenced:
            yield from self._validate()
            yield from attempt(may_defer=False)

    def _sequence(self, commit: CommandBatch, touched: Footprint | None) -> None:
        """Hand the commit to the log. `touched` is None if no open transaction takes locks."""
        shared, self.sequenced = self._shared, True
        shared.sequencer.enqueue(commit)
        if touched:
            shared.admission.on_sequenced(self.owner, touched)
        self.release_all()

    def _outcome(self, result: Result) -> Outcome:
        self._shared.state.access.check_transaction(self.token)
        return Outcome(result, self._workspace.revision)


def _index(spans: Iterable[Span]) -> SpanIndex[Span]:
    index: SpanIndex[Span] = SpanIndex()
    for span in merged(spans):
        index.add(span, span)
    return index
