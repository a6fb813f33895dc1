"""What a request is answered with."""

from base64 import b64encode
from typing import Any

import msgspec
import orjson

from kvstore.api.errors import KVError
from kvstore.api.operations import ValueType
from kvstore.api.values import text_or_base64
from kvstore.state.keys import Head, Record
from kvstore_cluster.clocks import hybrid

Json = dict[str, Any]

_PLAIN = bytes(range(32, 256)).translate(None, b'"\\')
_SHORT_ESCAPES = b'"\\\b\f\n\r\t'


class Reply(msgspec.Struct, array_like=True, gc=False):
    status: int
    revision: int  # The state that it reflects.
    body: bytes
    replayed: bool = False

    @classmethod
    def of_error(cls, error: KVError, revision: int) -> "Reply":
        return cls(error.status, revision, orjson.dumps(error.to_json()))


def escaped_size(text: bytes) -> int:
    """The most that these bytes can take in a JSON string."""
    special = text.translate(None, _PLAIN)
    return len(text) + len(special) + 4 * len(special.translate(None, _SHORT_ESCAPES))


def json_size(record: Record) -> int:
    if record.type is ValueType.TEXT:
        return escaped_size(record.key) + escaped_size(record.value)
    size = len(record.value)
    return escaped_size(record.key) + (size if record.type is ValueType.JSON else size * 4 // 3)


def key_json(key: bytes, found: Head | Record) -> Json:
    entry = text_or_base64("key", key)
    entry["revision"] = found.revision
    entry["created"] = found.created
    entry["version"] = found.version
    return entry


def value_json(value: bytes, kind: ValueType) -> Json:
    if kind is ValueType.TEXT:
        return {"value": value.decode(), "type": "text"}
    if kind is ValueType.JSON:
        return {"value": orjson.Fragment(value), "type": "json"}  # As it is: numbers stay exact.
    return {"value_base64": b64encode(value).decode(), "type": "bytes"}


def entry_json(record: Record) -> Json:
    entry = text_or_base64("key", record.key)
    entry |= value_json(record.value, record.type)
    entry["revision"] = record.revision
    entry["created"] = record.created
    entry["version"] = record.version
    entry["timestamp"] = hybrid.to_text(record.hlc)
    if record.lease:
        entry["lease"] = str(record.lease)
    elif record.expires_ms:
        entry["expires"] = record.expires_ms / 1000
    return entry


def event_json(record: Record) -> Json:
    if record.version:
        return {"event": "put"} | entry_json(record)
    event: Json = {"event": "delete"} | text_or_base64("key", record.key)
    event |= {"revision": record.revision, "timestamp": hybrid.to_text(record.hlc)}
    return event | {"expired": True} if record.expired else event
