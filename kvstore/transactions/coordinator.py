"""Run the interactive transactions of one primary, for one epoch.

It turns calls into tasks, runs those that can go on, and ends the transactions that are deadlocked,
abandoned or too large. Any error in a step ends its transaction.
"""

from functools import partial

import orjson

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
from kvstore.node.apply_loop import Replica
from kvstore.state.access import refusal
from kvstore.state.replies import Reply
from kvstore.state.spans import first_key
from kvstore.state.steps import SLICE, Steps
from kvstore.transactions import calls, deadlocks, inspection, readers
from kvstore.transactions.admission import Gate
from kvstore.transactions.calls import Abort, Begin, Continue, Step, TransactionId
from kvstore.transactions.finished import Endings
from kvstore.transactions.locks import LockTable, Owner
from kvstore.transactions.metrics import Cause, Tally
from kvstore.transactions.open_transaction import Caller, Conversation, Task
from kvstore.transactions.timestamp_cache import Stamps
from kvstore.transactions.transaction import PARKED, Context, Transaction, pass_barrier
from kvstore_cluster.member import Member
from kvstore_cluster.messages import Call, Return
from kvstore_cluster.primary import Primary

_RETURN_TRIP_MS = 150  # A wait ends this much early, so that its caller hears why.
_STEP_OVERHEAD_BYTES = 256


