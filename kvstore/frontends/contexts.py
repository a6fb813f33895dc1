"""Take from an HTTP request what the service needs: its token, its deadline, and its end."""

from kvstore.api import limits
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.service.context import RequestContext


def context_of(
    request: Request, timeout_s: float = limits.TIMEOUT_S_DEFAULT, causal_from: int | None = None
) -> RequestContext:
    deadline_ms = now_ms() + 1000 * timeout_s
    return RequestContext(request.caller, deadline_ms, request.connection.is_closed, causal_from)


def secret_of(request: Request) -> bytes:
    """The token in the `Authorization` header, which etcd's clients send with no `Bearer`."""
    header = request.headers.get(b"authorization", b"")
    return header[7:].strip() if header[:7].lower() == b"bearer " else header
