"""The calls on one session, which any node answers by itself.

Invariants: every request carries all that the session has seen. Every write carries the context of
a read, made first if need be, so it replaces only versions that existed before it was sent; and
an id, so its copies count as one. A write that follows a read discards no value that the read hid,
unless the program asked for the latest to win.
"""

import builtins
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import urlencode

from msgspec import Struct
from msgspec.json import Decoder

from kvstore.api.errors import ForeignToken, quoted
from kvstore.api.paths import path_of
from kvstore.api.rest import positions
from kvstore.client.core import encoding
from kvstore.client.core.effects import Kind, Plan, Response
from kvstore.client.core.encoding import Body, Duration, Json, Key, to_bytes
from kvstore.client.core.paging import Paged
from kvstore.client.core.sender import Sender
from kvstore.client.core.session_reads import LastRead, SessionReads
from kvstore.client.core.session_token import SessionToken
from kvstore.client.errors import UnseenVersions
from kvstore.client.results import Version, WireVersion

T = TypeVar("T")
Merge = Callable[[list[Any]], Any]  # From a key's concurrent values, the latest first, to one.


def latest(values: list[Any]) -> Any:
    """The `merge` by which the latest value wins, and the others are discarded."""
    return values[0]


class _Reply(Struct):
    """Of any request here. A 404 is one with no versions."""

    versions: list[WireVersion] = []
    entries: list[WireVersion] = []
    cursor: str | None = None
    copies: int = 0


_decode_reply = Decoder(_Reply).decode


