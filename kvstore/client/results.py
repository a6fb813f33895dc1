"""What nodes answer, and its Python form.

A reply is decoded with its values left as text. Each is parsed only for the call that asked for
it, and anew every time, so that no two callers share a mutable value.
"""

import json
from typing import Any, Generic, Literal, TypedDict

import msgspec
from msgspec import Raw, Struct

from kvstore.api.errors import KVError, error_class
from kvstore.client.core.encoding import Json, StoredKey
from kvstore.client.core.typed_values import Reader, V

TypeName = Literal["text", "json", "bytes"]

_decode_value = msgspec.json.Decoder().decode


class Entry(Struct, Generic[V], frozen=True):
    """A key, with its value and what the store knows of it.

    `key` is `bytes` only if it is not UTF-8. `raw` is the value as it is stored. In a list with
    `keys_only`, `value`, `type` and `timestamp` are None. A key that will expire has its
    `lease`, or `expires` in Unix seconds.
    """

    key: StoredKey
    value: V
    type: TypeName | None
    revision: int
    created: int
    version: int
    timestamp: str | None
    raw: bytes
    lease: str | None = None
    expires: float | None = None


class Folder(Struct, frozen=True):
    """The keys under a prefix, at any depth: how many, and the bytes of them and their values."""

    prefix: StoredKey
    count: int
    bytes: int


class Page(Struct, Generic[V], frozen=True):
    """Some entries, and what to pass as `after` for those that follow.

    `next` is None on the last page. Otherwise it is text that fits in a URL, and never expires.
    """

    entries: list[Entry[V]]
    next: str | None


class Change(Struct, Generic[V], frozen=True):
    """A put or a delete of one key, from a watch or from its history.

    `entry` is None for a delete, which is `expired` if expiry made it. `previous` is the entry that
    it replaced, if the watch asked for that. An `initial` one is an entry that was already there.
    `by` is the name of the access token that made the change, if one did.
    """

    event: Literal["put", "delete"]
    key: StoredKey
    revision: int
    timestamp: str | None
    entry: Entry[V] | None
    previous: Entry[V] | None = None
    expired: bool = False
    initial: bool = False
    by: str | None = None

    @property
    def value(self) -> V | None:
        """The new value, or None for a delete."""
        return self.entry.value if self.entry else None


class Update(Struct, Generic[V], frozen=True):
    """The changes of one revision; or, if it is `initial`, all the entries at that revision."""

    revision: int
    changes: list[Change[V]]
    initial: bool


class Revocation(Struct, frozen=True):
    """What `revoke_token` did. It is true unless there was no such token.

    `unconfirmed` has the ids of the members that have not said that they know of it, and so may
    still serve the token's sessions and causal reads. It is None from a node of release 0.2.0.
    """

    revoked: bool
    unconfirmed: list[int] | None

    def __bool__(self) -> bool:
        return self.revoked


class Version(Struct, frozen=True):
    """One value of a session's key. `conflicts` is how many others the key has beside it.

    The other fields are as in an `Entry`.
    """

    key: StoredKey
    value: Any
    type: TypeName | None
    timestamp: str | None
    raw: bytes
    expires: float | None
    conflicts: int


class TxnResult(Struct, frozen=True):
    """`results` has a dict for each operation that ran, and `failed` the false conditions."""

    ok: bool
    revision: int
    results: list[Json]
    failed: list[int]


class WireEntry(Struct, gc=False):
    """`api.rest.replies.Entry`, with defaults. Importing that module would slow every command."""

    key: str = ""
    key_base64: bytes = b""
    value: Raw = Raw()
    value_base64: bytes | None = None
    type: TypeName | None = None
    revision: int = 0
    created: int = 0
    version: int = 0
    timestamp: str | None = None
    lease: str | None = None
    expires: float | None = None

    def to_value(self, reader: Reader | None = None) -> Any:
        if reader and (self.value or self.value_base64 is not None):
            return reader.read(self.key or self.key_base64, self.value, self.value_base64)
        if not self.value:
            return self.value_base64
        try:
            return _decode_value(self.value)
        except msgspec.ValidationError:  # A number that no float can hold, such as 1e400.
            from decimal import Decimal

            return json.loads(bytes(self.value), parse_float=Decimal, parse_int=Decimal)

    def to_entry(self, reader: Reader | None = None) -> Entry:
        value = self.to_value(reader)
        if self.type == "text":
            raw = (self.to_value() if reader else value).encode()
        else:
            raw = self.value_base64 or bytes(self.value)
        return Entry(
            self.key or self.key_base64,
            value,
            self.type,
            self.revision,
            self.created,
            self.version,
            self.timestamp,
            raw,
            self.lease,
            self.expires,
        )


class WireEvent(WireEntry, gc=False):
    event: Literal["put", "delete"] = "put"
    previous: WireEntry | None = None
    expired: bool = False
    by: str | None = None

    def to_change(self, initial: bool = False, reader: Reader | None = None) -> Change:
        entry = self.to_entry(reader) if self.event == "put" else None
        previous = self.previous.to_entry(reader) if self.previous else None
        what = self.event, self.key or self.key_base64, self.revision, self.timestamp
        return Change(*what, entry, previous, self.expired, initial, self.by)


class WireVersion(WireEntry, gc=False):
    conflicts: int = 0

    def to_version(self, conflicts: int) -> Version:
        it = self.to_entry()
        return Version(it.key, it.value, it.type, it.timestamp, it.raw, it.expires, conflicts)


class Result(TypedDict, total=False):
    """Of an operation, or of a request that holds some."""

    revision: int
    entry: WireEntry | None
    entries: list[WireEntry]
    more: bool
    count: int
    deleted: int
    value: int
    key: str
    key_base64: bytes
    ok: bool
    failed: list[int]
    results: list["Result"]
    error: Json
    id: str
    appended: list["str | Result"]


decode_result = msgspec.json.Decoder(Result).decode
decode_object = msgspec.json.Decoder(Json).decode
decode_entry = msgspec.json.Decoder(WireEntry).decode


def decode_results(body: bytes) -> list[Result]:
    return decode_result(body)["results"]


def to_error(error: Json) -> KVError:
    details = {name: error[name] for name in error.keys() - {"code", "message", "retryable"}}
    return error_class(error["code"])(error["message"], **details)


def checked(result: Result) -> Result:
    if "error" in result:
        raise to_error(result["error"])
    return result


def key_of(result: Result) -> StoredKey:
    return result.get("key") or result["key_base64"]


def appended_by(commit: Result) -> list[StoredKey]:
    earlier = [it if isinstance(it, str) else key_of(it) for it in commit.get("appended", ())]
    return earlier + [key_of(it) for it in commit["results"] if "key" in it or "key_base64" in it]


def to_python(result: Result) -> Json:
    """The same fields, with an `Entry` for each entry."""
    done: Json = dict(result)
    if entry := result.get("entry"):
        done["entry"] = entry.to_entry()
    if "entries" in result:
        done["entries"] = [entry.to_entry() for entry in result["entries"]]
    if "results" in result:
        done["results"] = [to_python(inner) for inner in result["results"]]
    if "key_base64" in result:
        done["key"] = done.pop("key_base64")
    return done
