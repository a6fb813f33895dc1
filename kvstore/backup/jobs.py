"""What a restore does to queues: it undoes changes to jobs, and ends every receipt."""

from kvstore.api.operations import END, Range
from kvstore.state.jobs import Jobs, decode_job
from kvstore.state.keys import Record
from kvstore.state.steps import Steps


def undo(jobs: Jobs, serial: int, record: Record) -> None:
    """Take back a job's change. Its line and its timer are wrong until `line_up`."""
    if record.version:
        jobs.delete(serial)
    else:
        jobs.table.rows[decode_job(record.value).id.to_bytes(8)] = record.value


def line_up(jobs: Jobs, time_ms: int) -> Steps[None]:
    """Fill the lines and timers, which must be empty. Jobs that were taken go first."""
    counters = jobs.counters
    counters.ready = counters.delayed = counters.taken = counters.dead = 0
    stored = map(decode_job, jobs.table.values(Range(b"", END)))
    for due_ms, job_id in sorted((0 if job.receipt else job.due_ms, job.id) for job in stored):
        job = jobs.get(job_id)
        job.due_ms, job.receipt = due_ms, 0
        jobs.put(job, queue := jobs.queue(job.queue), time_ms)
        jobs.save_queue(job.queue, queue)
        yield 1
