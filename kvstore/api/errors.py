"""One exception for each error code. The server raises them, and the client raises them again.

A class with no code of its own only gives its parent's error the status that HTTP has for the case.
"""

from functools import lru_cache
from typing import Any, ClassVar, Self


class KVError(Exception):
    """The base of all errors. Itself it stands for `internal`: a write may have been applied."""

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InvalidRequest(KVError):
    code, status = "invalid_request", 400


class NotANumber(InvalidRequest):
    code = "not_a_number"


class TooLarge(InvalidRequest):
    code, status = "too_large", 413


class TargetTooLong(TooLarge):
    status = 414


class HeadTooLarge(TooLarge):
    status = 431


class IdempotencyMismatch(InvalidRequest):
    code, status = "idempotency_mismatch", 422


class MistimedWrite(InvalidRequest):
    """The time in a session write's id is too far from the cluster's. This copy was not applied."""

    code = "mistimed_write"


class Unauthenticated(KVError):
    """The access token is missing, unknown, revoked or expired."""

    code, status = "unauthenticated", 401


class Forbidden(KVError):
    code, status = "forbidden", 403


class KeyNotFound(KVError):
    code, status = "key_not_found", 404


class LeaseNotFound(KVError):
    code, status = "lease_not_found", 404


class LockBusy(KVError):
    code, status, retryable = "lock_busy", 409, True


class WouldLoseMajority(KVError):
    code, status = "would_lose_majority", 409


class NoSuchRoute(KVError):
    code, status = "no_such_route", 404


class MethodNotAllowed(NoSuchRoute):
    status = 405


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
    code = "deadlock"


class TransactionLost(Conflict):
    code = "transaction_lost"


class HistoryTrimmed(KVError):
    code, status = "history_trimmed", 410


class ForeignToken(KVError):
    code, status = "foreign_token", 410


class ConditionFailed(KVError):
    code, status = "condition_failed", 412

    @property
    def failed(self) -> list[int]:
        """The indexes of the conditions that were false."""
        return list(self.details.get("failed", ()))


class QuotaExceeded(KVError):
    """The write changed nothing. It would have taken a prefix past its quota of bytes."""

    code, status = "quota_exceeded", 507


class Unavailable(KVError):
    """This attempt was not applied, and never will be."""

    code, status, retryable = "unavailable", 503, True


class BehindToken(Unavailable):
    code = "behind_token"


class NeedsUpgrade(Unavailable):
    """The request uses a feature that some member's release does not have."""

    code = "needs_upgrade"


class Overloaded(Unavailable):
    code, status = "overloaded", 429


class RateLimited(Overloaded):
    """The access token is past its `max_rate` on the node that was asked."""

    code = "rate_limited"

    @property
    def retry_after(self) -> float:
        """The seconds until that node would take a request again."""
        return float(self.details.get("retry_after", 1))


class DiskFull(Unavailable):
    code, status = "disk_full", 507


class OutcomeUnknown(KVError):
    """The write may have been applied. Only a repeat with the same idempotency key can tell."""

    code, status, retryable = "outcome_unknown", 504, True


class ReplyForgotten(OutcomeUnknown):
    """The write was applied, at `revision`. Only its results are unknown."""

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
