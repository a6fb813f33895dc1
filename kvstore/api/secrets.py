"""Access tokens: how one is made, and the hash that stands for it wherever it is stored."""

import hashlib
import secrets


def new_token() -> str:
    return "kv_" + secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
