"""What a node asks of the primary for its clients. Each call is safe to repeat."""

import re
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from kvstore.api.errors import InvalidRequest, quoted
from kvstore.api.operations import Range, Txn
from kvstore.state.replies import Reply

_ID = re.compile(r"-".join(["([0-9a-f]{1,16})"] * 4))


class TransactionId(NamedTuple):
    cluster: int
    epoch: int  # It lives and commits in this one, or not at all.
    began_ms: int  # In log time, so that any primary can tell whether its outcome is still kept.
    nonce: int

    def __str__(self) -> str:
        return "{:x}-{:x}-{:010x}-{:x}".format(*self)

    @classmethod
    def parse(cls, text: str) -> "TransactionId":
        if not (match := _ID.fullmatch(text)) or str(found := cls._from(match)) != text:
            raise InvalidRequest(f"{quoted(text)} is not a transaction's id")
        return found

    @classmethod
    def _from(cls, match: re.Match[str]) -> "TransactionId":
        return cls(*(int(part, 16) for part in match.groups()))


class Mode(StrEnum):
    OPTIMISTIC = "optimistic"
    TWO_PHASE = "2pl"
    TIMESTAMP = "timestamp"


class Step(Struct, array_like=True):
    number: int  # The client's, or else a random negative one: a repeat has the same.
    work: Txn
    release: list[bytes | Range] = []
    commit: bool = False


class Begin(Struct, array_like=True, tag=True):
    nonce: int
    mode: Mode
    step: Step
    shared: list[bytes | Range] = []
    exclusive: list[bytes | Range] = []
    timeout_ms: float | None = None
    idle_timeout_ms: float | None = None


class Continue(Struct, array_like=True, tag=True):
    transaction: TransactionId
    step: Step


class Abort(Struct, array_like=True, tag=True):
    transaction: TransactionId


class Inspect(Struct, array_like=True, tag=True):
    pass


Call = Begin | Continue | Abort | Inspect

encode = msgspec.msgpack.Encoder().encode
decode_call = msgspec.msgpack.Decoder(Call).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
