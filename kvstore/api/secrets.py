"""Access tokens: how one is made, and the hash that stands for it wherever it is stored.

The imports are late because they load OpenSSL, which would slow every command's start-up.
"""


def new_token() -> str:
    import secrets

    return "kv_" + secrets.token_urlsafe(32)


def token_hash(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    import hashlib

    return hashlib.sha256(token.encode()).hexdigest()


def check_hash(text: str) -> None:
    """A script that hashes a variable which is not set would let in whoever sends no token."""
    if text == token_hash(""):
        raise ValueError("that is the SHA-256 of an empty token, which would let anyone in")
