"""Handlers for `/v1/sessions`."""

import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable
from typing import Annotated
from urllib.parse import unquote_to_bytes

import orjson
from msgspec import Meta

from kvstore.api import limits
from kvstore.api.errors import (
    BehindToken,
    InvalidRequest,
    KeyNotFound,
    MistimedWrite,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
    quoted,
)
from kvstore.api.operations import Range
from kvstore.api.rest import positions, requests
from kvstore.api.rest.positions import CausalPosition
from kvstore.frontends.rest import inputs
from kvstore.frontends.rest.bridge import Bridge, error_for
from kvstore.frontends.rest.inputs import WriteOptions, parse, query_of
from kvstore.net.clock import now_ms
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import CONTENT_TYPES, JSON, Response, error_response
from kvstore.sessions.service import SessionService, version_json
from kvstore.sessions.state import Write, id_of, key_of, place_of
from kvstore_cluster.clocks.vector import Vector, join
from kvstore_cluster.waiting import Failure

_PREFIX = len("/v1/sessions/")
_WRITE_ID = re.compile(r"([0-9]{1,15})-([0-9A-Za-z_-]{8,64})")


class PutOptions(WriteOptions, frozen=True):
    ttl: requests.Ttl | None = None


class GetOptions(WriteOptions, frozen=True):
    all: bool = False


