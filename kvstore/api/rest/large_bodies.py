"""Read a large body with pauses. Checking 16 MiB of JSON at once would hold the event loop.

Each `yield` is a chance to pause, and reports work as in `kvstore.state.steps`.
"""

from collections.abc import Generator
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from kvstore.api import operations as ops
from kvstore.api import values
from kvstore.api.errors import KVError
from kvstore.api.rest import outline, requests

T = TypeVar("T")

BYTES_MIN = 256 << 10  # A smaller body needs no pause.

_BYTES_PER_ROW = 512
_NESTING_FIELDS = "conditions", "then", "otherwise", "operations"
_VALUE_FIELDS = "value", "equals"


def decode(decoder: msgspec.json.Decoder[T], body: bytes | Raw) -> Generator[int, None, T]:
    """Like `requests.decode`. It also checks the JSON values, so that `Validator` need not."""
    requests.decode_with(outline.check, body)
    yield len(body) // _BYTES_PER_ROW
    form = requests.decode_with(decoder.decode, body)
    yield len(body) // _BYTES_PER_ROW
    parts: list[Any] = [form]
    while parts:
        part = parts.pop()
        nesting_fields, value_fields = _fields_of(part.__class__)
        for name in nesting_fields:
            parts += getattr(part, name) or ()
        for name in value_fields:
            value = bytes(getattr(part, name))
            if value and requests.is_json(value, getattr(part, "type", None)):
                setattr(part, name, (yield from _checked(value)))
        yield 1
    return form


def read_batch(body: bytes, cluster: int) -> Generator[int, None, ops.Batch]:
    """Like `requests.read_batch`."""
    validator, forms = requests.Validator(cluster), (yield from decode(requests.BATCH, body)).ops
    validator.count(operations=len(forms))
    operations: list[ops.Operation] = []
    for raw in forms:
        try:
            operations.append(validator.operation((yield from decode(requests.OPERATION, raw)), 0))
        except KVError as error:
            operations.append(ops.Refused(error.code, error.message))
        yield 1
    validator.count()
    return ops.Batch(operations)


@cache
def _fields_of(form: type) -> tuple[list[str], list[str]]:
    nesting = [name for name in _NESTING_FIELDS if hasattr(form, name)]
    return nesting, [name for name in _VALUE_FIELDS if hasattr(form, name)]


def _checked(value: bytes) -> Generator[int, None, requests.CheckedJson]:
    try:
        yield from values.check_json_with_pauses(values.check_size(value))
    except KVError as error:
        return requests.CheckedJson(value, error.with_traceback(None))
    return requests.CheckedJson(value, None)
