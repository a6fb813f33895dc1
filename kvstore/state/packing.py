"""Outcomes as bytes, to be stored or sent to another node."""

import msgspec
from msgspec import Struct

from kvstore.state import legacy_outcomes
from kvstore.state.results import Outcome, Result
from kvstore_cluster import levels

_TYPED = 0

_encode = msgspec.msgpack.Encoder().encode
_decode_result: "msgspec.msgpack.Decoder[Result]" = msgspec.msgpack.Decoder(Result)


class Packed(Struct, array_like=True, gc=False):
    form: int  # `_TYPED`, or else a number that only `legacy_outcomes` can read.
    revision: int
    body: bytes
    replayed: bool = False

    @classmethod
    def of(cls, outcome: Outcome, level: int) -> "Packed":
        """In a form that every member can read at this feature level."""
        if level > levels.FIRST:
            return cls(_TYPED, outcome.revision, _encode(outcome.result), outcome.replayed)
        form, body = legacy_outcomes.encode(outcome)
        return cls(form, outcome.revision, body, outcome.replayed)

    def unpack(self) -> Outcome:
        if self.form == _TYPED:
            return Outcome(_decode_result.decode(self.body), self.revision, self.replayed)
        return Outcome(legacy_outcomes.decode(self.form, self.body), self.revision, self.replayed)
