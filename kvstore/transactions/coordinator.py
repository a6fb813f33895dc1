"""Run the interactive transactions of one primary, for one epoch.

It turns calls into tasks, runs those that can go on, and ends the transactions that are deadlocked,
abandoned or too large. Any error in a step ends its transaction.
"""

from collections.abc import Iterable
from functools import partial

from kvstore.api import limits
from kvstore.api.errors import (
    Conflict,
    Deadlock,
    InvalidRequest,
    KVError,
    OutcomeUnknown,
    Overloaded,
    TooLarge,
    Unavailable,
    quoted,
)
from kvstore.state import audit
from kvstore.state.access import refusal
from kvstore.state.packing import Packed
from kvstore.state.results import Failed, Outcome
from kvstore.state.spans import first_key
from kvstore.state.state import StateOwner
from kvstore.state.steps import SLICE, Steps
from kvstore.transactions import calls, deadlocks, inspection, readers
from kvstore.transactions.admission import WriteAdmission
from kvstore.transactions.calls import Abort, Begin, Continue, TransactionId, TransactionStep
from kvstore.transactions.finished import FinishedTransactions
from kvstore.transactions.locks import LockTable, Owner, WaitObserver
from kvstore.transactions.metrics import Cause, TransactionMetrics
from kvstore.transactions.open_transaction import OpenTransaction, Task
from kvstore.transactions.timestamp_cache import TimestampCache
from kvstore.transactions.transaction import PARKED, Shared, Transaction, pass_barrier
from kvstore_cluster.calls import CallId
from kvstore_cluster.member import Member
from kvstore_cluster.messages import PrimaryCall
from kvstore_cluster.primary import Primary

_RETURN_TRIP_MS = 150  # A wait ends this much early, so that its caller hears why.
_STEP_OVERHEAD_BYTES = 256
_VANISHED_MAX = 10_000  # Keys that are looked up in one turn.


class CoordinatorOwner:
    """Starts a coordinator for the first call that a primary gets, and ends it with the primary."""

    def __init__(
        self,
        member: Member,
        apply_loop: StateOwner,
        metrics: TransactionMetrics,
        waits: WaitObserver,
    ) -> None:
        self._member = member
        self._apply_loop = apply_loop
        self._metrics = metrics
        self._waits = waits
        self.coordinator: Coordinator | None = None

    def advance(self) -> bool:
        """Returns whether anything happened, so that the protocols may have more to do."""
        leading = self._member.leading
        if self.coordinator and self.coordinator.primary is not leading:
            self.coordinator.on_deposed()
            self.coordinator = None
        if leading and leading.calls.waiting and not self.coordinator:
            self.coordinator = Coordinator(
                self._member, leading, self._apply_loop, self._metrics, self._waits
            )
        if vanished := self._apply_loop.machine.vanished:
            if self.coordinator:
                self.coordinator.on_vanished(vanished[-_VANISHED_MAX:])
            del vanished[-_VANISHED_MAX:]
            if vanished:  # No transaction may go on until it is known whose locks are lost.
                return True
        while self._apply_loop.machine.large_commits:
            name, outcome = self._apply_loop.machine.large_commits.popitem()
            if self.coordinator:
                self.coordinator.on_large_commit(name, outcome)
        return self.coordinator is not None and self.coordinator.advance()


