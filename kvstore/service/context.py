"""What every call on the service carries."""

from collections.abc import Callable

from msgspec import Struct

from kvstore.auth.caller import Caller
from kvstore.service.futures import Wakeup
from kvstore.usage.work import Work


def _never() -> bool:
    return False


class RequestContext(Struct, gc=False):
    caller: Caller
    deadline_ms: float  # On the node's monotonic clock.
    is_cancelled: Callable[[], bool] = _never  # Whether the client has gone.
    # A read is linearizable, unless this names the revision that a causal one must have seen.
    causal_from: int | None = None
    queued_ms: float = 0  # Set by the service: how long the request waited for a lock or a job.
    work: Work | None = None  # Set by the service, once it has counted the request.
    # If it is given, a wait for a named lock notices at once that its client has gone.
    link_change: Wakeup | None = None