class Coordinator:
    def __init__(self, member: Member, primary: Primary, replica: Replica, tally: Tally) -> None:
        self.primary = primary
        self._member = member
        self._local = member.local
        self._replica = replica
        self._tally = tally
        self._locks = LockTable(lambda: member.local.now_ms, tally.lock_waits)
        self._stamps = Stamps()
        gate = Gate(member.local, primary.sequencer, self._locks, self._stamps)
        self._context = Context(member, replica, self._locks, self._stamps, gate, self._on_wait)
        self._open: dict[int, Conversation] = {}  # By nonce, oldest first.
        self._by_owner: dict[Owner, Conversation] = {}
        self._endings = Endings()
        self._size = 0
        self._runnable: dict[Task, None] = {}
        self._new_waiters: list[Owner] = []
        self._sweep_at_ms = self._swept_ms = 0.0

    def advance(self) -> bool:
        """Returns whether anything happened, so that the protocols may have more to do."""
        primary, now_ms = self.primary, self._local.now_ms
        busy = primary.sequencer.report_applied(self._member.applied)
        if primary.calls:
            busy, arrived, primary.calls = True, primary.calls, []
            for node, message in arrived:
                self._on_call((node, message.number), message)
        if self._open and now_ms >= self._sweep_at_ms:
            busy, self._sweep_at_ms = True, now_ms + self._local.tuning.heartbeat_ms
            self._sweep()
        if busy := busy or bool(self._runnable):
            self._run_tasks()
            primary.handover.waits_for_application = bool(self._open)
        return busy

    def on_vanished(self, keys: list[bytes]) -> None:
        """Expiry never waits for a lock, so whoever holds one on these keys has lost it."""
        for key in keys if self._open else ():
            for owner in dict.fromkeys(self._locks.holders(key)):
                error = Conflict.over(key, None, f"{quoted(key)} expired, or its lease ended")
                self._abort(self._by_owner[owner], Cause.CONFLICT, error)
                self._sweep_at_ms = 0

    def on_deposed(self) -> None:
        """A commit that is in the log may yet take effect, so it counts as neither."""
        for conversation in self._open.values():
            if not conversation.transaction.sequenced:
                self._tally.on_end(conversation.transaction.mode, Cause.FAILOVER)
        self._tally.open = 0

    def _on_call(self, caller: Caller, message: Call) -> None:
        call = calls.decode_call(message.payload)
        try:
            if isinstance(call, Begin):
                self._on_begin(caller, message, call)
            elif isinstance(call, Continue | Abort):
                self._on_continue(caller, message, call)
            else:
                found = inspection.describe(self._open.values(), self._locks, self._local.now_ms)
                self._answer(caller, Reply(200, 0, orjson.dumps(found)))
        except KVError as error:
            self._answer(caller, Reply.of_error(error, 0))

    def _on_begin(self, caller: Caller, message: Call, begin: Begin) -> None:
        if conversation := self._open.get(begin.nonce):
            self._on_step(caller, message, conversation, begin.step, None)
        elif ending := self._endings.of_nonce(begin.nonce):
            self._answer(caller, ending)
        elif len(self._open) >= limits.TRANSACTIONS_MAX or self._size >= limits.OPEN_BYTES_MAX:
            raise Overloaded("too many transactions are open; slow down")
        elif self.primary.handover.successor is None:  # Or else it is sent again, to the next.
            standing = self._local.log.standing
            name = TransactionId(
                standing.cluster, standing.epoch, self._member.time_ms, begin.nonce
            )
            transaction = Transaction(
                self._context, name, begin.mode, begin.token, partial(self._wake, name.nonce)
            )
            conversation = Conversation(transaction, begin, self._local.now_ms)
            self._open[begin.nonce] = self._by_owner[transaction.owner] = conversation
            self._tally.open += 1
            self._on_step(caller, message, conversation, begin.step, transaction.begin(begin))

    def _on_continue(self, caller: Caller, message: Call, call: Continue | Abort) -> None:
        conversation = self._open.get(call.transaction.nonce)
        if not conversation or conversation.transaction.id != call.transaction:
            if call.transaction.epoch <= self._local.log.standing.epoch:  # Or else we are deposed.
                self._look_up_ending(caller, call)
            return
        calls.check_owner(call, conversation.transaction.token)
        if isinstance(call, Continue):
            self._on_step(caller, message, conversation, call.step, None)
        elif not conversation.transaction.sequenced:
            self._abort(
                conversation, Cause.CLIENT, Conflict("the transaction was aborted by its client")
            )
            self._look_up_ending(caller, call)
        else:  # Too late. The answer is whatever the commit's is.
            self._context.gate.after_applied(partial(self._look_up_ending, caller, call))

    def _on_step(
        self,
        caller: Caller,
        message: Call,
        conversation: Conversation,
        step: Step,
        beginning: Steps[Reply] | None,
    ) -> None:
        task, now_ms = conversation.task, self._local.now_ms
        conversation.active_ms = now_ms
        if task and task.commits == step.commit and (step.commit or task.number == step.number):
            task.callers[caller] = None
        elif step.number in conversation.replies and not step.commit:
            self._answer(caller, conversation.replies[step.number])
        elif task or step.number in conversation.replies:
            reason = "another step is still running" if task else "its number has been used"
            error = InvalidRequest(f"the transaction cannot take this step: {reason}")
            if not conversation.transaction.sequenced:
                self._abort(conversation, Cause.ERROR, _aborted(reason))
            raise error
        else:
            conversation.task = task = Task(
                beginning or conversation.transaction.step(step),
                now_ms + max(message.wait_ms - _RETURN_TRIP_MS, message.wait_ms / 2),
                partial(self._on_step_done, conversation),
                {caller: None},
                step.number,
                step.commit,
            )
            self._runnable[task] = None
            task.on_pause = partial(self._grow, conversation, 0)
            self._grow(conversation, len(message.payload))

    def _on_step_done(self, conversation: Conversation, reply: Reply) -> None:
        assert conversation.task
        if reply.status != 200:
            self._end(conversation, Cause.of_step(reply.status), reply)
        elif conversation.task.commits:
            self._end(conversation, None, reply)
        elif self._grow(conversation, len(reply.body)):
            task, conversation.task = conversation.task, None
            conversation.replies[task.number] = reply
            conversation.active_ms = self._local.now_ms
            for caller in task.callers:
                self._answer(caller, reply)

    def _look_up_ending(self, caller: Caller, call: Continue | Abort) -> None:
        def look() -> Steps[Reply]:
            if self._replica.machine.position.epoch < self._local.log.standing.epoch:
                try:
                    yield from pass_barrier(self._member, lambda: self._runnable.setdefault(task))
                except Unavailable:  # This very call may have reached the last primary.
                    raise OutcomeUnknown("the new primary cannot tell yet; ask again") from None
            return self._endings.answer(call, self._replica.machine.outcomes, self._member.time_ms)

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
            task.on_done(Reply.of_error(error, self._replica.machine.revision))
        else:
            task.on_pause()
        return work

    def _wake(self, nonce: int) -> None:
        if (conversation := self._open.get(nonce)) and conversation.task:
            self._runnable[conversation.task] = None

    def _on_wait(self, owner: Owner) -> None:
        self._new_waiters.append(owner)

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
        now_ms = self._local.now_ms
        for conversation in list(self._open.values()):
            owner, task = conversation.transaction.owner, conversation.task
            if conversation.transaction.sequenced:
                continue
            if not self._replica.machine.access.admits(token := conversation.transaction.token):
                self._abort(conversation, Cause.ERROR, _aborted(refusal(token).message))
            elif reason := conversation.overdue(now_ms, partial(self._locks.is_awaited, owner)):
                self._abort(conversation, Cause.ABANDONED, _aborted(reason))
            elif task and now_ms >= task.deadline_ms:
                self._abort(conversation, Cause.TIMEOUT, self._timed_out(owner))
        self._abort_mere_readers()
        while oldest := self._stamps.prune():
            error = _aborted("too many keys were touched since it began")
            self._abort(self._by_owner[oldest], Cause.LIMIT, error)

    def _abort_mere_readers(self) -> None:
        tokens, now_ms = self._replica.machine.access.tokens, self._local.now_ms
        limited = [
            (owner, token)
            for owner, conversation in self._by_owner.items()
            if (token := tokens.get(conversation.transaction.token)) and not token.admin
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

    def _grow(self, conversation: Conversation, size: int) -> bool:
        """Charge a transaction for memory. Returns whether it is still open."""
        transaction = conversation.transaction
        if transaction.sequenced:
            return True
        conversation.size += size and size + _STEP_OVERHEAD_BYTES
        charge = transaction.weigh(conversation.size)
        self._size += charge - conversation.charge
        conversation.charge = charge
        if conversation.size > limits.TRANSACTION_BYTES_MAX:
            error = TooLarge(f"its steps and replies exceed {limits.TRANSACTION_BYTES_MAX:,} bytes")
            self._abort(conversation, Cause.LIMIT, error)
        elif self._size > 2 * limits.OPEN_BYTES_MAX:
            self._abort(conversation, Cause.LIMIT, _aborted("memory is short"))
        return transaction.id.nonce in self._open

    def _abort(self, conversation: Conversation, cause: Cause, error: KVError) -> None:
        assert not conversation.transaction.sequenced
        self._end(conversation, cause, Reply.of_error(error, self._replica.machine.revision))

    def _end(self, conversation: Conversation, cause: Cause | None, reply: Reply) -> None:
        transaction = conversation.transaction
        self._tally.on_end(transaction.mode, cause)
        transaction.let_go()
        del self._open[transaction.id.nonce], self._by_owner[transaction.owner]
        self._size -= conversation.charge
        # This also stops a late copy of its begin.
        self._endings.remember(transaction.id.nonce, transaction.token, reply)
        if task := conversation.task:
            conversation.task = None
            self._runnable.pop(task, None)
            task.steps.close()
            for caller in task.callers:
                self._answer(caller, reply)

    def _answer(self, caller: Caller, reply: Reply) -> None:
        self._local.send(caller[0], Return(caller[1], calls.encode(reply)))


def _aborted(reason: str) -> Conflict:
    return Conflict(f"the transaction was aborted: {reason}")
