"""Read and check the files that `import` takes: our JSON Lines, and etcd's and Consul's exports.

JSON Lines are streamed. The other two are each one JSON document, which is held in memory.
"""

import io
import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from kvstore.api import limits, values
from kvstore.api.errors import InvalidRequest, quoted
from kvstore.api.operations import Put, ValueType
from kvstore.api.rest import requests

# Line or item number, key, value, `ValueType`, expiry in Unix seconds. SQLite takes plain tuples.
Row = tuple[int, bytes, bytes, int, float | None]

_ETCD_START = re.compile(r'\s*\{\s*"(header|kvs|more|count)"')
_TEXT, _BYTES = int(ValueType.TEXT), int(ValueType.BYTES)


class _Line(Struct, forbid_unknown_fields=True, gc=False):
    key: str | None = None
    key_base64: bytes | None = None
    value: Raw = Raw()
    value_base64: bytes | None = None
    value_text: str | None = None
    type: Literal["text", "json", "bytes"] | None = None
    lease: str | None = None
    expires: Annotated[float, Meta(gt=0)] | None = None
    revision: object = None  # The store that takes the key sets these four anew.
    created: object = None
    version: object = None
    timestamp: object = None


class _EtcdReply(Struct):
    header: Raw
    kvs: list[Raw] = []  # etcd leaves out whatever is empty or zero.
    count: int = 0
    more: bool = False


class _EtcdItem(Struct, gc=False):
    key: bytes
    value: bytes = b""
    lease: int = 0


class _EtcdValue(Struct, gc=False):
    value: Raw = Raw()


class _ConsulItem(Struct, gc=False):
    key: str
    flags: int | None = None
    value: bytes | None = None


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_etcd = msgspec.json.Decoder(_EtcdItem).decode
_decode_etcd_value = msgspec.json.Decoder(_EtcdValue).decode
_validate = requests.Validator(cluster=0).operation


class Dump:
    """Iterating gives the rows once, or raises `InvalidRequest` with the place of a fault."""

    def __init__(self, file: IO[bytes], format: str | None, skip_leased: bool) -> None:
        # Bytes that are not UTF-8 are let through here, to be refused with their line.
        self._text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
        self._start = self._text.read(256) + self._text.readline()
        self._format = format or _format_of(self._start)
        self._skip_leased = skip_leased
        self.unit = "line" if self._format == "jsonl" else "item"
        self.leased = 0
        self.flagged = 0

    def __iter__(self) -> Iterator[Row]:
        if self._format == "jsonl":
            return self._rows(chain(io.StringIO(self._start), self._text), self._from_line)
        convert = self._from_etcd if self._format == "etcd" else self._from_consul
        return self._rows(self._items(), convert)

    def _rows(self, parts: Iterable[object], convert: Callable[..., Row | None]) -> Iterator[Row]:
        for number, part in enumerate(parts, 1):
            try:
                row = convert(number, part)
            except (InvalidRequest, ValueError, RecursionError) as error:
                raise InvalidRequest(f"{self.unit} {number}: {_reason(error)}") from None
            if row:
                yield row

    def _items(self) -> list[Raw]:
        document = self._start + self._text.read()
        try:
            if self._format == "consul":
                return msgspec.json.decode(document, type=list[Raw])
            reply = msgspec.json.decode(document, type=_EtcdReply)
            has_values = any(map(_has_value, reply.kvs))
        except (ValueError, RecursionError) as error:
            command = "etcdctl get -w json" if self._format == "etcd" else "consul kv export"
            raise InvalidRequest(f"this is not what `{command}` prints: {_reason(error)}") from None
        if reply.count > len(reply.kvs):
            raise InvalidRequest(
                f"the file has {len(reply.kvs):,} of etcd's {reply.count:,} keys; "
                "run etcdctl without --limit or --count-only"
            )
        if reply.more:
            raise InvalidRequest(
                'the file says "more", so it lacks some keys; run etcdctl without --limit'
            )
        if reply.kvs and not has_values:  # etcd prints an empty value and a withheld one alike.
            raise InvalidRequest(
                "no key in the file has a value; run etcdctl without --keys-only, or if the values "
                'really are all empty, import lines of {"key": KEY, "value": ""}'
            )
        return reply.kvs

    def _from_line(self, number: int, text: str) -> Row | None:
        if text.isspace():
            return None
        line = _decode_line(text)
        form = requests.Put(
            key=line.key,
            key_base64=line.key_base64,
            value=_original_layout(line.value, line.value_text) if line.value_text else line.value,
            value_base64=line.value_base64,
            type=line.type,
        )
        put = _validate(form, 0)
        assert isinstance(put, Put)
        if line.lease:
            self._leave_out_leased(put.key)
            return None
        if line.expires and line.expires > time.time() + limits.TTL_S_MAX:
            raise InvalidRequest("expires is more than ten years away; give it in Unix seconds")
        return number, put.key, put.value, int(put.type), line.expires

    def _from_etcd(self, number: int, text: Raw) -> Row | None:
        item = _decode_etcd(text)
        if item.lease:
            self._leave_out_leased(item.key)
            return None
        return _untyped(number, item.key, item.value)

    def _from_consul(self, number: int, text: Raw) -> Row:
        try:
            item = _decode_consul(text)
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"{error}; an array is read as Consul's export") from None
        self.flagged += bool(item.flags)
        return _untyped(number, item.key.encode(), item.value or b"")

    def _leave_out_leased(self, key: bytes) -> None:
        if not self._skip_leased:
            raise InvalidRequest(
                f"{quoted(key)} has a lease, and its owner could not renew it here; "
                "leave such keys out with --skip-leased"
            )
        self.leased += 1


def one_line(value: bytes | str | Raw) -> bytes:
    """JSON without its whitespace. Numbers and escapes stay as they are."""
    data = value.encode() if isinstance(value, str) else bytes(value)
    return msgspec.json.format(data, indent=-1)


def _original_layout(value: Raw, text: str) -> Raw:
    """A value as it was laid out before the export, unless someone has edited it since."""
    return Raw(text.encode().strip()) if value and one_line(text) == one_line(value) else value


def _decode_consul(text: Raw) -> _ConsulItem:
    """As leniently as Consul does: names in any case, missing fields, and base64 over lines."""
    fields = {
        name.lower(): it for name, it in msgspec.json.decode(text, type=dict[str, Any]).items()
    }
    if isinstance(value := fields.get("value"), str):
        fields["value"] = value.replace("\r", "").replace("\n", "")
    elif "value" not in fields and (
        unknown := fields.keys() - {"key", "flags", "namespace", "partition"}
    ):
        raise msgspec.ValidationError(f"it has {quoted(min(unknown))} but no `value`")
    return msgspec.convert(fields, _ConsulItem)


def _has_value(item: Raw) -> bool:
    return bytes(_decode_etcd_value(item).value) not in (b"", b'""', b"null")


def _format_of(start: str) -> str:
    if start.lstrip().startswith("["):
        return "consul"
    return "etcd" if _ETCD_START.match(start) else "jsonl"


def _untyped(number: int, key: bytes, value: bytes) -> Row:
    kind = _TEXT if values.is_utf8(value) else _BYTES
    return number, requests.check_key(key), values.check_size(value), kind, None


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "it is not UTF-8; save the file as UTF-8"
    if isinstance(error, RecursionError):
        return f"it is nested more than {limits.JSON_DEPTH_MAX} deep"
    return str(error)[:500]