class SessionPlans:
    def __init__(self, sender: Sender, id: Key, token: str | None, merge: Merge | None) -> None:
        self.id = id
        self.seen = SessionToken(token)
        self._sender = sender
        self._name = to_bytes(id)
        self._merge = merge
        self.reads = SessionReads()

    def get(self, key: Key, default: Any = None, *, merge: Merge | None = None) -> Plan[Any]:
        """The key's value, or `default`. Of concurrent values, their merge, or else the latest.

        If it gave only the latest, a `put` or `delete` that follows raises `UnseenVersions`.
        """
        versions, context = yield from self._read_versions(key)
        values, merge = _values_of(versions), merge or self._merge
        value = _resolve(values, default, merge or latest)
        self.reads.note(to_bytes(key), LastRead(context, len(values) > 1 and not merge))
        return value

    def versions(self, key: Key) -> Plan[builtins.list[Version]]:
        """The key's concurrent versions, the latest first. A missing key has none."""
        versions, context = yield from self._read_versions(key)
        self.reads.note(to_bytes(key), LastRead(context))
        return versions

    def put(self, key: Key, value: Any, *, ttl: Duration | None = None) -> Plan[int]:
        """Store a `str`, `bytes`, JSON value or model, and return how many disks have it.

        After a read of the key it replaces what that read found, and any write since stays as a
        conflict. If the read hid some of what it found, this raises `UnseenVersions`. With no
        read it replaces all that is there.
        """
        return (yield from self._replace(key, encoding.body(value), encoding.expiry(ttl)))

    def delete(self, key: Key) -> Plan[int]:
        """Delete the versions that `put` would replace, and return how many disks know of it."""
        return (yield from self._replace(key, None, {}))

    def update(
        self,
        key: Key,
        function: Callable[[Any], Any],
        *,
        merge: Merge | None = None,
        default: Any = None,
        ttl: Duration | None = None,
    ) -> Plan[Any]:
        """Call `function` once with what `get` would give, then store and return its result.

        It is not atomic: concurrent updates are all kept, for the next read to merge. If it finds
        concurrent values and has no `merge`, it raises `UnseenVersions` and calls nothing.
        """
        expiry, merge = encoding.expiry(ttl), merge or self._merge
        versions, context = yield from self._read_versions(key)
        if len(values := _values_of(versions)) > 1 and not merge:
            raise _unseen(key)
        value = function(_resolve(values, default, merge or latest))
        yield from self._write(key, context, encoding.body(value), expiry)
        return value

    def list(self) -> Paged[Version]:
        """Iterate over the latest version of each key, in order. It is not one snapshot."""
        return SessionPages(self._read_page)

    def clear(self) -> Plan[int]:
        """Delete every key, and return how many disks know of it. A concurrent write stands."""
        deadline = monotonic() + self._sender.timeout_s
        _, context = yield from self._read(self._path, {"limit": 1}, deadline)
        copies = yield from self._write(None, context, None, {}, deadline)
        self.reads = SessionReads()
        return copies

    @property
    def _path(self) -> str:
        return path_of("sessions", self._name)

    def _path_of(self, key: Key) -> str:
        return path_of("sessions", self._name, to_bytes(key))

    def _read_page(self, cursor: str | None) -> Plan[tuple[builtins.list[Version], str | None]]:
        page, context = yield from self._read(self._path, encoding.options(cursor=cursor))
        versions = [entry.to_version(entry.conflicts) for entry in page.entries]
        for version in versions:
            key = to_bytes(version.key)
            hid_versions = version.conflicts > 0 and self._merge is not latest
            # Keep an earlier read of such a key: it may have shown the versions that a list hides.
            if not (hid_versions and key in self.reads.by_key):
                self.reads.note(key, LastRead(positions.narrow_context(context, key), hid_versions))
        return versions, page.cursor

    def _read_versions(
        self, key: Key, deadline: float | None = None
    ) -> Plan[tuple[builtins.list[Version], str]]:
        reply, context = yield from self._read(self._path_of(key), {"all": "true"}, deadline)
        others = len(reply.versions) - 1
        return [version.to_version(others) for version in reply.versions], context

    def _read(
        self, path: str, query: Json, deadline: float | None = None
    ) -> Plan[tuple[_Reply, str]]:
        return self._request(Kind.READ, "GET", _target(path, query), {}, None, deadline, _as_read)

    def _replace(self, key: Key, body: Body | None, expiry: Json) -> Plan[int]:
        """Write over what the last read of the key found. If there was none, read it first."""
        deadline = monotonic() + self._sender.timeout_s
        if read := self.reads.by_key.get(to_bytes(key)):
            if read.hid_versions:
                raise _unseen(key)
            context = read.context
        else:
            versions, context = yield from self._read_versions(key, deadline)
            if versions and self.reads.has_forgotten and self._merge is not latest:
                raise UnseenVersions(
                    "this session object has read too many keys to remember whether it was shown "
                    f"{quoted(to_bytes(key))}; nothing was changed. Read the key, then write it"
                )
        return (yield from self._write(key, context, body, expiry, deadline))

    def _write(
        self,
        key: Key | None,
        context: str,
        body: Body | None,
        expiry: Json,
        deadline: float | None = None,
    ) -> Plan[int]:
        """With no key, it is a write to the whole session."""
        path = self._path if key is None else self._path_of(key)
        method, headers, data = "DELETE", {"KV-Context": context}, None
        if body:
            method, headers["Content-Type"], data = "PUT", body.content_type, body.data
        copies = yield from self._request(
            Kind.SESSION_WRITE, method, _target(path, expiry), headers, data, deadline, _as_write
        )
        if key is not None:  # The read does not cover this write, so the next would conflict.
            self.reads.by_key.pop(to_bytes(key), None)
        return copies

    def _request(
        self,
        kind: Kind,
        method: str,
        target: str,
        headers: dict[str, str],
        data: bytes | None,
        deadline: float | None,
        decode: Callable[[Response], T],
    ) -> Plan[T]:
        def observe_and_decode(response: Response) -> T:
            if not response.token:
                raise ValueError("no KV-Token")  # The sender reports that this is not a node.
            self.seen.observe(response.token)
            return decode(response)

        if token := self.seen.text:
            headers["KV-Token"] = token
        sending = self._sender.to_any_node.request(
            kind, method, target, data, observe_and_decode, headers=headers, deadline=deadline
        )
        try:
            return (yield from sending)
        except ForeignToken:
            self.seen, self.reads = SessionToken(), SessionReads()
            raise


class SessionPages:
    def __init__(
        self, fetch: Callable[[str | None], Plan[tuple[list[Version], str | None]]]
    ) -> None:
        self.more = True
        self._fetch = fetch
        self._cursor: str | None = None

    def next(self) -> Plan[list[Version]]:
        versions, self._cursor = yield from self._fetch(self._cursor)
        self.more = self._cursor is not None
        return versions


def _values_of(versions: list[Version]) -> list[Any]:
    """Equal versions count once, since they may be copies of a put that had no id."""
    return list({(version.type, version.raw): version.value for version in versions}.values())


def _resolve(values: list[Any], default: Any, merge: Merge) -> Any:
    if len(values) > 1:
        return merge(values)
    return values[0] if values else default


def _unseen(key: Key) -> UnseenVersions:
    return UnseenVersions(
        f"{quoted(to_bytes(key))} has concurrent versions, and this write would discard those that "
        "you were not shown; nothing was changed. Read it with merge= to combine them, or with "
        "merge=kvstore.latest to let the latest win"
    )


def _target(path: str, query: Json) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _as_read(response: Response) -> tuple[_Reply, str]:
    if not response.context:
        raise ValueError("no KV-Context")
    return _decode_reply(response.body), response.context


def _as_write(response: Response) -> int:
    return _decode_reply(response.body).copies
