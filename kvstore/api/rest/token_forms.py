"""The JSON form of a request for an access token."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest, TooLarge
from kvstore.api.rest import requests
from kvstore.api.secrets import check_hash


class TokenGrant(requests.Form, kw_only=True):
    prefix: str | None = None
    prefix_base64: bytes | None = None
    access: Literal["read", "write"]

    def to_permit(self) -> ops.Permit:
        keys = requests.Keys(prefix=self.prefix, prefix_base64=self.prefix_base64).to_range()
        if keys is None:
            raise InvalidRequest('a grant needs a prefix; "" stands for every key')
        return ops.Permit(keys.start, self.access == "write")


class NewToken(requests.Form, kw_only=True):
    """An access token to make, with `grants` or as an `admin`.

    To let it both read and write a prefix, list the prefix twice. `compact` lets it call Compact in
    etcd's API. `max_rate` is in operations a second, and `ttl` in seconds.
    """

    name: Annotated[str, Meta(min_length=1, max_length=limits.TOKEN_NAME_CHARACTERS_MAX)]
    grants: Annotated[list[TokenGrant], Meta(max_length=limits.GRANTS_MAX)] = field(
        default_factory=list
    )
    admin: bool = False
    compact: bool = False
    ttl: requests.Ttl | None = None
    max_rate: Annotated[float, Meta(ge=limits.RATE_MIN, le=limits.RATE_MAX)] | None = None
    hash: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)] | None = None

    def to_operation(self, token_hash: str) -> ops.CreateToken:
        if self.admin and (self.grants or self.compact):
            raise InvalidRequest("an admin token may do anything, so grants would not limit it")
        try:
            check_hash(token_hash)
        except ValueError as error:
            raise InvalidRequest(f"hash: {error}") from None
        permits = list(dict.fromkeys(grant.to_permit() for grant in self.grants))
        if sum(len(permit.prefix) for permit in permits) > limits.GRANTS_BYTES_MAX:
            raise TooLarge(f"a token's prefixes are at most {limits.GRANTS_BYTES_MAX:,} bytes")
        grants: list[ops.Permit | ops.Privilege | ops.MaxRate] = [*permits]
        if self.compact:
            grants.append(ops.Privilege.COMPACT)
        if self.max_rate:
            grants.append(self.max_rate)
        ttl_ms = requests.to_ms(self.ttl or 0)
        return ops.CreateToken(bytes.fromhex(token_hash), self.name, self.admin, grants, ttl_ms)


NEW_TOKEN = msgspec.json.Decoder(NewToken)
