"""The calls on one session, which any node answers by itself.

Invariants: every request carries all that the session has seen. Every write carries the context of
a read, made first if need be, so it replaces only versions that existed before it was sent. That
stands in for an idempotency key: a copy that is resent, or arrives late, destroys nothing.
Not provided: a put applied at most once. One that is resent may leave two equal versions.
"""

import builtins
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct
from msgspec.json import Decoder

from kvstore.api.errors import ForeignToken
from kvstore.client import encoding
from kvstore.client.effects import Kind, Plan, Response
from kvstore.client.encoding import Body, Json, Key, to_bytes
from kvstore.client.results import Version, WireVersion
from kvstore.client.sender import Sender
from kvstore.client.session_token import SessionToken

T = TypeVar("T")
Merge = Callable[[list[Any]], Any]  # From a key's concurrent values, the latest first, to one.

_CONTEXTS_MAX = 10_000  # Past this the oldest read is forgotten, as if it had not been made.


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
        self._path = "/v1/sessions/" + quote(to_bytes(id), safe="")
        self._merge = merge
        self._contexts = OrderedDict[str, str]()  # By path, of reads that no write has followed.

    def get(self, key: Key, default: Any = None, *, merge: Merge | None = None) -> Plan[Any]:
        """The key's value, or `default`. Of concurrent values, their merge, or else the latest."""
        return _resolve((yield from self.versions(key)), default, merge or self._merge)

    def versions(self, key: Key) -> Plan[builtins.list[Version]]:
        """The key's concurrent versions, the latest first. A missing key has none."""
        versions, context = yield from self._read_versions(path := self._path_of(key))
        self._contexts.pop(path, None)
        self._contexts[path] = context
        if len(self._contexts) > _CONTEXTS_MAX:
            self._contexts.popitem(last=False)
        return versions

    def put(self, key: Key, value: Any, *, ttl: float | None = None) -> Plan[int]:
        """Store a `str`, `bytes` or JSON value, and return how many disks have it.

        After a `get` or `versions` of the key it replaces what that read found, and any write
        since stays as a conflict. Otherwise it replaces all that is there.
        """
        path, body = self._path_of(key), encoding.body(value)
        return (yield from self._write(path, self._contexts.get(path), body, encoding.life(ttl)))

    def delete(self, key: Key) -> Plan[int]:
        """Delete the versions that `put` would replace, and return how many disks know of it."""
        path = self._path_of(key)
        return (yield from self._write(path, self._contexts.get(path), None, {}))

    def update(
        self,
        key: Key,
        function: Callable[[Any], Any],
        *,
        merge: Merge | None = None,
        default: Any = None,
        ttl: float | None = None,
    ) -> Plan[Any]:
        """Call `function` once with what `get` would give, then store and return its result.

        It is not atomic: concurrent updates are all kept, for the next read to merge.
        """
        path, life = self._path_of(key), encoding.life(ttl)
        versions, context = yield from self._read_versions(path)
        value = function(_resolve(versions, default, merge or self._merge))
        yield from self._write(path, context, encoding.body(value), life)
        return value

    def list(self) -> "SessionPages":
        """Iterate over the latest version of each key, in order. It is not one snapshot."""
        return SessionPages(lambda query: self._read(self._path, query))

    def clear(self) -> Plan[int]:
        """Delete every key, and return how many disks know of it. A concurrent write stands."""
        copies = yield from self._write(self._path, None, None, {})
        self._contexts.clear()
        return copies

    def _path_of(self, key: Key) -> str:
        return f"{self._path}/{quote(to_bytes(key), safe='')}"

    def _read_versions(self, path: str) -> Plan[tuple[builtins.list[Version], str]]:
        reply, context = yield from self._read(path, {"all": "true"})
        others = len(reply.versions) - 1
        return [version.to_version(others) for version in reply.versions], context

    def _read(
        self, path: str, query: Json, deadline: float | None = None
    ) -> Plan[tuple[_Reply, str]]:
        return self._request(Kind.READ, "GET", _target(path, query), {}, None, deadline, _as_read)

    def _write(self, path: str, context: str | None, body: Body | None, life: Json) -> Plan[int]:
        deadline = monotonic() + self._sender.timeout_s
        if context is None:
            least = {"limit": 1} if path == self._path else {"all": "true"}
            _, context = yield from self._read(path, least, deadline)
        method, headers, data = "DELETE", {"KV-Context": context}, None
        if body:
            method, headers["Content-Type"], data = "PUT", body.content_type, body.data
        copies = yield from self._request(
            Kind.SESSION_WRITE, method, _target(path, life), headers, data, deadline, _as_write
        )
        self._contexts.pop(path, None)  # It does not cover this write, so the next would conflict.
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
                raise ValueError("no KV-Token")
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
            self.seen = SessionToken()
            self._contexts.clear()
            raise


class SessionPages:
    def __init__(self, fetch: Callable[[Json], Plan[tuple[_Reply, str]]]) -> None:
        self.more = True
        self._fetch = fetch
        self._cursor: str | None = None

    def next(self) -> Plan[list[Version]]:
        page, _ = yield from self._fetch(encoding.options(cursor=self._cursor))
        self._cursor, self.more = page.cursor, page.cursor is not None
        return [entry.to_version(entry.conflicts) for entry in page.entries]


def _resolve(versions: list[Version], default: Any, merge: Merge | None) -> Any:
    """Equal versions count once, since they may be copies of one put."""
    values = list({(version.type, version.raw): version.value for version in versions}.values())
    if merge and len(values) > 1:
        return merge(values)
    return values[0] if values else default


def _target(path: str, query: Json) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _as_read(response: Response) -> tuple[_Reply, str]:
    if not response.context:
        raise ValueError("no KV-Context")
    return _decode_reply(response.body), response.context


def _as_write(response: Response) -> int:
    return _decode_reply(response.body).copies
