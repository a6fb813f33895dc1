"""Our errors as etcd's. Clients match some of its texts, so those are kept to the letter."""

from typing import Any

from kvstore.api import errors, limits
from kvstore.api.errors import InvalidRequest, KVError, TooLarge
from kvstore.net.http2.grpc import Code
from kvstore.service.core import error_for
from kvstore.state.results import Failed, Outcome
from kvstore_cluster.waiting import Failure

NO_LEADER = "etcdserver: no leader"  # Only for a client that sent `hasleader`: it ends its watches.


class EtcdError(InvalidRequest):
    """An error that already has etcd's text and code."""

    def __init__(self, text: str, grpc_code: Code) -> None:
        super().__init__(text)
        self.grpc_code = grpc_code


_NO_MAJORITY = error_for(Failure.UNAVAILABLE).message

# The first that fits is used. Where etcd's text is empty we keep ours, which says more.
_KINDS: list[tuple[type[KVError], Code, str]] = [
    (errors.LeaseNotFound, Code.NOT_FOUND, "requested lease not found"),
    (errors.HistoryTrimmed, Code.OUT_OF_RANGE, "mvcc: required revision has been compacted"),
    (errors.Unauthenticated, Code.UNAUTHENTICATED, "invalid auth token"),
    (errors.DiskFull, Code.RESOURCE_EXHAUSTED, "mvcc: database space exceeded"),
    (errors.QuotaExceeded, Code.RESOURCE_EXHAUSTED, ""),
    (errors.RateLimited, Code.RESOURCE_EXHAUSTED, ""),
    (errors.Overloaded, Code.RESOURCE_EXHAUSTED, "too many requests"),
    # etcd's code is 14, on which clients send a request again. Here 14 means that nothing changed.
    (errors.OutcomeUnknown, Code.DEADLINE_EXCEEDED, "request timed out"),
    (errors.Forbidden, Code.PERMISSION_DENIED, "permission denied"),
    (errors.Unavailable, Code.UNAVAILABLE, ""),
    (errors.InvalidRequest, Code.INVALID_ARGUMENT, ""),
]

# What our errors mean when they come out of the commands on keys.
_NO_KEY = "key not found", Code.INVALID_ARGUMENT
ON_KEYS = {
    errors.InvalidRequest.code: ("mvcc: required revision is a future revision", Code.OUT_OF_RANGE),
    errors.ConditionFailed.code: _NO_KEY,
    errors.KeyNotFound.code: _NO_KEY,
}


def refusal(text: str, code: Code = Code.INVALID_ARGUMENT) -> KVError:
    return EtcdError(f"etcdserver: {text}", code)


def too_large() -> KVError:
    return refusal("request is too large")


def too_many_operations() -> KVError:
    return refusal("too many operations in txn request")


def too_deep() -> KVError:
    return TooLarge(f"transactions nest at most {limits.TXN_DEPTH_MAX} deep")


def unimplemented(what: str, advice: str) -> KVError:
    return EtcdError(f"kvstore does not implement {what}; {advice}", Code.UNIMPLEMENTED)


def result_of(outcome: Outcome, meanings: dict[str, tuple[str, Code]] | None = None) -> Any:
    """The result of a success. A failure is raised, as etcd's error if `meanings` has its code."""
    if not isinstance(result := outcome.result, Failed):
        return result
    if meanings and result.code in meanings:
        raise refusal(*meanings[result.code])
    raise result.error()


def translate(error: KVError) -> tuple[Code, str]:
    if isinstance(error, EtcdError):
        return error.grpc_code, error.message
    if error.message == _NO_MAJORITY:
        return Code.UNAVAILABLE, "etcdserver: request timed out"
    for kind, code, text in _KINDS:
        if isinstance(error, kind):
            return code, f"etcdserver: {text}" if text else error.message
    return Code.UNKNOWN, error.message
