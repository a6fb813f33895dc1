"""The calls on access tokens. They need an admin token."""

from collections.abc import Iterable
from math import isfinite

import msgspec

from kvstore.api.paths import path_of
from kvstore.api.secrets import new_token, token_hash
from kvstore.api.values import text_or_base64
from kvstore.client.core.effects import Kind, Plan
from kvstore.client.core.encoding import Duration, Json, Key, seconds_or_none, to_bytes, to_prefix
from kvstore.client.core.sender import Sender
from kvstore.client.results import Revocation, decode_object


class TokenPlans:
    sender: Sender

    def create_token(
        self,
        name: str,
        *,
        read: str | bytes | Iterable[Key] = (),
        write: str | bytes | Iterable[Key] = (),
        compact: bool = False,
        admin: bool = False,
        max_rate: float | None = None,
        ttl: Duration | None = None,
    ) -> Plan[Json]:
        """Make a token that may `read` and `write` these prefixes, and ends after `ttl` seconds.

        Neither implies the other. The result's `token` is the secret, which only this call shows.
        With `compact`, it may also call Compact in etcd's API. `max_rate` limits its operations a
        second on each node.
        """
        secret = new_token()  # Made here, so that a retry asks for the very same token.
        grants = _grants(read, "read") + _grants(write, "write")
        form = {"name": name, "grants": grants, "admin": admin, "ttl": seconds_or_none(ttl)}
        if compact:  # Release 0.2.0 refuses the field.
            form["compact"] = True
        if max_rate is not None:
            form["max_rate"] = max_rate if isfinite(max_rate) else 0  # JSON would make it null.
        body = msgspec.json.encode(form | {"hash": token_hash(secret)})
        made = yield from self.sender.request(Kind.WRITE, "POST", "/v1/tokens", body, decode_object)
        return {"token": secret} | made

    def tokens(self) -> Plan[list[Json]]:
        """Each token's `id`, `name`, `admin`, `grants`, `compact`, `max_rate` and times."""
        reply = yield from self.sender.request(Kind.READ, "GET", "/v1/tokens", None, decode_object)
        return list(reply["tokens"])

    def revoke_token(self, id: str) -> Plan[Revocation]:
        """End a token, with its watches and transactions."""
        path = path_of("tokens", to_bytes(id))
        reply = yield from self.sender.request(Kind.WRITE, "DELETE", path, None, decode_object)
        return Revocation(reply["revoked"], reply.get("unconfirmed"))


def _grants(prefixes: str | bytes | Iterable[Key], access: str) -> list[Json]:
    return [
        text_or_base64("prefix", to_prefix(prefix)) | {"access": access}
        for prefix in ([prefixes] if isinstance(prefixes, str | bytes) else prefixes)
    ]
