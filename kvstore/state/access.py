"""Access tokens. They are few, and every request needs one, so all are also kept in memory.

    meta["token/", id]    -> AccessToken
    meta["seeded/", hash] -> that a node's setting has had its one turn at making an admin token
    meta["revoked/", id]  -> that it may never come back

They share `meta` so that a state of format 1 needs no new table. Once a token has been seeded,
access control is on for good.
"""

from math import inf

import msgspec
from msgspec import Raw, Struct

from kvstore.api import limits
from kvstore.api.errors import Conflict, InvalidRequest, KVError, Unauthenticated, Unavailable
from kvstore.api.operations import CreateToken, MaxRate, Permit, Privilege, Range
from kvstore.storage.tables import Table

_TOKEN, _SEEDED, _REVOKED = b"token/", b"seeded/", b"revoked/"


class AccessToken(Struct, array_like=True, frozen=True):
    hash: bytes
    name: str
    admin: bool
    permits: list[Permit | Privilege | MaxRate]
    created_ms: int
    expires_ms: int = 0  # In Unix time, like `created_ms`.

    @property
    def prefix_permits(self) -> list[Permit]:
        return [permit for permit in self.permits if isinstance(permit, Permit)]

    @property
    def may_compact(self) -> bool:
        return Privilege.COMPACT in self.permits

    @property
    def max_rate(self) -> float:
        """0 if it has none."""
        return next((it for it in self.permits if isinstance(it, MaxRate)), 0)

    def has_expired(self, clock_ms: float) -> bool:
        return 0 < self.expires_ms <= clock_ms


class AuthorizedCommand(Struct, array_like=True, tag=20, tag_field="op", gc=False):
    """An encoded `Command`, which takes effect only if its token has not ended by then."""

    token: int
    command: Raw
    leases: tuple[int, ...] = ()  # Those that it uses, and that must be the token's own.


def id_of(token_hash: bytes) -> int:
    return int.from_bytes(token_hash[:8]) or 1  # 0 stands for no token.


def new_token(create: CreateToken, now_ms: int) -> AccessToken:
    expires_ms = create.ttl_ms and now_ms + create.ttl_ms
    return AccessToken(create.hash, create.name, create.admin, create.permits, now_ms, expires_ms)


def refusal(token_id: int) -> KVError:
    """For a request that was let in, with that token or none, and now would not be."""
    if token_id:
        return Unauthenticated("the access token has been revoked, or has expired")
    return Unavailable("access control has just been turned on; ask again, with a token")


class Access:
    def __init__(self, meta: Table) -> None:
        self._meta = meta
        self.seeded = {key[len(_SEEDED) :] for key, _ in meta.items(Range.of_prefix(_SEEDED))}
        decode = msgspec.msgpack.Decoder(AccessToken).decode
        stored = map(decode, meta.values(Range.of_prefix(_TOKEN)) if self.seeded else ())
        self.tokens = {id_of(token.hash): token for token in stored}
        self.changes = 0
        self.next_expiry_ms = self._first_expiry_ms()

    def admits(self, token_id: int) -> bool:
        return token_id in self.tokens or not self.seeded

    def name_of(self, token_id: int) -> str:
        """It is empty if there is no such token, or no longer."""
        return self.tokens[token_id].name if token_id in self.tokens else ""

    def check_transaction(self, token_id: int) -> None:
        if not self.admits(token_id):
            raise Conflict(f"the transaction was aborted: {refusal(token_id).message}")

    def revoke(self, token_id: int) -> bool:
        """Returns whether there was such a token."""
        if existed := token_id in self.tokens:
            self._remove([token_id])
            self._meta.rows[_REVOKED + token_id.to_bytes(8)] = b"."
        return existed

    def seed(self, token_hash: bytes, now_ms: int) -> AccessToken | None:
        """Make the admin token that a node's setting names, unless that was ever done."""
        if token_hash not in self.seeded:
            self.seeded.add(token_hash)
            self._meta.rows[_SEEDED + token_hash] = b"."
            if not (id_of(token_hash) in self.tokens or self._was_revoked(token_hash)):
                self._add(token := AccessToken(token_hash, "admin", True, [], now_ms))
                return token
        return None

    def expire(self, clock_ms: int) -> list[AccessToken]:
        if self.next_expiry_ms > clock_ms:
            return []
        expired = [token for token in self.tokens.values() if token.has_expired(clock_ms)]
        self._remove([id_of(token.hash) for token in expired])
        return expired

    def create(self, create: CreateToken, now_ms: int) -> AccessToken:
        if id_of(create.hash) in self.tokens:
            raise InvalidRequest("there is already a token with that hash")
        if self._was_revoked(create.hash):  # A node that lags would give it its old grants.
            raise InvalidRequest("the token with that hash was revoked; make a new one")
        if len(self.tokens) >= limits.TOKENS_MAX:
            raise InvalidRequest(f"there are {limits.TOKENS_MAX:,} tokens; revoke some")
        self._add(token := new_token(create, now_ms))
        return token

    def forbid(self, token_id: int) -> None:
        """Revoke a token even if it is not known yet. For a restore only."""
        self.revoke(token_id)
        self._meta.rows[_REVOKED + token_id.to_bytes(8)] = b"."

    def merge(self, other: "Access") -> None:
        """Add another state's tokens, except any that either has revoked. For a restore only."""
        for prefix in (_SEEDED, _REVOKED):
            for key, row in other._meta.items(Range.of_prefix(prefix)):
                self._meta.rows[key] = row
        self.seeded |= other.seeded
        for token_id, token in other.tokens.items():
            if token.created_ms >= self.tokens.get(token_id, token).created_ms:
                self._add(token)
        self._remove([id for id, token in self.tokens.items() if self._was_revoked(token.hash)])

    def _was_revoked(self, token_hash: bytes) -> bool:
        return bool(self._meta.get(_REVOKED + id_of(token_hash).to_bytes(8)))

    def _add(self, token: AccessToken) -> None:
        self.tokens[token_id := id_of(token.hash)] = token
        self._meta.rows[_TOKEN + token_id.to_bytes(8)] = msgspec.msgpack.encode(token)
        self.changes += 1
        self.next_expiry_ms = min(self.next_expiry_ms, token.expires_ms or inf)

    def _remove(self, token_ids: list[int]) -> None:
        for token_id in token_ids:
            del self.tokens[token_id]
            self._meta.delete(_TOKEN + token_id.to_bytes(8))
        self.changes += 1
        self.next_expiry_ms = self._first_expiry_ms()

    def _first_expiry_ms(self) -> float:
        return min((token.expires_ms or inf for token in self.tokens.values()), default=inf)
