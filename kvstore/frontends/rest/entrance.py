"""Let in a request whose token this node does not know, if the cluster does."""

import asyncio

from kvstore.api import limits
from kvstore.api.errors import Overloaded, Unauthenticated, Unavailable
from kvstore.auth.authenticator import hash_in
from kvstore.auth.caller import Caller
from kvstore.frontends.rest.bridge import Bridge
from kvstore.net.clock import now_ms
from kvstore.net.scheduler import in_task
from kvstore.state.access import AccessToken

_BRIEF_S = 0.8  # Probes commonly give up after a second.
_LOOK_S = 0.02


class Entrance:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._authenticator = bridge.service.authenticator
        self._waiting = 0

    async def admit(self, header: bytes, only_looks: bool) -> Caller:
        """`only_looks` is for a route, like the status, that touches no key."""
        if not header:
            raise Unauthenticated("this needs an access token: send Authorization: Bearer TOKEN")
        if self._waiting >= limits.UNKNOWN_TOKENS_MAX:  # Or strangers could crowd out real reads.
            raise Overloaded("too many requests with unknown tokens are waiting on this node")
        token_hash = hash_in(header)
        self._waiting += 1
        try:
            await self._catch_up(token_hash, _BRIEF_S if only_looks else limits.TIMEOUT_S_DEFAULT)
        except Unavailable:
            if only_looks and self._authenticator.awaits_seeding(token_hash):
                # The operator must be able to see why a new cluster does not come up.
                return Caller(AccessToken(token_hash, "admin", False, [], 0))
            raise
        finally:
            self._waiting -= 1
        if caller := self._authenticator.find(header):
            return caller
        raise Unauthenticated("the access token is unknown, revoked or expired")

    async def _catch_up(self, token_hash: bytes, timeout_s: float) -> None:
        deadline_ms = now_ms() + 1000 * timeout_s
        # Word that tokens are needed can come before the first of them, which this may be.
        while not self._authenticator.is_seeded or self._authenticator.awaits_seeding(token_hash):
            if now_ms() >= deadline_ms:
                raise Unavailable("the admin token is not stored yet; that takes a majority")
            await in_task(asyncio.sleep(_LOOK_S))
        pending = self._bridge.barrier(max(deadline_ms, now_ms() + 1000 * _BRIEF_S))
        if await pending:
            raise Unavailable(
                "this node does not know the access token, and could not ask a majority in time"
            )
        self._authenticator.on_caught_up()
