"""Take from an HTTP request what the service needs: its token, its deadline, and its end."""

import asyncio
from functools import lru_cache

from kvstore.api import limits
from kvstore.api.certificate_names import token_named
from kvstore.auth.authenticator import Credential
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.service.context import RequestContext

_token_named = lru_cache(limits.TOKENS_MAX)(token_named)


def context_of(
    request: Request, timeout_s: float = limits.TIMEOUT_S_DEFAULT, causal_from: int | None = None
) -> RequestContext:
    deadline_ms = now_ms() + 1000 * timeout_s
    return RequestContext(request.caller, deadline_ms, request.connection.is_closed, causal_from)


def credential_of(request: Request) -> Credential:
    """The `Authorization` header's token, or else the one that the client's certificate names."""
    if not (header := request.headers.get(b"authorization")):
        return certified_token(request.connection.transport)
    return without_bearer(header)


def without_bearer(header: bytes) -> bytes:
    """etcd's clients send the token alone."""
    return header[7:].strip() if header[:7].lower() == b"bearer " else header


def certified_token(transport: asyncio.BaseTransport) -> int:
    """The id of the token that a connection's client certificate names, or 0."""
    return _token_named(transport.get_extra_info("peer_names", ()))
