"""Between the client's objects and the JSON of the HTTP API. Values pass through as their text."""

import json
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from kvstore.api import values
from kvstore.api.errors import InvalidRequest
from kvstore.client.results import Change, Entry, Folder, Version


class TxnFile(Struct, forbid_unknown_fields=True):
    if_: list[Raw] = field(name="if", default_factory=list)
    then: list[Raw] = []
    else_: list[Raw] | None = field(name="else", default=None)


def read_txn(data: bytes) -> TxnFile:
    try:
        return msgspec.json.decode(_as_utf8(data), type=TxnFile)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f'a transaction is {{"if", "then", "else"}}: {error}') from None
    except (msgspec.DecodeError, RecursionError) as error:
        reason = error if data.strip() else "it is empty"
        raise InvalidRequest(f"the transaction is not JSON: {reason}") from None


def read_value(data: bytes, kind: str | None) -> str | bytes | Raw:
    if kind == "json":
        return Raw(_as_utf8(data))
    if kind == "text" and not values.is_utf8(data):
        raise InvalidRequest("the value is not UTF-8 text; leave out --type to store it as bytes")
    return data if kind == "bytes" or not values.is_utf8(data) else data.decode()


def to_json(item: Any) -> Any:
    if isinstance(item, Entry | Version):
        return _entry_json(item)
    if isinstance(item, Change):
        return _change_json(item)
    if isinstance(item, Folder):
        return {_name("prefix", item.prefix): item.prefix, "count": item.count, "bytes": item.bytes}
    if isinstance(item, list):
        return [to_json(inner) for inner in item]
    if isinstance(item, dict):
        return {_name(name, inner): to_json(inner) for name, inner in item.items()}
    return item


def _entry_json(entry: Entry | Version) -> dict[str, Any]:
    fields = msgspec.structs.asdict(entry)
    del fields["raw"]
    if entry.type == "json":
        fields["value"] = Raw(entry.raw)
    return {_name(name, item): item for name, item in fields.items() if item is not None}


def _change_json(change: Change) -> dict[str, Any]:
    deleted = {"key": change.key, "revision": change.revision, "timestamp": change.timestamp}
    extras: dict[str, object]
    extras = {"previous": change.previous, "expired": change.expired, "initial": change.initial}
    fields = {"event": change.event, **to_json(change.entry or deleted)}
    extras["by"] = change.by
    return fields | {name: to_json(item) for name, item in extras.items() if item}


def _name(name: str, item: object) -> str:
    return f"{name}_base64" if isinstance(item, bytes) else name


def _as_utf8(document: bytes) -> bytes:
    """Editors and shells on Windows add a byte order mark, or write UTF-16."""
    try:
        return document.decode(json.detect_encoding(document)).encode()
    except UnicodeError as error:
        raise InvalidRequest(f"the JSON is not Unicode; save it as UTF-8 ({error})") from None
