"""Tell who holds a token, and manage the tokens."""

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, Overloaded, Unauthenticated, Unavailable
from kvstore.api.operations import Command, CreateToken, MaxRate, Privilege, RevokeToken
from kvstore.auth.authenticator import Credential
from kvstore.auth.caller import Caller
from kvstore.service.context import RequestContext
from kvstore.service.core import Core
from kvstore.state.access import AccessToken
from kvstore.state.results import Outcome

_PROBE_TIMEOUT_MS = 800  # Probes commonly give up after a second.
_CONFIRMATION_MS_MAX = 1000


class TokenService:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._authenticator = core.node.authenticator
        self._waiting = 0

    @property
    def are_required(self) -> bool:
        return self._authenticator.is_on

    def find(self, credential: Credential) -> Caller | None:
        """By this node's own copy of the tokens."""
        return self._authenticator.find(credential)

    def allows(self, caller: Caller) -> bool:
        return self._authenticator.allows(caller)

    async def authenticate(self, credential: Credential, touches_keys: bool = True) -> Caller:
        """Like `find`, but a token that this node does not know is looked for in the cluster."""
        if caller := self.find(credential):
            return caller
        if self._waiting >= limits.UNKNOWN_TOKENS_MAX:  # Or strangers could crowd out real reads.
            raise Overloaded("too many requests with unknown tokens are waiting on this node")
        self._waiting += 1
        try:
            timeout_ms = 1000 * limits.TIMEOUT_S_DEFAULT if touches_keys else _PROBE_TIMEOUT_MS
            await self._learn_all_tokens(credential, timeout_ms)
        except Unavailable:
            if not touches_keys and (caller := self._authenticator.unseeded_admin(credential)):
                return caller  # The operator must be able to see why a new cluster is not up.
            raise
        finally:
            self._waiting -= 1
        if caller := self.find(credential):
            return caller
        raise Unauthenticated("the access token is unknown, revoked or expired")

    async def create(
        self, context: RequestContext, create: CreateToken, idempotency_key: bytes = b""
    ) -> Outcome:
        if Privilege.COMPACT in create.permits:
            self._core.require_level("the grant to compact")
        if any(isinstance(permit, MaxRate) for permit in create.permits):
            self._core.require_level("a token's max_rate")
        return await self._change(context, Command(create, idempotency_key))

    async def revoke(
        self, context: RequestContext, token_id: int, idempotency_key: bytes = b""
    ) -> tuple[Outcome, list[int]]:
        """Also returns the members that have not confirmed the revocation."""
        outcome = await self._change(context, Command(RevokeToken(token_id), idempotency_key))
        return outcome, await self._unconfirmed(context) if outcome.succeeded else []

    async def list_all(self, context: RequestContext) -> list[AccessToken]:
        context.caller.check_admin()
        await self._core.read_barrier(context)
        return self._authenticator.tokens()

    async def _change(self, context: RequestContext, command: Command) -> Outcome:
        if not context.caller.token:
            raise InvalidRequest("access control is off; turn it on with --admin-token-hash")
        return await self._core.write(context, command)

    async def _unconfirmed(self, context: RequestContext) -> list[int]:
        """Wait briefly for the reachable members to apply a revocation. Returns the rest."""
        index, now_ms = self._authenticator.committed, self._core.runner.now_ms
        deadline_ms = min(context.deadline_ms, now_ms() + _CONFIRMATION_MS_MAX)
        while any((behind := self._authenticator.unconfirmed(index)).values()):
            if now_ms() >= deadline_ms:
                break
            await self._core.next_tick()
        return list(behind)

    async def _learn_all_tokens(self, credential: Credential, timeout_ms: float) -> None:
        now_ms = self._core.runner.now_ms
        deadline_ms = now_ms() + timeout_ms
        # A node can learn that tokens are needed before it has the first, which may be this one.
        while not self._authenticator.is_seeded or self._authenticator.unseeded_admin(credential):
            if now_ms() >= deadline_ms:
                raise Unavailable("the admin token is not stored yet; that takes a majority")
            await self._core.next_tick()
        if await self._core.read_index(max(deadline_ms, now_ms() + _PROBE_TIMEOUT_MS)):
            raise Unavailable(
                "this node does not know the access token, and could not ask a majority in time"
            )
        self._authenticator.on_read_barrier()
