"""Keep a new kind of command out of the log while a member would stop on it."""

import re
from functools import lru_cache

from cluster.member import Member
from kvstore.api.errors import Unavailable

_LISTEN_TIMEOUTS = 3  # Long enough, from a node's start, to hear every member that is up.


def require_release(member: Member, release: str, what: str) -> None:
    """Raise `Unavailable` if a member, up or down, was last heard to run an older release."""
    local = member.local
    for node, peer in member.presence.peers.items():
        version = peer.pulse.profile.version if peer.pulse else ""
        if version and _numbers(version) < _numbers(release):
            raise Unavailable(
                f"{what} needs kvstore {release} on every member, and node {node} runs {version}; "
                "upgrade or remove it"
            )
        if not version and local.awake_ms < _LISTEN_TIMEOUTS * local.tuning.timeout_ms:
            raise Unavailable(f"this node has just started, and has yet to hear from node {node}")


@lru_cache(maxsize=16)  # Each write through etcd's API asks.
def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)[:3]]
