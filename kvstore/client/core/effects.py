"""Effects: the I/O that a plan asks for.

A plan is a generator that holds the logic of one call and does no I/O. It yields effects. The
client performs each, and sends the result back into the plan, or throws in what it raised.
"""

from collections.abc import Callable, Generator
from enum import Enum
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Kind(Enum):
    """What a request does, which decides what it carries and what a failure means."""

    READ = 1  # Or anything else that changes no key, such as a transaction's step.
    CAUSAL_READ = 2
    WRITE = 3
    COMMIT = 4  # Of an open transaction, whose id stands in for an idempotency key.
    STREAM = 5  # A read whose reply has no end.
    SESSION_WRITE = 6  # It has an id of its own kind, which needs no majority.
    CAUSAL_STREAM = 7


class Send(Struct, gc=False):
    """Send one request, exactly once. Gives a `Response`, or raises `NoAnswer`."""

    url: str
    method: str
    target: str
    timeout_s: float
    headers: dict[str, str] = {}
    body: bytes | None = None
    streams: bool = False  # A 200 comes back as soon as it begins, with a `stream` for its body.
    # If given, the request goes on a new connection, and only if this still holds once that is
    # made. A node closes a new connection that stays silent, so a process that is suspended just
    # after the check cannot deliver the request much later.
    is_in_time: Callable[[], bool] | None = None
    watchdog: "Watchdog | None" = None

    def check_time(self) -> None:
        if self.is_in_time and not self.is_in_time():
            raise NoAnswer(self.url, TransportFailure.UNREACHED, "it is too late to send it again")


class Link(Enum):
    """What is known of the connection on which a request waits."""

    CONNECTING = 1
    NEW = 2
    REPLACEABLE = (
        3  # A new one might fare better: it is an old one, or its host has more addresses.
    )
    WAS_IDLE = 4  # It lay idle before this request, and nothing has come on it since.

    def timed_out(self, url: str) -> "NoAnswer":
        is_unsent = self is Link.CONNECTING
        failure = TransportFailure.UNREACHED if is_unsent else TransportFailure.TIMED_OUT
        return NoAnswer(url, failure, "timed out")


class Watchdog(Protocol):
    patience_s: float
    deadline: float  # Of the whole call.

    def check(self, send: Send, link: Link) -> "Plan[None]":
        """To be run after each `patience_s` of silence. It raises `NoAnswer` to end the wait."""


class Stream(Protocol):
    url: str

    def read(self, timeout_s: float) -> Any:
        """For the client, to perform a `Read`."""

    def close(self) -> None: ...


class Response(Struct, gc=False):
    status: int
    body: bytes
    token: str | None
    context: str | None = None
    stream: Stream | None = None
    time: str | None = None  # `KV-Time`.
    # These two are given only with an error.
    retry_after: str | None = None
    is_echoed: bool = False  # It has `KV-Echo`, so it is surely a node's.


class ReadStream(Struct, gc=False):
    """Gives the next bytes of a stream, or none at its end. Raises `NoAnswer`."""

    stream: Stream
    timeout_s: float


class TransportFailure(Enum):
    REFUSED = 1  # There was no connection, so nothing was sent.
    UNREACHED = 2  # Time ran out before anything was sent.
    DROPPED = 3  # The connection broke, perhaps after the request had arrived.
    TIMED_OUT = 4  # No reply came in time. The request may have arrived.
    STALLED = 5  # Likewise, but the fault seems to be the connection's, and not the node's.


class NoAnswer(Exception):
    def __init__(self, url: str, failure: TransportFailure, cause: BaseException | str) -> None:
        while isinstance(cause, BaseException) and cause.__cause__:
            cause = cause.__cause__
        reason = getattr(cause, "strerror", None) or str(cause) or "timed out"
        if distrust := getattr(cause, "verify_message", None):
            reason = f"its certificate is refused ({distrust}); check ca=, --ca or KVSTORE_CA"
        super().__init__(f"{url}: {reason}")
        self.url = url
        self.reason = reason
        self.failure = failure

    @property
    def sent(self) -> bool:
        return self.failure not in (TransportFailure.REFUSED, TransportFailure.UNREACHED)


class Sleep(Struct, gc=False):
    seconds: float


Lane = Literal["keys", "jobs", "lists"]  # Only calls of one lane share a batch.


class SendInBatch(Struct, gc=False):
    """Run an operation in one batch with those of other calls. Gives its result."""

    operation: bytes
    kind: Kind
    lane: Lane


class RunUserFunction(Struct):
    """Call the user's function with a transaction that wraps `attempt`. Gives what it returns."""

    function: Callable[[Any], Any]
    attempt: Any


class Spawn(Struct):
    """Run a plan in the background, until it ends or the client is closed. Gives a `Job`."""

    plan: "Plan[Any]"
    is_clean_up: bool = False  # Then closing the client waits for it, and does not cancel it.


class Job(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any:
        """Once it is done, what its plan returned. Raises what its plan raised."""

    def cancel(self) -> object:
        """Have an exception thrown into its plan. This does not wait."""


class WaitForJob(Struct):
    """Wait until a job is done, for at most `seconds`."""

    job: Job
    seconds: float


class RunOrUndo(Struct, gc=False):
    """Run a plan, and give its result.

    If the caller is a task and is cancelled, the plan goes on as a job, which `undo` is given.
    """

    plan: "Plan[Any]"
    undo: "Callable[[Job], Plan[None]]"


Effect = Send | ReadStream | Sleep | SendInBatch | RunUserFunction | Spawn | WaitForJob | RunOrUndo
Plan: TypeAlias = Generator[Effect, Any, T]
