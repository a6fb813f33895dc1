"""`/v1/tokens` and `/v1/whoami`."""

import re

from kvstore.api.errors import InvalidRequest
from kvstore.api.rest import replies, requests, token_forms
from kvstore.api.secrets import new_token, token_hash
from kvstore.frontends.responses import JSON
from kvstore.frontends.rest import encoding, exchange
from kvstore.frontends.rest.exchange import ONCE, SEEN, WRITE_STATUSES, start_read
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    parse,
    query_of,
)
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.service import Service
from kvstore.state import results

routes = Routes[Service]()

_WRITE = {"query": (WriteOptions,), "headers": ONCE, "statuses": WRITE_STATUSES}


@routes.add("POST /v1/tokens", Rule.ADMIN, "Make an access token", replies.AccessToken,
            body=token_forms.NewToken, **_WRITE)  # fmt: skip
async def create_token(service: Service, request: Request, _: bytes) -> Response:
    """Only this reply has the token itself. `created` and `expires` are Unix seconds.

    A token is never stored, so a repeat could not show it. To use `Idempotency-Key`, make the token
    yourself from 256 random bits, and send its SHA-256 in hex as `hash`.
    """
    form = requests.decode(token_forms.NEW_TOKEN, await request.read())
    if not form.hash and b"idempotency-key" in request.headers:
        raise InvalidRequest(
            "a token is never stored, so a repeat could not show it; to use Idempotency-Key, "
            "make the token yourself and send its SHA-256 as hash"
        )
    secret = "" if form.hash else new_token()
    create = form.to_operation(form.hash or token_hash(secret))
    context, seen = exchange.start_run(service, request, writes=True)
    outcome = await service.tokens.create(context, create, idempotency_key_of(request))
    if not isinstance(made := outcome.result, results.TokenCreated):
        return await exchange.respond(service, seen, outcome)
    return exchange.response_to(service, seen, outcome, encoding.token(made.token, secret))


@routes.add("GET /v1/tokens", Rule.ADMIN, "List the access tokens", replies.Tokens,
            query=(ReadOptions,), headers=SEEN)  # fmt: skip
async def list_tokens(service: Service, request: Request, _: bytes) -> Response:
    context, seen = start_read(service, request, parse(query_of(request), ReadOptions))
    tokens = await service.tokens.list_all(context)
    return exchange.show(service, seen, replies.Tokens([*map(encoding.token, tokens)]))


@routes.add("DELETE /v1/tokens/{id}", Rule.ADMIN, "Revoke an access token", replies.Revoked,
            **_WRITE)  # fmt: skip
async def revoke_token(service: Service, request: Request, token_id: bytes) -> Response:
    """`revoked` is false if there was no such token.

    `unconfirmed` has the ids of the members that have not yet said that they know.
    """
    if not re.fullmatch(b"[0-9a-f]{16}", token_id):  # Not quoted: it may be the token itself.
        raise InvalidRequest("a token's id is 16 hex digits, as the list of tokens shows it")
    context, seen = exchange.start_run(service, request, writes=True)
    key = idempotency_key_of(request)
    outcome, unconfirmed = await service.tokens.revoke(context, int(token_id, 16), key)
    if not isinstance(revoked := outcome.result, results.TokenRevoked):
        return await exchange.respond(service, seen, outcome)
    return exchange.response_to(
        service, seen, outcome, replies.Revoked(revoked.existed, unconfirmed)
    )


@routes.add("GET /v1/whoami", Rule.TOKEN, "Show the name and grants of the request's own token",
            replies.Identity)  # fmt: skip
async def whoami(_service: Service, request: Request, _: bytes) -> Response:
    token = request.caller.token
    return Response(200, JSON, replies.encode(replies.Identity(token and encoding.token(token))))
