"""The JSON forms of an interactive transaction's steps."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest, TooLarge
from kvstore.api.rest import requests

Seconds = Annotated[float, Meta(gt=0, le=limits.TRANSACTION_AGE_S_MAX)]


class Span(requests.Keys, kw_only=True):
    def to_span(self) -> bytes | ops.Range:
        if (span := self.to_key() or self.to_range()) is None:
            raise InvalidRequest("a lock or a release names a key, a prefix, or start and end")
        return span


class Lock(Span, kw_only=True):
    shared: bool = False


class StepForm(requests.Form, kw_only=True):
    step: requests.Natural | None = None
    conditions: list[requests.Condition] = field(name="if", default_factory=list)
    operations: list[requests.Operation] = field(name="ops", default_factory=list)
    release: list[Span] = field(default_factory=list)
    commit: bool = False

    def to_txn(self, cluster: int) -> ops.Txn:
        validator = requests.Validator(cluster)
        conditions = validator.conditions(self.conditions)
        return ops.Txn(conditions, validator.operations("ops", self.operations, depth=1))


class Begin(StepForm, kw_only=True):
    mode: Literal["optimistic", "2pl", "timestamp"] | None = None
    lock: list[Lock] | None = None
    timeout: Seconds | None = None
    idle_timeout: Seconds | None = None

    def to_mode(self) -> str:
        if self.lock and self.mode not in (None, "2pl"):
            raise InvalidRequest(f"only a 2pl transaction can lock up front, not {self.mode}")
        return self.mode or ("optimistic" if self.lock is None else "2pl")


def to_spans(forms: list[Span] | list[Lock]) -> list[bytes | ops.Range]:
    if not forms:
        return []
    spans = [form.to_span() for form in forms]
    ranges = sum(isinstance(span, ops.Range) for span in spans)
    if len(spans) > limits.OPERATIONS_MAX or ranges > limits.TRANSACTION_RANGES_MAX:
        raise TooLarge(
            f"a step locks or releases at most {limits.OPERATIONS_MAX:,} keys, "
            f"or {limits.TRANSACTION_RANGES_MAX:,} ranges"
        )
    return spans


BEGIN = msgspec.json.Decoder(Begin)
STEP = msgspec.json.Decoder(StepForm)
