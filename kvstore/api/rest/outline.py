"""Count the parts of a large JSON request before any of them is built.

A form takes fifty times the memory of the `{},` that stands for it, so a body within its limit
could take a gigabyte before its operations and conditions were counted.
"""

from contextvars import ContextVar
from itertools import count

import msgspec
from msgspec import field

from kvstore.api import limits
from kvstore.api.errors import TooLarge

_PARTS_MAX = 4 * limits.OPERATIONS_MAX + 1  # Operations, conditions, locks, releases; and the body.
HARMLESS_COMMAS = 100_000
_counter: ContextVar["count[int]"] = ContextVar("counter")


class _Part(msgspec.Struct, gc=False):
    """Has every field in which forms nest. The others are skipped, which builds nothing."""

    conditions: "list[_Part] | None" = field(name="if", default=None)
    then: "list[_Part] | None" = None
    otherwise: "list[_Part] | None" = field(name="else", default=None)
    ops: "list[_Part] | None" = None
    lock: "list[_Part] | str | None" = None
    release: "list[_Part] | None" = None

    def __post_init__(self) -> None:
        if next(_counter.get()) > _PARTS_MAX:
            raise too_many_parts()


_decode = msgspec.json.Decoder(_Part).decode


def check(body: bytes | msgspec.Raw) -> None:
    """Raises `TooLarge`, or what decoding a form can."""
    if len(body) > HARMLESS_COMMAS and bytes(body).count(b",") > HARMLESS_COMMAS:
        _counter.set(count(1))
        _decode(body)


def too_many_parts() -> TooLarge:
    most = f"{limits.OPERATIONS_MAX:,}"
    return TooLarge(f"a request holds at most {most} operations and {most} conditions")
