"""Where each job of a queue is: in its queue's line if it is ready, and otherwise on a timer.

    jobs[id]               -> Job     its id is the serial of the history record that has its value
    job_lines[name, place] -> id      the ready jobs of a queue, in the order that they fell due
    job_timers[time, id]              when a delayed job falls due, or a taken one comes back
    queues[name]           -> Queue   only while it has a job

A line is read only by looking up its first place, so a queue's length and its past cost nothing.
`kvstore.state.queues` has the rules by which jobs move.

Jobs have tables of their own, so that no list, count or range delete has to hide them. Timers run
at the start of each entry, before its commands, so jobs join a line in the order that they fell
due.
"""

import msgspec
from msgspec import Struct

from kvstore.api.operations import DEAD_SUFFIX, Range
from kvstore.state.leases import Leases
from kvstore.state.quotas import Quotas
from kvstore.state.schedule import Schedule
from kvstore.state.steps import Steps
from kvstore.storage.errors import Damaged
from kvstore.storage.tables import Tables

_FIRST_PLACE = 1 << 31  # So that there is room in front of it.


class Job(Struct, array_like=True, gc=False):
    id: int
    queue: bytes
    size: int  # Of its value.
    attempts_max: int
    due_ms: int  # In log time.
    attempts: int = 0
    receipt: int = 0  # Of its last take, until it is retried. It outlasts the visibility.
    taken_in: int = 0  # The epoch of its last take or extension; 0 once it has had its grace.
    place: int = 0  # In its queue's line, or 0 while it is on a timer.

    @property
    def stored_bytes(self) -> int:
        """What it counts toward a quota. The name of its queue stands for a key."""
        return len(self.queue) + self.size


class Depth(Struct, array_like=True, gc=False):
    ready: int = 0
    delayed: int = 0
    taken: int = 0

    @property
    def total(self) -> int:
        return self.ready + self.delayed + self.taken


class Queue(Depth):
    """Its line is from `head` up to `tail`. A job that is settled late leaves an empty place."""

    head: int = _FIRST_PLACE
    tail: int = _FIRST_PLACE
    stored_bytes: int = 0


class Counters(Depth):
    """Of all queues together."""

    dead: int = 0


encode = msgspec.msgpack.Encoder().encode
decode_job = msgspec.msgpack.Decoder(Job).decode
_decode_queue = msgspec.msgpack.Decoder(Queue).decode


class Jobs:
    """A caller gets a `queue`, moves jobs with `lift` and `put`, and then calls `save_queue`."""

    def __init__(
        self,
        tables: Tables,
        counters: Counters,
        leases: Leases,
        quotas: Quotas,
        starts: dict[str, int],
    ) -> None:
        self.counters = counters
        self.timers = Schedule(tables.open("job_timers"), starts)
        self.table = tables.open("jobs")
        self.filled: dict[bytes, None] = {}  # Queues that got a ready job. The node takes these.
        self._lines = tables.open("job_lines")
        self._queues = tables.open("queues")
        self._quotas = quotas
        self._digested = leases.counters.digested

    @property
    def has_timers(self) -> bool:
        return bool(self.counters.delayed or self.counters.taken)

    def find(self, job_id: int) -> Job | None:
        row = self.table.get(job_id.to_bytes(8))
        return decode_job(row) if row else None

    def get(self, job_id: int) -> Job:
        if (row := self.table.get(job_id.to_bytes(8))) is None:
            raise Damaged(f"the state is damaged: job {job_id} is missing")
        return decode_job(row)

    def queue(self, name: bytes) -> Queue:
        row = self._queues.get(name)
        return _decode_queue(row) if row else Queue()

    def bytes_in(self, names: Range) -> Steps[int]:
        """Of the jobs in all the queues of a range."""
        total = 0
        for rows in self._queues.chunks(names):
            total += sum(_decode_queue(row).stored_bytes for row in rows.values())
            yield 1 + len(rows)
        return total

    def save_queue(self, name: bytes, queue: Queue) -> None:
        self._queues.rows[name] = encode(queue) if queue.total else b""

    def advance_head(self, name: bytes, queue: Queue) -> Job | None:
        """Pass the first place of a line, and return the job there, which the caller must lift."""
        assert queue.head < queue.tail
        row = self._lines.get(name + queue.head.to_bytes(8))
        queue.head += 1
        return self.get(int.from_bytes(row)) if row else None

    def lift(self, job: Job, queue: Queue) -> None:
        """Take a job out of its line or off its timer. `put` or `delete` must follow."""
        self._count(job, queue, -1)
        if job.place:
            self._lines.delete(job.queue + job.place.to_bytes(8))
        else:
            self.timers.remove(job.due_ms, job.id)

    def put(self, job: Job, queue: Queue, time_ms: int, in_front: bool = False) -> None:
        """Put a job in its line if it is due, and otherwise on a timer."""
        if job.due_ms > time_ms:
            job.place = 0
            self.timers.add(job.due_ms, job.id, b".")
        else:
            if in_front:
                job.place = queue.head = queue.head - 1
            else:
                job.place, queue.tail = queue.tail, queue.tail + 1
            self._lines.rows[job.queue + job.place.to_bytes(8)] = job.id.to_bytes(8)
            self.filled[job.queue] = None
        self._count(job, queue, 1)
        self.table.rows[job.id.to_bytes(8)] = self._digested(encode(job))

    def delete(self, job_id: int) -> None:
        self.table.delete(job_id.to_bytes(8))

    def _count(self, job: Job, queue: Queue, change: int) -> None:
        counters, size = self.counters, change * job.stored_bytes
        queue.stored_bytes += size
        if self._quotas.all:
            self._quotas.add(job.queue, size)
        if job.place:
            queue.ready += change
            counters.ready += change
        elif job.receipt:
            queue.taken += change
            counters.taken += change
        else:
            queue.delayed += change
            counters.delayed += change
        if job.queue.endswith(DEAD_SUFFIX):
            counters.dead += change
