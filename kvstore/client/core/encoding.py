"""Python keys, values and operations, as the JSON that nodes read.

Each operation is encoded when its call is made, so that a value which cannot be stored fails that
call alone, and a value that is changed afterwards is stored as it was.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import timedelta
from math import inf
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

import msgspec
from msgspec import Raw

from kvstore.api import values
from kvstore.api.errors import InvalidRequest, TooLarge
from kvstore.api.limits import JSON_DEPTH_MAX
from kvstore.api.operations import END, Range
from kvstore.api.paths import ESCAPED_BYTES_MAX
from kvstore.client.core.typed_values import to_plain
from kvstore.client.tuple_keys import Parts, pack_key, pack_prefix

Key = str | bytes | Parts
StoredKey = str | Any  # It is `bytes` only if it is not UTF-8, so callers are not made to check.
Duration = float | timedelta  # A number is seconds.
Json = dict[str, Any]
Form = Mapping[str, Any] | Raw  # An operation or a condition, as the HTTP API spells it.


class _Lease(Protocol):
    id: str


class _Held(Protocol):
    name: Key
    fence: int


class Body(NamedTuple):
    content_type: str
    data: bytes


LeaseRef = _Lease | str  # A lease, or its id.
Fence = _Held | tuple[Key, int]  # A held lock, or its name and fence.

_KEY_FIELDS = ("key", "prefix", "start", "end", "lock")
_NESTED_FIELDS = ("if", "then", "else")

_encode = msgspec.json.Encoder().encode
# Unlike msgspec, this refuses NaN, which would come back as null.
_strict_json = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=to_plain
).encode


def encode(form: object) -> bytes:
    try:
        return _encode(form)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None


def batch(operations: Iterable[bytes]) -> bytes:
    return b'{"ops":[%b]}' % b",".join(operations)


def to_bytes(key: Key) -> bytes:
    if isinstance(key, bytes):
        return key
    try:
        return (pack_key(key) if isinstance(key, tuple) else key).encode()
    except (AttributeError, UnicodeError):
        raise InvalidRequest(f"expected Unicode text, bytes or a tuple, not {key!a:.80}") from None


def to_prefix(prefix: Key) -> bytes:
    """A tuple matches whole parts only."""
    return to_bytes(pack_prefix(prefix) if isinstance(prefix, tuple) else prefix)


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def seconds_or_none(duration: Duration | None) -> float | None:
    return None if duration is None else seconds(duration)


def key_field(key: Key, name: str = "key") -> Json:
    if isinstance(key, str):
        return {name: key}
    if isinstance(key, tuple):
        return {name: _packed(key, name)}
    return {f"{name}_base64": to_bytes(key)}


def _packed(parts: Parts, field: str) -> str:
    return pack_prefix(parts) if field == "prefix" else pack_key(parts)


def key_list(keys: Iterable[Key]) -> list[bytes]:
    if isinstance(keys, str | bytes):
        raise InvalidRequest("get_many takes a list of keys; for one key, use get")
    return [to_bytes(key) for key in keys]


def value_field(value: object, name: str = "value") -> Json:
    if isinstance(value, str) or type(value) is int:
        return {name: value}
    if isinstance(value, bytes | bytearray | memoryview):
        return {f"{name}_base64": bytes(value)}
    if isinstance(value, Raw):
        values.check_json(bytes(value))
    elif isinstance(value, dict | list):
        return {name: Raw(to_json(value))}
    else:
        value = Raw(to_json(value))
    # Without a type, a JSON string, such as a time's, would be stored as text.
    return {name: value, "type": "json"} if name == "value" else {name: value}


def to_json(value: object) -> bytes:
    try:
        return _strict_json(value).encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"a value is a str, bytes, JSON or a model: {error}") from None
    except RecursionError:
        raise TooLarge(f"the JSON value is nested more than {JSON_DEPTH_MAX} deep") from None


def body(value: object) -> Body:
    """A value as the whole body of a PUT."""
    if isinstance(value, str):
        content_type, data = "text/plain", to_bytes(value)
    elif isinstance(value, bytes | bytearray | memoryview):
        content_type, data = "application/octet-stream", bytes(value)
    else:
        content_type, data = "application/json", encode(value_field(value)["value"])
    return Body(content_type, values.check_size(data))


def range_of(prefix: Key | None, start: Key | None, end: Key | None) -> Range:
    if prefix is None:
        return Range(to_bytes(start or b""), END if end is None else to_bytes(end))
    if start is not None or end is not None:
        raise InvalidRequest("give a prefix, or start and end, not both")
    return Range.of_prefix(to_prefix(prefix))


def range_fields(keys: Range) -> Json:
    if keys.end == END:
        return {"start_base64": keys.start}
    return {"start_base64": keys.start, "end_base64": keys.end}


def options(**settings: object) -> Json:
    """The settings that are neither None nor False."""
    return {name: it for name, it in settings.items() if it is not None and it is not False}


def get(key: Key) -> Json:
    return {"op": "get", **key_field(key)}


def expiry(ttl: Duration | None, lease: LeaseRef | None = None, keep_ttl: bool = False) -> Json:
    """The fields that say when a written key expires."""
    if ttl is None and lease is None and not keep_ttl:
        return {}
    return options(ttl=_ttl(ttl), lease=getattr(lease, "id", lease), keep_ttl=keep_ttl)


def _ttl(ttl: Duration | None) -> float | None:
    if isinstance(ttl, float) and not -inf < ttl < inf:  # It would be sent as null, which is never.
        raise InvalidRequest(f"ttl is a number of seconds, not {ttl}")
    return seconds_or_none(ttl)


def put(key: Key, value: object, expiry: Json) -> Json:
    return {"op": "put", **key_field(key), **value_field(value), **expiry}


def touch(key: Key, ttl: Duration | None) -> Json:
    return {"op": "touch", **key_field(key), "ttl": _ttl(ttl)}


def add(key: Key, by: int, expiry: Json) -> Json:
    return {"op": "add", **key_field(key), "by": by, **expiry}


def append(prefix: Key, value: object, expiry: Json) -> Json:
    return {"op": "append", **key_field(prefix, "prefix"), **value_field(value), **expiry}


def delete(
    key: Key | None, prefix: Key | None, start: Key | None, end: Key | None, everything: bool
) -> Json:
    named = options(key=key, prefix=prefix, start=start, end=end, all=everything)
    return {"op": "delete", **from_form(named)}


def count(keys: Range) -> Json:
    return {"op": "list", "count_only": True, **range_fields(keys)}


def spans(items: Iterable[Key | Mapping[str, Any]]) -> list[Json]:
    """Keys and ranges to lock or release."""
    if isinstance(items, str | bytes | Mapping):
        raise InvalidRequest("expected a list of keys, or of dicts that name keys")
    return [from_form(item) if isinstance(item, Mapping) else key_field(item) for item in items]


def name_and_fence(fence: Fence) -> tuple[Key, int]:
    try:
        name, number = fence if isinstance(fence, tuple) else (fence.name, fence.fence)
    except (AttributeError, ValueError):
        raise InvalidRequest(
            f"fence is a held lock, or (name, number), not {fence!a:.80}"
        ) from None
    return name, number


def conditions(
    fence: Fence | None, key: Key | None = None, revision: int | None = None
) -> list[Json]:
    """The conditions that a write's `if_revision` and `fence` stand for."""
    found = []
    if revision is not None:
        if key is None:
            raise InvalidRequest("if_revision is for a single key")
        found.append({**key_field(key), "revision": revision})
    if fence is not None:
        name, number = name_and_fence(fence)
        found.append({**key_field(name, "lock"), "fence": number})
    return found


