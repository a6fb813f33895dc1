"""Match a reply to its request: each request has its own `KV-Echo`, which a node repeats.

HTTP matches them only by their order, so one stray reply would shift all that follow it.
"""

from itertools import count
from os import urandom

_numbers = count(int.from_bytes(urandom(6)))


def new() -> str:
    return f"{next(_numbers):x}"


def check(sent: str, received: str | None) -> None:
    """A reply with no id passes: it is a proxy's own page, or from a node of release 0.2.0."""
    if received is not None and received != sent:
        raise ConnectionError("the reply is to another request")
