"""One exception for each error code. The server raises them, and the client raises them again.

A class with no code of its own only gives its parent's error the status that HTTP has for the case.
"""

from functools import lru_cache
from typing import Any, ClassVar, Self


class KVError(Exception):
    """The base of all errors. Its own code, `internal`, means that the node failed unexpectedly.

    A write may have been applied. To find out, repeat it with the same idempotency key.
    """

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InvalidRequest(KVError):
    """The request is malformed, or has an unknown field or parameter. The message names it."""

    code, status = "invalid_request", 400


class NotANumber(InvalidRequest):
    """An `add` met a value that is not a 64-bit integer, or the sum would overflow."""

    code = "not_a_number"


class TooLarge(InvalidRequest):
    """The request is past a limit. The status is 414 for its URL, and 431 for its headers.

    A proxy may have lower limits. nginx's default for a URL is 8 KiB, which holds any one name. A
    watch with two long bounds, or a long session name with a long key, needs
    `large_client_header_buffers 4 48k` from about 6,000 bytes.
    """

    code, status = "too_large", 413


class TargetTooLong(TooLarge):
    status = 414


class HeadTooLarge(TooLarge):
    status = 431


class IdempotencyMismatch(InvalidRequest):
    """The idempotency key was used for another request, or by another access token."""

    code, status = "idempotency_mismatch", 422


class MistimedWrite(InvalidRequest):
    """The time in a session write's id is too far from the cluster's. This copy was not applied."""

    code = "mistimed_write"


class Unauthenticated(KVError):
    """The access token is missing, unknown, revoked or expired."""

    code, status = "unauthenticated", 401


class Forbidden(KVError):
    """The access token may not do this, or the request has a foreign `Origin` or `Host`."""

    code, status = "forbidden", 403


class KeyNotFound(KVError):
    """There is no such key."""

    code, status = "key_not_found", 404


class LeaseNotFound(KVError):
    """The lease has ended, or never existed."""

    code, status = "lease_not_found", 404


class LockBusy(KVError):
    """The lock was not granted within the request's `wait`."""

    code, status, retryable = "lock_busy", 409, True


class WouldLoseMajority(KVError):
    """Without that member, the voters that are up would not be a majority of those left."""

    code, status = "would_lose_majority", 409


class NoSuchRoute(KVError):
    """There is no such path.

    The status is 405 if the path lacks the method, and `Allow` then lists those that it has. It is
    501 if HTTP has no such method.
    """

    code, status = "no_such_route", 404


class MethodNotAllowed(NoSuchRoute):
    status = 405

    def __init__(self, message: str, allowed: bytes) -> None:
        super().__init__(message)
        self.allowed = allowed  # For the `Allow` header.


class UnknownMethod(NoSuchRoute):
    status = 501


class Conflict(KVError):
    """The transaction was aborted and wrote nothing. Run it again from the start."""

    code, status, retryable = "conflict", 409, True

    @classmethod
    def over(cls, key: bytes, lost_to: str | None, message: str) -> Self:
        return cls(message, key=key.decode(errors="backslashreplace"), lost_to=lost_to)

    @property
    def key(self) -> str | None:
        """The key that it was aborted over, if any."""
        return self.details.get("key")

    @property
    def lost_to(self) -> str | None:
        """The transaction that won. None if a plain write did, or nobody."""
        return self.details.get("lost_to")


class Deadlock(Conflict):
    """The transaction was aborted, because it and others were waiting for each other."""

    code = "deadlock"


class TransactionLost(Conflict):
    """The transaction is no longer open, as after a timeout or a change of primary."""

    code = "transaction_lost"


class HistoryTrimmed(KVError):
    """The revision is older than the history that is kept, which starts at `oldest_revision`."""

    code, status = "history_trimmed", 410


class ForeignToken(KVError):
    """A position or a cursor is from another cluster. Start again without it."""

    code, status = "foreign_token", 410


class ConditionFailed(KVError):
    """A condition was false, so nothing was written."""

    code, status = "condition_failed", 412

    @property
    def failed(self) -> list[int]:
        """The indexes of the conditions that were false."""
        return list(self.details.get("failed", ()))


class QuotaExceeded(KVError):
    """The write changed nothing. It would have taken a prefix past its quota of bytes.

    This is the write's stored outcome, so use a new idempotency key when you try again.
    """

    code, status = "quota_exceeded", 507


class Unavailable(KVError):
    """This attempt was not applied, and never will be. Try again after `Retry-After` seconds.

    Over HTTP, it says nothing about an earlier attempt whose reply was lost. The Python client
    raises it only if no attempt of the call can have been applied.
    """

    code, status, retryable = "unavailable", 503, True


class BehindToken(Unavailable):
    """The node lacks some of what the request's position covers. Try later, or try another node."""

    code = "behind_token"


class NeedsUpgrade(Unavailable):
    """The request uses a feature that some member's release does not have."""

    code = "needs_upgrade"


class Overloaded(Unavailable):
    """The node has no room for the request now.

    Besides the limits on connections and memory, a node holds up to 20,000 waiting reads, and
    20,000 waiting writes or 128 MiB of them. It takes fewer writes while it lags. Writes with an
    idempotency key are also refused while the stored outcomes take 4 GiB.
    """

    code, status = "overloaded", 429


class RateLimited(Overloaded):
    """The access token is past its `max_rate` on the node that was asked."""

    code = "rate_limited"

    @property
    def retry_after(self) -> float:
        """The seconds until that node would take a request again."""
        return float(self.details.get("retry_after", 1))


class DiskFull(Unavailable):
    """Too many disks are too full for more data. Delete some, or give the nodes more space.

    The Python client raises it at once, without trying again.
    """

    code, status = "disk_full", 507


class OutcomeUnknown(KVError):
    """The write may have been applied. Only a repeat with the same idempotency key can tell.

    The Python client resends a write in doubt until its timeout, but for three minutes at most, so
    that no copy outlives the memory of its key. Then it raises this. Repeat the call if it had an
    `idempotency_key`, or else read to find out.
    """

    code, status, retryable = "outcome_unknown", 504, True


class ReplyForgotten(OutcomeUnknown):
    """The write was applied, at `revision`. Only its results are unknown.

    About 4 KiB are stored for a request with an idempotency key. Larger results are rebuilt for a
    repeat, by running the request again on the history without writing. This error means that they
    could not be, for one of these reasons:

    - The history no longer reaches the revisions that the request read, or searching it would take
      ten times the limit on work.
    - A batch had many different passing errors, such as missing leases, or is sent with
      `KV-Joined` while the disks are full.
    - The request's access token ended meanwhile.
    - A commit was repeated with other operations, or its last step read and then overwrote more
      than 2 KiB of the transaction's earlier writes.

    A first `condition_failed` is given again instead, with its first 1,000 `failed`.
    """

    code, retryable = "reply_forgotten", False

    @property
    def revision(self) -> int:
        return int(self.details["revision"])


def error_classes() -> list[type[KVError]]:
    classes = [KVError]
    for known in classes:
        classes += known.__subclasses__()
    return classes


@lru_cache(maxsize=64)
def error_class(code: str) -> type[KVError]:
    return next((known for known in error_classes() if known.code == code), KVError)


def quoted(text: bytes | str) -> str:
    """A user's text, short and on one line, for a message."""
    shown = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    return repr(shown if len(shown) <= 80 else shown[:77] + "...")
