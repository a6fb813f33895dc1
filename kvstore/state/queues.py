"""The rules of queues: how a job is enqueued, taken, settled, and given up on.

Each of those changes is a record in the keys' history, with an empty key. So it has a revision and
a time, is trimmed like any other, and can be undone by a restore.

    an enqueue   has version 1 and the job's value. It stays until the job's ack is trimmed
    any other    has version 0 and the `Job` as it was before. An ack's `previous` is the enqueue

A timer that only moves a job into its line needs no record, since a restore makes the lines anew.

Whoever walks the history must pass over these records. In a transaction, an enqueue reads nothing
and a receipt is checked again at the commit, so neither needs a lock or a place in the validation
of reads.
"""

from kvstore.api import limits
from kvstore.api.errors import ConditionFailed, quoted
from kvstore.api.operations import (
    DEAD_SUFFIX,
    Ack,
    Enqueue,
    Extend,
    GiveBack,
    JobOperation,
    Retry,
    Take,
    ValueType,
)
from kvstore.state.jobs import Job, Jobs, Queue, encode
from kvstore.state.keys import Keys
from kvstore.state.leases import Leases
from kvstore.state.results import NOTHING_TAKEN, Delivery, Taken
from kvstore.state.steps import Steps

_TIMERS_MAX = 5000  # In one entry, so that writes get their turn in between.
_LOOK_AHEAD_MS = 250  # The timers are scanned at least this often, while entries come.
_BYTES = ValueType.BYTES


class Queues:
    def __init__(self, jobs: Jobs, keys: Keys, leases: Leases) -> None:
        self.hlc = self.time_ms = 0  # Of the entry that is being applied.
        self.is_behind = False  # Whether that entry had more timers due than it could run.
        self._jobs = jobs
        self._keys = keys
        self._leases = leases

    def is_current(self, queue: bytes, job_id: int, receipt: int) -> bool:
        job = self._jobs.find(job_id)
        return job is not None and job.receipt == receipt and job.queue == queue

    def store(self, operation: JobOperation) -> None:
        """Carry out an operation whose receipt is current. The caller raises the revision."""
        jobs, name = self._jobs, operation.queue
        queue = jobs.queue(name)
        if isinstance(operation, Enqueue):
            value, due_ms = operation.value, self._after(operation.delay_ms)
            job_id = self._keys.store_for_job(value, operation.type, 1, self.hlc)
            job = Job(job_id, name, len(value), operation.attempts_max, due_ms)
            self._put_last(job, queue)
        elif isinstance(operation, Ack):
            self._lift(jobs.get(operation.job), queue, is_end=True)
            jobs.delete(operation.job)
        elif isinstance(operation, Extend):
            self._lift(job := jobs.get(operation.job), queue)
            self._hide(job, queue, operation.visibility_ms)
        else:
            self._retry(jobs.get(operation.job), operation, queue)
        jobs.save_queue(name, queue)

    def take(self, take: Take) -> Steps[Taken]:
        jobs = self._jobs
        if not (queue := jobs.queue(take.queue)).ready:
            return NOTHING_TAKEN
        taken: list[Delivery] = []
        size = 0
        while queue.ready and len(taken) < take.limit and size < limits.PAGE_BYTES_MAX:
            if (job := jobs.advance_head(take.queue, queue)) is None:
                yield 1
                continue
            self._lift(job, queue)
            job.attempts, job.receipt = job.attempts + 1, self._leases.counters.next_number()
            self._hide(job, queue, take.visibility_ms)
            taken.append(Delivery(job.id, job.receipt, job.attempts))
            size += job.size
        jobs.save_queue(take.queue, queue)
        self._keys.counters.revision += 1
        if len(taken) > 1:
            yield 2 * len(taken)
        return Taken(taken)

    def give_back(self, give_back: GiveBack) -> None:
        """Undo a take that no worker has heard of. It does not count as an attempt."""
        jobs, name = self._jobs, give_back.queue
        queue = jobs.queue(name)
        held = [job_id for job_id, it in give_back.receipts if self.is_current(name, job_id, it)]
        for job in map(jobs.get, reversed(held)):
            self._lift(job, queue)
            job.attempts, job.receipt, job.due_ms = job.attempts - 1, 0, 0
            jobs.put(job, queue, self.time_ms, in_front=True)
        jobs.save_queue(name, queue)
        self._keys.counters.revision += bool(held)

    def run_timers(self) -> Steps[None]:
        """Move the jobs that are due. It precedes an entry's commands, so lines stay in order."""
        jobs, time_ms, leases = self._jobs, self.time_ms, self._leases.counters
        serial = self._keys.counters.serial
        for _, job_id, _ in (yield from jobs.timers.due(time_ms, _TIMERS_MAX)):
            job = jobs.get(job_id)
            queue = jobs.queue(name := job.queue)
            if job.receipt and leases.is_in_grace(job.taken_in, time_ms):
                jobs.lift(job, queue)
                job.due_ms, job.taken_in = leases.grace_until_ms, 0
                jobs.put(job, queue, time_ms)
            elif job.receipt and _is_spent(job):
                self._move_to_dead_letters(job, queue)
            else:
                jobs.lift(job, queue)
                jobs.put(job, queue, time_ms)
            jobs.save_queue(name, queue)
            yield 2
        self._keys.counters.revision += self._keys.counters.serial > serial
        yield from jobs.timers.look_ahead(time_ms + _LOOK_AHEAD_MS)
        self.is_behind = jobs.timers.may_be_due(time_ms)

    def _retry(self, job: Job, retry: Retry, queue: Queue) -> None:
        if _is_spent(job):
            self._move_to_dead_letters(job, queue)
        else:
            self._lift(job, queue)
            job.receipt, job.due_ms = 0, self._after(retry.delay_ms)
            self._put_last(job, queue)

    def _put_last(self, job: Job, queue: Queue) -> None:
        """If overdue jobs of its queue may still be on timers, it waits on one behind them."""
        may_overtake = self.is_behind and (queue.delayed or queue.taken)
        self._jobs.put(job, queue, self.time_ms - 1 if may_overtake else self.time_ms)

    def _move_to_dead_letters(self, job: Job, queue: Queue) -> None:
        self._lift(job, queue)
        job.queue += DEAD_SUFFIX
        job.attempts, job.receipt, job.due_ms = 0, 0, self.time_ms
        self._jobs.put(job, dead := self._jobs.queue(job.queue), self.time_ms)
        self._jobs.save_queue(job.queue, dead)

    def _hide(self, job: Job, queue: Queue, visibility_ms: int) -> None:
        job.due_ms, job.taken_in = self._after(visibility_ms), self._leases.counters.epoch
        self._jobs.put(job, queue, self.time_ms)

    def _lift(self, job: Job, queue: Queue, is_end: bool = False) -> None:
        """Like `Jobs.lift`, but it records in the history what the job was."""
        self._keys.store_for_job(encode(job), _BYTES, 0, self.hlc, job.id if is_end else 0)
        self._jobs.lift(job, queue)

    def _after(self, delay_ms: int) -> int:
        return self.time_ms + delay_ms + 1 if delay_ms else self.time_ms  # Time is rounded down.


def stale_receipt(queue: bytes) -> ConditionFailed:
    return ConditionFailed(
        f"the receipt is no longer valid for the queue {quoted(queue)}: its job was acknowledged "
        "or retried, has passed to another worker, or has become a dead letter"
    )


def _is_spent(job: Job) -> bool:
    return job.attempts >= job.attempts_max and not job.queue.endswith(DEAD_SUFFIX)
