"""What a node asks of the primary for its clients. Each call is safe to repeat."""

import re
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from kvstore.api import range_ends
from kvstore.api.errors import Forbidden, InvalidRequest, quoted
from kvstore.api.operations import Range, Txn
from kvstore.state.packing import Packed

# Only what `__str__` writes, so that an id has one spelling. The time is padded to ten digits.
_NUMBER, _TIME = "(0|[1-9a-f][0-9a-f]{0,15})", "([0-9a-f]{10}|[1-9a-f][0-9a-f]{10,15})"
_ID = re.compile(f"{_NUMBER}-{_NUMBER}-{_TIME}-{_NUMBER}")


class TransactionId(NamedTuple):
    cluster: int
    epoch: int  # It lives and commits in this one, or not at all.
    began_ms: int  # In log time, so that any primary can tell whether its outcome is still kept.
    nonce: int

    def __str__(self) -> str:
        return "%x-%x-%010x-%x" % self  # noqa: UP031 (it is the quickest way)

    @classmethod
    def parse(cls, text: str) -> "TransactionId":
        if not (match := _ID.fullmatch(text)):
            raise InvalidRequest(f"{quoted(text)} is not a transaction's id")
        cluster, epoch, began_ms, nonce = match.groups()
        return cls(int(cluster, 16), int(epoch, 16), int(began_ms, 16), int(nonce, 16))


class Mode(StrEnum):
    OPTIMISTIC = "optimistic"
    TWO_PHASE = "2pl"
    TIMESTAMP = "timestamp"


class TransactionStep(Struct, array_like=True):
    number: int  # The client's, or else a random negative one: a repeat has the same.
    work: Txn
    release: list[bytes | Range] = []
    commit: bool = False
    leases: tuple[int, ...] = ()  # Those that it uses, and that must be the token's own.


class Begin(Struct, array_like=True, tag="Begin"):
    nonce: int
    mode: Mode
    step: TransactionStep
    shared: list[bytes | Range] = []
    exclusive: list[bytes | Range] = []
    timeout_ms: float | None = None
    idle_timeout_ms: float | None = None
    token: int = 0  # The id of the access token, if any. The transaction belongs to it.


class Continue(Struct, array_like=True, tag="Continue"):
    transaction: TransactionId
    step: TransactionStep
    token: int = 0


class Abort(Struct, array_like=True, tag="Abort"):
    transaction: TransactionId
    token: int = 0
    by_admin: bool = False


class Inspect(Struct, array_like=True, tag="Inspect"):
    pass


TransactionCall = Begin | Continue | Abort | Inspect


def check_owner(call: Continue | Abort, token: int) -> None:
    """`token` is the one that began the transaction."""
    if token not in (0, call.token) and not (isinstance(call, Abort) and call.by_admin):
        raise Forbidden("the transaction belongs to another token")


encode = range_ends.encode
decode_reply = msgspec.msgpack.Decoder(Packed).decode
_decode_call = msgspec.msgpack.Decoder(TransactionCall).decode


def decode_call(payload: bytes) -> TransactionCall:
    call: TransactionCall = range_ends.restored(_decode_call(payload), payload)
    return call