class ListOptions(WriteOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None


_PLAIN_PUT, _PLAIN_GET = PutOptions(), GetOptions()


class SessionHandlers:
    def __init__(self, bridge: Bridge, sessions: SessionService) -> None:
        self._bridge = bridge
        self._sessions = sessions

    async def get(self, request: Request, _: bytes) -> Response:
        if not key_of(place := _place(request, request.caller.check_read)):
            return await self._list(request, place)
        query = query_of(request)
        options, seen = parse(query, GetOptions) if query else _PLAIN_GET, self._seen(request)
        if not self._sessions.has(seen.vector):
            await self._reach(request, seen.vector, options.timeout)
        versions, context = self._sessions.get(place)
        headers = self._read_headers(seen, place, context)
        if not versions:
            missing = KeyNotFound(f"the session has no key {quoted(key_of(place))}")
            return error_response(missing, headers)
        if len(versions) > 1:
            headers += b"KV-Conflicts: %d\r\n" % (len(versions) - 1)
        if options.all:
            body = orjson.dumps({"versions": [version_json(place, each) for each in versions]})
            return Response(200, JSON + headers, body)
        return Response(200, CONTENT_TYPES[versions[0].type] + headers, versions[0].value)

    async def put(self, request: Request, _: bytes) -> Response:
        place, query = _place(request, request.caller.check_write), query_of(request)
        options = parse(query, PutOptions) if query else _PLAIN_PUT
        if not key_of(place):
            raise InvalidRequest("a PUT needs a key: /v1/sessions/{session}/{key}")
        value = await request.read(limits.VALUE_BYTES_MAX)
        write = Write(place, value, inputs.type_of(value, request.headers.get(b"content-type")))
        if options.ttl:
            write.ttl_ms = requests.to_ms(options.ttl)
        return await self._write(request, write, options.timeout)

    async def delete(self, request: Request, _: bytes) -> Response:
        options = parse(query_of(request), WriteOptions)
        place = _place(request, request.caller.check_write)
        return await self._write(request, Write(place), options.timeout)

    async def _list(self, request: Request, place: bytes) -> Response:
        options, seen = parse(query_of(request), ListOptions), self._seen(request)
        places = Range.of_prefix(place)
        if options.cursor is not None:
            places = places.beyond(place + _read_cursor(options.cursor), reverse=False)
        await self._reach(request, seen.vector, options.timeout)
        context = self._sessions.applied
        limit = min(options.limit, limits.PAGE_ENTRIES_MAX)
        entries, last = await self._bridge.scan_for(request, self._sessions.page(places, limit))
        cursor = last and urlsafe_b64encode(last).decode().rstrip("=")
        body = orjson.dumps({"entries": entries, "cursor": cursor})
        return Response(200, JSON + self._read_headers(seen, place, context), body)

    async def _write(self, request: Request, write: Write, timeout_s: float) -> Response:
        headers, seen, bridge = request.headers, self._seen(request), self._bridge
        if b"idempotency-key" in headers or inputs.has_preconditions(request):
            raise InvalidRequest(
                "sessions work without a majority, so they cannot honour If-Match, If-None-Match "
                "or Idempotency-Key; use KV-Context and KV-Write-Id"
            )
        needed, deadline_ms = seen.vector, now_ms() + 1000 * timeout_s
        if (text := request.header(b"kv-context")) is not None:
            write.context = positions.read_context(text, bridge.service.cluster, write.place)
            needed = join(needed, write.context)
        if (text := request.header(b"kv-write-id")) is not None:
            write.id = self._read_id(text, write)
        if (needed or write.id) and not self._sessions.has(needed):
            await self._reach(request, needed, timeout_s)
        bridge.check(request)  # Its body may have been slow to come.
        try:
            written = await bridge.wait_for(self._sessions.write, write, deadline_ms)
        except MistimedWrite as error:
            return error_response(error, self._time_header())
        if written is Failure.UNKNOWN:
            raise OutcomeUnknown("this node's disk did not take the write in time; it may yet")
        if written is Failure.UNAVAILABLE:
            raise Unavailable("this node's disk is too slow; nothing was changed")
        if isinstance(written, Failure):
            raise error_for(written)
        token = bridge.token_header(CausalPosition(seen.revision, written.clock))
        return Response(200, JSON + token, b'{"copies":%d}' % written.copies)

    def _read_id(self, text: str, write: Write) -> bytes:
        if not (match := _WRITE_ID.fullmatch(text)):
            raise InvalidRequest(
                f"KV-Write-Id {quoted(text)} must be the Unix time in milliseconds, a hyphen, and "
                "8 to 64 random letters, digits, hyphens or underscores"
            )
        if not self._sessions.takes_ids:
            self._bridge.service.require_level("KV-Write-Id")
        return id_of(write, int(match[1]), match[2])

    def _time_header(self) -> bytes:
        return b"KV-Time: %d\r\n" % self._sessions.now_ms if self._sessions.takes_ids else b""

    def _seen(self, request: Request) -> CausalPosition:
        if not self._bridge.service.cluster:
            raise Unavailable("this node has not joined a cluster yet")
        return self._bridge.seen_by(request)

    async def _reach(self, request: Request, vector: Vector, timeout_s: float) -> None:
        deadline_ms = now_ms() + 1000 * timeout_s
        while not self._sessions.has(vector):  # A merge may land before this task resumes.
            failure = await self._bridge.wait_for(self._sessions.reach, vector, deadline_ms)
            if failure is Failure.UNAVAILABLE:
                raise BehindToken(
                    "this node lacks session writes that the request has seen; try another"
                )
            if failure:
                raise error_for(failure)
            self._bridge.check(request)

    def _read_headers(self, seen: CausalPosition, place: bytes, context: Vector) -> bytes:
        token = self._bridge.token_header(CausalPosition(seen.revision, self._sessions.shown))
        text = positions.write_context(self._bridge.service.cluster, place, context)
        return token + b"KV-Context: %s\r\n" % text + self._time_header()


def _place(request: Request, check_access: Callable[[bytes], None]) -> bytes:
    """Split before decoding, so that a session's name can hold an escaped slash."""
    path = request.path[_PREFIX:]
    session, slash, key = path.partition(b"/")
    if b"%" in path:
        session, key = unquote_to_bytes(session), unquote_to_bytes(key)
    if not session or (slash and not key):  # An empty key must not delete the whole session.
        raise InvalidRequest(f"the {'key' if session else 'name of the session'} is empty")
    if len(session) > limits.SESSION_BYTES_MAX or len(session + key) >= limits.KEY_BYTES_MAX:
        raise TooLarge(
            f"a session's name is at most {limits.SESSION_BYTES_MAX} bytes, and "
            f"{limits.KEY_BYTES_MAX - 1} with a key"
        )
    check_access(session)
    return place_of(session, key)


def _read_cursor(text: str) -> bytes:
    try:
        return b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise InvalidRequest(f"cursor {quoted(text)} is not one that a reply gave") from None