class Coordinator:
    def __init__(
        self,
        member: Member,
        primary: Primary,
        apply_loop: StateOwner,
        metrics: TransactionMetrics,
        waits: WaitObserver,
    ) -> None:
        self.primary = primary
        self._member = member
        self._context = member.context
        self._metrics = metrics
        self._new_waiters: list[Owner] = []
        self._locks = LockTable(lambda: self._context.now_ms, metrics.lock_waits, waits)
        self._timestamps = TimestampCache()
        admission = WriteAdmission(self._context, primary.sequencer, self._locks, self._timestamps)
        self._shared = Shared(
            member,
            primary.sequencer,
            apply_loop,
            self._locks,
            self._timestamps,
            admission,
            self._new_waiters.append,
        )
        self._open: dict[int, OpenTransaction] = {}  # By nonce, oldest first.
        self._by_owner: dict[Owner, OpenTransaction] = {}
        self._finished = FinishedTransactions()
        self._size = 0
        self._runnable: dict[Task, None] = {}
        self._sweep_at_ms = self._swept_ms = 0.0

    def advance(self) -> bool:
        """Returns whether anything happened, so that the protocols may have more to do."""
        primary, now_ms = self.primary, self._context.now_ms
        busy = primary.sequencer.report_applied(self._member.applied)
        if primary.calls.waiting:
            busy = True
            for node, message in primary.calls.take():
                self._on_call((node, message.number), message)
        if self._open and now_ms >= self._sweep_at_ms:
            busy, self._sweep_at_ms = True, now_ms + self._context.timers.heartbeat_ms
            self._sweep()
        if busy := busy or bool(self._runnable):
            self._run_tasks()
            primary.handover.set_application_busy(bool(self._open))
        return busy

    def on_vanished(self, keys: list[bytes]) -> None:
        """Expiry never waits for a lock, so whoever holds one on these keys has lost it."""
        for key in keys if self._open else ():
            for owner in dict.fromkeys(self._locks.holders(key)):
                error = Conflict.over(key, None, f"{quoted(key)} expired, or its lease ended")
                self._abort(self._by_owner[owner], Cause.CONFLICT, error)
                self._sweep_at_ms = 0

    def on_large_commit(self, name: str, outcome: Outcome) -> None:
        transaction = TransactionId.parse(name)
        if (found := self._open.get(transaction.nonce)) and found.transaction.id == transaction:
            found.transaction.large_outcome = outcome

    def on_deposed(self) -> None:
        """A commit that is in the log may yet take effect, so it counts as neither."""
        for open_transaction in self._open.values():
            if not open_transaction.transaction.sequenced:
                self._metrics.on_end(open_transaction.transaction.mode, Cause.FAILOVER)
        self._metrics.open = 0

    def _on_call(self, caller: CallId, message: PrimaryCall) -> None:
        call = calls.decode_call(message.payload)
        try:
            if isinstance(call, Begin):
                self._on_begin(caller, message, call)
            elif isinstance(call, Continue | Abort):
                self._on_continue(caller, message, call)
            else:
                access, now_ms = self._shared.state.access, self._context.now_ms
                found = inspection.describe(self._open.values(), self._locks, access, now_ms)
                self._answer(caller, Outcome(found, 0))
        except KVError as error:
            self._answer(caller, Outcome.of_error(error, 0))

    def _on_begin(self, caller: CallId, message: PrimaryCall, begin: Begin) -> None:
        if open_transaction := self._open.get(begin.nonce):
            self._on_step(caller, message, open_transaction, begin.step, None)
        elif reply := self._finished.of_nonce(begin.nonce):
            self._answer(caller, reply)
        elif len(self._open) >= limits.TRANSACTIONS_MAX or self._size >= limits.OPEN_BYTES_MAX:
            raise Overloaded("too many transactions are open; slow down")
        elif self.primary.handover.successor is not None:
            self.primary.calls.ignore(caller)  # It is sent again, to the next primary.
        else:
            hard_state = self._context.log.hard_state
            name = TransactionId(
                hard_state.cluster, hard_state.epoch, self._member.time_ms, begin.nonce
            )
            transaction = Transaction(
                self._shared, name, begin.mode, begin.token, partial(self._wake, name.nonce)
            )
            open_transaction = OpenTransaction(transaction, begin, self._context.now_ms)
            self._open[begin.nonce] = self._by_owner[transaction.owner] = open_transaction
            self._metrics.open += 1
            self._on_step(caller, message, open_transaction, begin.step, transaction.begin(begin))

    def _on_continue(self, caller: CallId, message: PrimaryCall, call: Continue | Abort) -> None:
        open_transaction = self._open.get(call.transaction.nonce)
        if not open_transaction or open_transaction.transaction.id != call.transaction:
            # A transaction of a later epoch is the next primary's to answer for.
            if call.transaction.epoch <= self._context.log.hard_state.epoch:
                self._answer_finished(caller, call)
            return
        calls.check_owner(call, open_transaction.transaction.token)
        if isinstance(call, Continue):
            self._on_step(caller, message, open_transaction, call.step, None)
        elif not open_transaction.transaction.sequenced:
            self._on_abort(open_transaction, call.token)
            self._answer_finished(caller, call)
        else:  # Too late. The answer is whatever the commit's is.
            self.primary.sequencer.after_applied(partial(self._answer_finished, caller, call))

    def _on_abort(self, open_transaction: OpenTransaction, token: int) -> None:
        transaction, name_of = open_transaction.transaction, self._shared.state.access.name_of
        who = "its client"
        if token != transaction.token:
            who, owner = "another token", audit.token(transaction.token, name_of(transaction.token))
            deed = f"aborted transaction {transaction.id} of {owner}"
            self._context.notes.append(audit.line(audit.token(token, name_of(token)), deed))
        error = Conflict(f"the transaction was aborted by {who}")
        self._abort(open_transaction, Cause.CLIENT, error)

    def _on_step(
        self,
        caller: CallId,
        message: PrimaryCall,
        open_transaction: OpenTransaction,
        step: TransactionStep,
        beginning: Steps[Outcome] | None,
    ) -> None:
        """Start a step. A repeat joins the task that is running, or gets the reply again."""
        task, now_ms = open_transaction.task, self._context.now_ms
        open_transaction.active_ms = now_ms
        if task and task.commits == step.commit and (step.commit or task.number == step.number):
            task.callers[caller] = None
        elif step.number in open_transaction.replies and not step.commit:
            self._send([caller], open_transaction.replies[step.number])
        elif task or step.number in open_transaction.replies:
            reason = "another step is still running" if task else "its number has been used"
            error = InvalidRequest(f"the transaction cannot take this step: {reason}")
            if not open_transaction.transaction.sequenced:
                self._abort(open_transaction, Cause.ERROR, _aborted(reason))
            raise error
        else:
            open_transaction.task = task = Task(
                beginning or open_transaction.transaction.step(step),
                now_ms + max(message.wait_ms - _RETURN_TRIP_MS, message.wait_ms / 2),
                partial(self._on_step_done, open_transaction),
                {caller: None},
                step.number,
                step.commit,
            )
            self._runnable[task] = None
            task.on_pause = partial(self._grow, open_transaction, 0)
            self._grow(open_transaction, len(message.payload))

    def _on_step_done(self, open_transaction: OpenTransaction, outcome: Outcome) -> None:
        task = open_transaction.task
        assert task
        if isinstance(outcome.result, Failed):
            self._end(open_transaction, Cause.of_step(outcome.result.error()), outcome)
        elif task.commits:
            self._end(open_transaction, None, outcome)
        elif self._grow(open_transaction, len((packed := self._pack(outcome)).body)):
            open_transaction.task, open_transaction.replies[task.number] = None, packed
            open_transaction.active_ms = self._context.now_ms
            self._send(task.callers, packed)

    def _answer_finished(self, caller: CallId, call: Continue | Abort) -> None:
        """Say how a transaction ended. A new primary must first apply what the last committed."""

        def look() -> Steps[Outcome]:
            if self._shared.state.position.epoch < self._context.log.hard_state.epoch:
                try:
                    yield from pass_barrier(self._member, lambda: self._runnable.setdefault(task))
                except Unavailable:  # This very call may have reached the last primary.
                    raise OutcomeUnknown("the new primary cannot tell yet; ask again") from None
            return self._finished.answer(call, self._shared.state.outcomes, self._member.time_ms)

        task: Task = Task(look(), 0, partial(self._answer, caller))
        self._runnable[task] = None

    def _run_tasks(self) -> None:
        work = 0
        while True:
            self._break_deadlocks()
            self._locks.settle()
            if not self._runnable or work >= SLICE:
                return
            task = next(iter(self._runnable))
            del self._runnable[task]
            work += 8 + self._run(task)

    def _run(self, task: Task) -> int:
        work = 0
        try:
            while (cost := next(task.steps)) != PARKED:
                if (work := work + cost) >= SLICE:
                    self._runnable[task] = None
                    break
        except StopIteration as stop:
            self._runnable.pop(task, None)
            task.on_done(stop.value)
        except KVError as error:
            self._runnable.pop(task, None)
            task.on_done(Outcome.of_error(error, self._shared.state.revision))
        else:
            task.on_pause()
        return work

    def _wake(self, nonce: int) -> None:
        if (open_transaction := self._open.get(nonce)) and open_transaction.task:
            self._runnable[open_transaction.task] = None

    def _break_deadlocks(self) -> None:
        while self._new_waiters:
            waiter = self._new_waiters.pop()
            while cycle := deadlocks.find_cycle(self._locks, waiter):
                victim = deadlocks.victim_of(cycle)
                winner, key = cycle[victim][0], first_key(cycle[victim][1])
                message = f"deadlock: it waited for {winner} on {quoted(key)}, and is the youngest"
                error = Deadlock.over(key, winner.transaction, message)
                self._abort(self._by_owner[victim], Cause.DEADLOCK, error)

    def _sweep(self) -> None:
        """Abort the transactions that are past a limit, or whose token has ended."""
        now_ms = self._context.now_ms
        for open_transaction in list(self._open.values()):
            owner, task = open_transaction.transaction.owner, open_transaction.task
            if open_transaction.transaction.sequenced:
                continue
            token = open_transaction.transaction.token
            if not self._shared.state.access.admits(token):
                self._abort(open_transaction, Cause.ERROR, _aborted(refusal(token).message))
            elif reason := open_transaction.overdue(now_ms, partial(self._locks.is_awaited, owner)):
                self._abort(open_transaction, Cause.ABANDONED, _aborted(reason))
            elif task and now_ms >= task.deadline_ms:
                self._abort(open_transaction, Cause.TIMEOUT, self._timed_out(owner))
        self._abort_blocking_readers()
        while oldest := self._timestamps.prune():
            error = _aborted("too many keys were touched since it began")
            self._abort(self._by_owner[oldest], Cause.LIMIT, error)

    def _abort_blocking_readers(self) -> None:
        """A token that may only read a key must not keep its writers waiting for long."""
        tokens, now_ms = self._shared.state.access.tokens, self._context.now_ms
        limited = [
            (owner, token)
            for owner, open_transaction in self._by_owner.items()
            if (token := tokens.get(open_transaction.transaction.token)) and not token.admin
        ]
        for owner, keys in readers.overdue(self._locks, limited, self._swept_ms, now_ms).items():
            reason = (
                f"its token may not write {quoted(keys.start)}, and a writer has waited "
                f"{limits.WRITER_WAIT_S} s for such locks"
            )
            self._abort(self._by_owner[owner], Cause.TIMEOUT, _aborted(reason))
        self._swept_ms = now_ms

    def _timed_out(self, owner: Owner) -> KVError:
        if not (blocker := owner.request and next(self._locks.blockers(owner.request), None)):
            return _aborted("its step ran out of time")
        other, key = blocker[0], first_key(blocker[1])
        return Conflict.over(
            key, other.transaction, f"timed out waiting for {other} on {quoted(key)}"
        )

    def _grow(self, open_transaction: OpenTransaction, size: int) -> bool:
        """Charge a transaction for memory. Returns whether it is still open."""
        transaction = open_transaction.transaction
        if transaction.sequenced:
            return True
        open_transaction.size += size + _STEP_OVERHEAD_BYTES if size else 0
        charge = transaction.weigh(open_transaction.size)
        self._size += charge - open_transaction.charge
        open_transaction.charge = charge
        if open_transaction.size > limits.TRANSACTION_BYTES_MAX:
            error = TooLarge(f"its steps and replies exceed {limits.TRANSACTION_BYTES_MAX:,} bytes")
            self._abort(open_transaction, Cause.LIMIT, error)
        elif self._size > 2 * limits.OPEN_BYTES_MAX:
            self._abort(open_transaction, Cause.LIMIT, _aborted("memory is short"))
        return transaction.id.nonce in self._open

    def _abort(self, open_transaction: OpenTransaction, cause: Cause, error: KVError) -> None:
        assert not open_transaction.transaction.sequenced
        self._end(open_transaction, cause, Outcome.of_error(error, self._shared.state.revision))

    def _end(
        self, open_transaction: OpenTransaction, cause: Cause | None, outcome: Outcome
    ) -> None:
        transaction, packed = open_transaction.transaction, self._pack(outcome)
        self._metrics.on_end(transaction.mode, cause)
        transaction.release_all()
        del self._open[transaction.id.nonce], self._by_owner[transaction.owner]
        self._size -= open_transaction.charge
        # This also stops a late copy of its begin.
        self._finished.remember(transaction.id.nonce, transaction.token, packed)
        if task := open_transaction.task:
            open_transaction.task = None
            self._runnable.pop(task, None)
            task.steps.close()
            self._send(task.callers, packed)

    def _answer(self, caller: CallId, outcome: Outcome) -> None:
        self._send([caller], self._pack(outcome))

    def _pack(self, outcome: Outcome) -> Packed:
        return Packed.of(outcome, self._context.level)

    def _send(self, callers: Iterable[CallId], packed: Packed) -> None:
        for caller in callers:
            self.primary.calls.answer(caller, calls.encode(packed))


def _aborted(reason: str) -> Conflict:
    return Conflict(f"the transaction was aborted: {reason}")
