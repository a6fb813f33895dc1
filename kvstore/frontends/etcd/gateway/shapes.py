"""Write protobuf's JSON as etcd does. Integers are strings, and empty fields are left out."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.state.steps import Steps

Json = dict[str, Any]

_CHUNK = 512

encode = msgspec.json.Encoder().encode  # It writes bytes in base64.


class _Pair(Struct, gc=False):
    """A `KeyValue` that exists. There may be very many, and this is quicker than a dictionary."""

    key: bytes
    create_revision: str
    mod_revision: str
    version: str
    value: bytes | UnsetType
    lease: str | UnsetType


def shape(message: Proto) -> Json:
    shown = {}
    for field, value in message.ListFields():
        name, convert = _conversion(field)
        shown[name] = convert(value) if convert else value
    return shown


def shape_in_steps(message: Proto) -> Steps[Json]:
    """Like `shape`, for a message whose lists may be long."""
    shown: Json = {}
    for field, value in message.ListFields():
        name, convert = _conversion(field)
        if field.message_type is pb.ResponseOp.DESCRIPTOR:
            shown[name] = []
            for item in value:
                kind = item.WhichOneof("kind")
                shown[name].append({kind: (yield from shape_in_steps(getattr(item, kind)))})
        elif convert and field.is_repeated:
            shown[name] = []
            for start in range(0, len(value), _CHUNK):
                shown[name] += (chunk := convert(value[start : start + _CHUNK]))
                yield len(chunk) // 2
        else:
            shown[name] = convert(value) if convert else value
    yield 1
    return shown


@cache
def _conversion(field: Any) -> tuple[str, Callable[[Any], Any] | None]:
    convert: Callable[[Any], Any] | None = None
    if field.message_type:
        convert = _pair if field.message_type is pb.KeyValue.DESCRIPTOR else shape
    elif field.enum_type:
        convert = [value.name for value in field.enum_type.values].__getitem__
    elif field.type in (field.TYPE_INT64, field.TYPE_UINT64):
        convert = str
    return field.name, partial(_each, convert) if field.is_repeated else convert


def _each(convert: Callable[[Any], Any] | None, items: Any) -> list[Any]:
    return list(map(convert, items[:])) if convert else list(items)


def _pair(pair: Proto) -> _Pair | Json:
    if not (version := pair.version):
        return shape(pair)
    return _Pair(
        pair.key,
        f"{pair.create_revision}",
        f"{pair.mod_revision}",
        f"{version}",
        pair.value or UNSET,
        f"{lease}" if (lease := pair.lease) else UNSET,
    )