def query(**fields: Any) -> Json:
    """The fields that are set, as a URL's query spells them."""
    fields = {
        name: _packed(it, name) if isinstance(it, tuple) else it for name, it in fields.items()
    }
    spelled = {
        name: "true" if it is True else to_bytes(it) if isinstance(it, str) else it
        for name, it in options(**fields).items()
    }
    for name in _KEY_FIELDS:  # A proxy limits the length of a request line.
        if isinstance(key := spelled.get(name), bytes):
            digits = b64encode(key)
            if len(quote(key)) > max(ESCAPED_BYTES_MAX, len(quote(digits))):
                del spelled[name]
                spelled[f"{name}_base64"] = digits
    return spelled


def from_form(form: Mapping[str, Any]) -> Json:
    """A user's operation, condition or lock, whose keys and values may be Python's."""
    done: Json = {}
    for name, item in form.items():
        if name in _KEY_FIELDS:
            done |= key_field(item, name)
        elif name in ("value", "equals"):
            done |= value_field(item, name)
        elif name == "lease":
            done[name] = getattr(item, "id", item)
        elif name in _NESTED_FIELDS and item is not None:
            done[name] = from_forms(item)
        elif name == "ttl":
            done[name] = _ttl(item)
        else:
            done[name] = seconds(item) if isinstance(item, timedelta) else item
    return done


def from_forms(forms: Iterable[Form]) -> list[Json | Raw]:
    done: list[Json | Raw] = []
    for form in forms:
        if not isinstance(form, Mapping | Raw):
            raise InvalidRequest(f"expected a list of dicts, but found {form!a:.80} in it")
        done.append(form if isinstance(form, Raw) else from_form(form))
    return done


def may_write(operations: Iterable[Json | Raw]) -> bool:
    return any(isinstance(it, Raw) or it.get("op") not in ("get", "list") for it in operations)
