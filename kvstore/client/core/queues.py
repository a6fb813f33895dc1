"""Jobs, and the operations on them. `kvstore.client.core.worker` takes them."""

from typing import Generic

import msgspec
from msgspec import Struct

from kvstore.api.errors import (
    InvalidRequest,
)
from kvstore.api.paths import path_of
from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Plan
from kvstore.client.core.encoding import Duration, Json
from kvstore.client.core.sender import Sender
from kvstore.client.core.typed_values import V


class Job(Struct, Generic[V], frozen=True):
    """A job that was taken. `attempt` counts from 1, and `receipt` names this attempt."""

    queue: str
    value: V
    attempt: int
    receipt: str


class QueueDepth(Struct, frozen=True):
    """How many jobs a queue has in each state, and how many are among its dead letters."""

    name: str
    ready: int
    delayed: int
    taken: int
    dead: int


_decode_depth = msgspec.json.Decoder(QueueDepth).decode


def enqueue(queue: str, value: object, delay: Duration | None, max_attempts: int | None) -> Json:
    settings = encoding.options(delay=encoding.seconds_or_none(delay), max_attempts=max_attempts)
    return {"op": "enqueue", "queue": queue, **encoding.value_field(value), **settings}


def on_job(op: str, job: Job, **settings: object) -> Json:
    if not isinstance(job, Job):
        raise InvalidRequest(f"{op} takes a job that was taken, not {job!a:.80}")
    return {"op": op, "queue": job.queue, "receipt": job.receipt, **encoding.options(**settings)}


def retry(job: Job, delay: Duration | None) -> Json:
    return on_job("retry", job, delay=encoding.seconds_or_none(delay))


def depth(sender: Sender, queue: str) -> Plan[QueueDepth]:
    path = path_of("queues", encoding.to_bytes(queue))
    return sender.request(Kind.READ, "GET", path, None, _decode_depth)
