"""Take one job after another, and keep each extended while it is worked on."""

from contextlib import suppress
from math import inf
from time import monotonic

import msgspec
from msgspec import Struct

from kvstore.api.errors import (
    ConditionFailed,
    InvalidRequest,
    KVError,
    NeedsUpgrade,
    OutcomeUnknown,
    Unavailable,
    quoted,
)
from kvstore.api.paths import path_of
from kvstore.client import results
from kvstore.client.core import effects, encoding
from kvstore.client.core.effects import Kind, Plan, Sleep, Spawn
from kvstore.client.core.encoding import Duration, Json, encode
from kvstore.client.core.queues import Job, on_job, retry
from kvstore.client.core.sender import Sender
from kvstore.client.core.typed_values import Reader

_ASK_EVERY_S = 5  # A long wait cannot be told from a dead connection, so it is made of short ones.
_EXTEND_EVERY = 0.25  # As a share of the visibility.
_RETRY_PAUSE_S = 0.05


class WireJob(results.WireEntry, gc=False):
    attempt: int = 0
    receipt: str = ""


class _Taken(Struct):
    jobs: list[WireJob]


_decode_taken = msgspec.json.Decoder(_Taken).decode


class Worker:
    """Call `next_job` for each job, which ends the extending of the last, and `stop` at the end."""

    def __init__(
        self,
        sender: Sender,
        queue: str,
        visibility: Duration,
        wait: Duration | None,
        reader: Reader | None = None,
    ) -> None:
        visibility_s, wait_s = encoding.seconds(visibility), encoding.seconds_or_none(wait)
        if not 0 < visibility_s < inf:
            raise InvalidRequest(f"visibility is a number of seconds above 0, not {visibility_s!r}")
        if wait_s is not None and not wait_s >= 0:
            raise InvalidRequest(f"wait is a number of seconds, or None, not {wait_s!r}")
        self._sender = sender
        self._queue = queue
        self._reader = reader
        self._path = path_of("queues", encoding.to_bytes(queue) + b"/take")
        self._visibility_s = visibility_s
        self._wait_s = inf if wait_s is None else wait_s
        self._job: Job | None = None
        self._extend_at = 0.0
        self._extender: effects.Job | None = None

    def next_job(self) -> Plan[Job | None]:
        """None means that the wait is over, or that the client was closed."""
        self._job = None
        if self._extender is None:
            self._extender = yield Spawn(self._keep_extending())
        give_up_at = monotonic() + self._wait_s
        while taken := (yield from self._take_by(give_up_at)):
            taken.key = self._queue  # What `WrongType` names.
            try:
                value = taken.to_value(self._reader)
            except Exception as error:  # A model's own validator may raise anything.
                yield from self._fail(Job(self._queue, None, taken.attempt, taken.receipt), error)
                continue
            job = Job(self._queue, value, taken.attempt, taken.receipt)
            self._extend_at, self._job = monotonic() + _EXTEND_EVERY * self._visibility_s, job
            return job
        return None

    def stop(self) -> None:
        self._job = None
        if self._extender:
            self._extender.cancel()

    def take(self) -> Plan[WireJob | None]:
        """Wait for a job, through any failures that leave time to go on. It is not extended."""
        return self._take_by(monotonic() + self._wait_s)

    def _take_by(self, give_up_at: float) -> Plan[WireJob | None]:
        while not self._is_closed():
            try:
                left_s = max(0, give_up_at - monotonic())
                if jobs := (yield from self._ask(min(left_s, _ASK_EVERY_S))):
                    return jobs[0]
                if left_s <= _ASK_EVERY_S:
                    break
            except (Unavailable, OutcomeUnknown) as error:
                may_pass = self._sender.members.ever_answered and not isinstance(
                    error, NeedsUpgrade
                )
                if not (self._is_closed() or (may_pass and monotonic() < give_up_at)):
                    raise
                yield Sleep(_RETRY_PAUSE_S)
        return None

    def _ask(self, wait_s: float) -> Plan[list[WireJob]]:
        def refuse_if_closed(problem: Exception, in_doubt: bool) -> None:
            if self._is_closed():
                raise Unavailable("the client was closed")

        taken = yield from self._sender.request(
            Kind.WRITE,
            "POST",
            self._path,
            encode({"wait": wait_s, "visibility": self._visibility_s}),
            _decode_taken,
            deadline=monotonic() + wait_s + self._sender.timeout_s,
            long_poll_s=wait_s,
            before_resend=refuse_if_closed,
        )
        return taken.jobs

    def _fail(self, job: Job, error: Exception) -> Plan[None]:
        """Give back a job whose value cannot be read.

        The delay gives a newer worker a chance to take it. It also keeps a loop over dead letters,
        whose attempts have no limit, from spinning.
        """
        import logging  # At the top, it would slow the start of every command.

        logging.getLogger("kvstore").warning(
            "attempt %d at a job in the queue %s failed: %s",
            job.attempt,
            quoted(job.queue),
            error,
            exc_info=None if isinstance(error, KVError) else error,
        )
        delay_s = min(2 ** (job.attempt - 1), self._visibility_s)
        with suppress(KVError):  # Then the job comes back when its visibility runs out.
            yield from self._send(retry(job, delay_s), self._sender.timeout_s)

    def _is_closed(self) -> bool:
        return self._extender is not None and self._extender.done()

    def _keep_extending(self) -> Plan[None]:
        every_s, ended = _EXTEND_EVERY * self._visibility_s, None
        while True:
            if (job := self._job) is None or job is ended:
                yield Sleep(every_s)
            elif (due_s := self._extend_at - monotonic()) > 0:
                yield Sleep(due_s)
            else:
                try:
                    yield from self._extend(job, min(every_s, self._sender.timeout_s))
                except ConditionFailed:  # It was settled, or has passed to another worker.
                    ended = job
                except KVError:
                    yield Sleep(_RETRY_PAUSE_S)

    def _extend(self, job: Job, timeout_s: float) -> Plan[None]:
        sent_at = monotonic()
        yield from self._send(on_job("extend", job, visibility=self._visibility_s), timeout_s)
        if job is self._job:
            self._extend_at = sent_at + _EXTEND_EVERY * self._visibility_s

    def _send(self, operation: Json, timeout_s: float) -> Plan[object]:
        """It needs no idempotency key, because a repeated `extend` or `retry` does no harm."""
        body, deadline = encode({"then": [operation]}), monotonic() + timeout_s
        return self._sender.request(
            Kind.READ, "POST", "/v1/txn", body, results.decode_result, deadline=deadline
        )
