"""Our errors as etcd's. Clients match some of its texts, so those are kept to the letter."""

from enum import IntEnum
from typing import Any

from kvstore.api import errors
from kvstore.api.errors import InvalidRequest, KVError
from kvstore.state.results import Failed, Outcome


class Code(IntEnum):
    """gRPC's."""

    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


# The first that fits is used. Where etcd's text is empty we keep ours, which says more.
_KINDS: list[tuple[type[KVError], Code, str]] = [
    (errors.LeaseNotFound, Code.NOT_FOUND, "requested lease not found"),
    (errors.HistoryTrimmed, Code.OUT_OF_RANGE, "mvcc: required revision has been compacted"),
    (errors.Unauthenticated, Code.UNAUTHENTICATED, "invalid auth token"),
    (errors.DiskFull, Code.RESOURCE_EXHAUSTED, "mvcc: database space exceeded"),
    (errors.Overloaded, Code.RESOURCE_EXHAUSTED, "too many requests"),
    # Never 503 or 14, which here promise that nothing was changed.
    (errors.OutcomeUnknown, Code.DEADLINE_EXCEEDED, "request timed out"),
    (errors.Forbidden, Code.PERMISSION_DENIED, "permission denied"),
    (errors.Unavailable, Code.UNAVAILABLE, ""),
    (errors.InvalidRequest, Code.INVALID_ARGUMENT, ""),
]

# What our errors mean when they come out of the commands that `kv` makes.
_NO_KEY = "key not found", Code.INVALID_ARGUMENT
ON_KEYS = {
    errors.InvalidRequest.code: ("mvcc: required revision is a future revision", Code.OUT_OF_RANGE),
    errors.ConditionFailed.code: _NO_KEY,
    errors.KeyNotFound.code: _NO_KEY,
}


def refusal(text: str, code: Code = Code.INVALID_ARGUMENT) -> KVError:
    return InvalidRequest(f"etcdserver: {text}", grpc_code=code)


def result_of(outcome: Outcome, meanings: dict[str, tuple[str, Code]] | None = None) -> Any:
    """The result of a success. A failure is raised, as etcd's error if `meanings` has its code."""
    if not isinstance(result := outcome.result, Failed):
        return result
    if meanings and result.code in meanings:
        raise refusal(*meanings[result.code])
    raise result.error()


def translate(error: KVError) -> tuple[Code, str]:
    if code := error.details.get("grpc_code"):
        return code, error.message
    for kind, code, text in _KINDS:
        if isinstance(error, kind):
            return code, f"etcdserver: {text}" if text else error.message
    return Code.UNKNOWN, error.message
