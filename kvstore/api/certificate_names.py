"""How a certificate says which node, or which access token, it is for.

Each is a DNS name among its alternative names, which any CA can issue. Nothing looks it up.
"""

import re
from collections.abc import Iterable

_TOKEN_NAME = re.compile("kvstore-token-([0-9a-f]{16})")


def node_name(node: int) -> str:
    return f"kvstore-node-{node}"


def token_name(token_id: int) -> str:
    return f"kvstore-token-{token_id:016x}"


def token_named(names: Iterable[str]) -> int:
    """The id of the token that a certificate's names stand for, or 0 unless there is just one."""
    ids = {match[1] for match in map(_TOKEN_NAME.fullmatch, names) if match}
    return int(ids.pop(), 16) if len(ids) == 1 else 0


def is_reserved(host: str) -> bool:
    return bool(re.fullmatch("kvstore-node-[0-9]+", host) or _TOKEN_NAME.fullmatch(host))
