"""Handlers for `/v1/tokens`."""

import asyncio
import re

import orjson

from kvstore.api.errors import InvalidRequest
from kvstore.api.operations import RevokeToken, TokenChange
from kvstore.api.rest import requests, token_forms
from kvstore.api.secrets import new_token, token_hash
from kvstore.frontends.rest.bridge import Bridge
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    parse,
    query_of,
    refuse_preconditions,
)
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.net.scheduler import in_task
from kvstore.state.replies import Reply

_CONFIRMATION_MS_MAX = 1000
_LOOK_S = 0.01


class TokenHandlers:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._authenticator = bridge.service.authenticator

    async def create(self, request: Request, _: bytes) -> Response:
        form = requests.decode(token_forms.NEW_TOKEN, await request.read())
        if form.hash:
            return await self._change(request, form.to_operation(form.hash))
        if b"idempotency-key" in request.headers:
            raise InvalidRequest(
                "a token is never stored, so a repeat could not show it; to use Idempotency-Key, "
                "make the token yourself and send its SHA-256 as hash"
            )
        secret = new_token()
        response = await self._change(request, form.to_operation(token_hash(secret)))
        if response.status == 200:
            response.body = orjson.dumps({"token": secret} | orjson.loads(response.body))
        return response

    async def list(self, request: Request, _: bytes) -> Response:
        bridge, seen = self._bridge, self._bridge.seen_by(request)
        await bridge.catch_up(request, parse(query_of(request), ReadOptions), seen)
        body = orjson.dumps({"tokens": [token.to_json() for token in self._authenticator.tokens()]})
        return bridge.respond(Reply(200, bridge.service.revision, body), seen)

    async def revoke(self, request: Request, token_id: bytes) -> Response:
        if not re.fullmatch(b"[0-9a-f]{16}", token_id):  # Not quoted: it may be the token itself.
            raise InvalidRequest("a token's id is 16 hex digits, as the list of tokens shows it")
        deadline_ms = now_ms() + 1000 * parse(query_of(request), WriteOptions).timeout
        response = await self._change(request, RevokeToken(int(token_id, 16)))
        if response.status == 200:
            nodes = await self._unconfirmed(min(deadline_ms, now_ms() + _CONFIRMATION_MS_MAX))
            response.body = orjson.dumps(orjson.loads(response.body) | {"unconfirmed": nodes})
        return response

    async def _unconfirmed(self, deadline_ms: float) -> tuple[int, ...]:
        """Wait for the members that can be heard. One that is down or cut off delays nothing."""
        index = self._authenticator.committed
        while any((behind := self._authenticator.unconfirmed(index)).values()):
            if now_ms() >= deadline_ms:
                break
            await in_task(asyncio.sleep(_LOOK_S))
        return tuple(behind)

    async def _change(self, request: Request, change: TokenChange) -> Response:
        refuse_preconditions(request)
        options = parse(query_of(request), WriteOptions)
        if not request.caller.token:
            raise InvalidRequest("access control is off; turn it on with --admin-token-hash")
        return await self._bridge.write(request, change, options.timeout)
