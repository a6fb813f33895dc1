"""`/v1/sessions`."""

import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from msgspec import UNSET, Meta

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest, KeyNotFound, MistimedWrite, TooLarge, quoted
from kvstore.api.rest import positions, replies, requests
from kvstore.api.rest.positions import CausalPosition
from kvstore.frontends.contexts import context_of
from kvstore.frontends.responses import CONTENT_TYPES, JSON, error_response
from kvstore.frontends.rest import encoding, exchange, inputs, preconditions
from kvstore.frontends.rest.exchange import SEEN, VALUE, seen_by
from kvstore.frontends.rest.inputs import WriteOptions, parse, query_of
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.futures import in_slices
from kvstore.service.service import Service
from kvstore.service.sessions import SessionRead
from kvstore.sessions.state import Version, Write, id_of, key_of, place_of, session_of
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid

routes = Routes[Service]()

_PREFIX = len("/v1/sessions/")
_WRITE_ID = re.compile(r"([0-9]{1,15})-([0-9A-Za-z_-]{8,64})")
_SESSION, _KEY = "/v1/sessions/{session}", "/v1/sessions/{session}/{key}"
_ANY = {"label": "/v1/sessions/{place}"}
_READ_HEADERS = ("KV-Context", "KV-Time")
_WRITE = {"headers": (*SEEN, "KV-Context", "KV-Write-Id"), **_ANY}
_DELETE = {"query": (WriteOptions,), "statuses": (504,), **_WRITE}


class PutOptions(WriteOptions, frozen=True):
    ttl: requests.Ttl | None = None


class GetOptions(WriteOptions, frozen=True):
    all: bool = False


class ListOptions(WriteOptions, frozen=True):
    limit: Annotated[int, Meta(ge=1)] = limits.PAGE_ENTRIES_DEFAULT
    cursor: str | None = None


_PLAIN_PUT, _PLAIN_GET = PutOptions(), GetOptions()


@routes.add(f"GET {_SESSION}", Rule.KEYS, "List a session's keys", replies.SessionPage,
            name="list_session", query=(ListOptions,), headers=SEEN, reply_headers=_READ_HEADERS,
            **_ANY)  # fmt: skip
@routes.add(f"GET {_KEY}", Rule.KEYS, "Read a value, or with `all` its SessionVersions", VALUE,
            query=(GetOptions,), headers=SEEN, reply_headers=(*_READ_HEADERS, "KV-Conflicts"),
            **_ANY)  # fmt: skip
async def get_session_key(service: Service, request: Request, _: bytes) -> Response:
    """Of several concurrent versions, it gives the one with the latest timestamp. Escape any slash
    in the session's name. The 404 for a missing key has a `KV-Context` too.
    """
    if not (key := key_of(place := _place(request))):
        return await _list(service, request, place)
    options = parse(query_of(request), GetOptions) if request.query else _PLAIN_GET
    seen = seen_by(service, request)
    read = await service.sessions.get(context_of(request, options.timeout), place, seen.vector)
    headers = _read_headers(service, seen, place, read)
    if not (versions := read.found):
        return error_response(KeyNotFound(f"the session has no key {quoted(key)}"), headers)
    if len(versions) > 1:
        headers += b"KV-Conflicts: %d\r\n" % (len(versions) - 1)
    if options.all:
        return Response(200, JSON + headers, await in_slices(_encode_all(key, versions)))
    return Response(200, CONTENT_TYPES[versions[0].type] + headers, versions[0].value)


@routes.add(f"PUT {_KEY}", Rule.KEYS, "Write a value", replies.Copies, query=(PutOptions,),
            body=VALUE, statuses=(504, 507), **_WRITE)  # fmt: skip
async def put_session_key(service: Service, request: Request, _: bytes) -> Response:
    """Without `KV-Context`, this replaces all the versions that the node has.

    A write that would pass the limits on a key's versions is `too_large`, or `overloaded` if
    that takes counting writes that are not yet answered. Each node counts its own versions, so
    a key can have more once a partition heals.

    The copies of a write with a `KV-Write-Id` become one version, with the timestamp and expiry
    of the earliest. The same id with another key, value or `ttl` makes another write. A node
    answers 503 to a write with an id while its disk is new or an old copy, until it has learnt
    the cluster's time. So does one that has just started, until it has met its peers or an
    election timeout has passed.

    Nodes keep an id on disk for about eleven minutes, and for as long as any member is away.
    """
    place = _place(request)
    options = parse(query_of(request), PutOptions) if request.query else _PLAIN_PUT
    if not key_of(place):
        raise InvalidRequest("a PUT needs a key: /v1/sessions/{session}/{key}")
    value = await request.read(limits.VALUE_BYTES_MAX)
    write = Write(place, value, inputs.type_of(value, request.headers.get(b"content-type")))
    if write.type is inputs.JSON_VALUE:
        await exchange.check_json(service, request, value, options.timeout)
    if options.ttl:
        write.ttl_ms = requests.to_ms(options.ttl)
    return await _write(service, request, write, options.timeout)


@routes.add(f"DELETE {_SESSION}", Rule.KEYS, "Delete all of a session's keys", replies.Copies,
            name="delete_session", **_DELETE)  # fmt: skip
@routes.add(f"DELETE {_KEY}", Rule.KEYS, "Delete a key", replies.Copies, **_DELETE)
async def delete_session_key(service: Service, request: Request, _: bytes) -> Response:
    """With a `KV-Write-Id`, the delete of a whole session needs the `KV-Context` of a list."""
    options = parse(query_of(request), WriteOptions)
    return await _write(service, request, Write(_place(request)), options.timeout)


async def _list(service: Service, request: Request, place: bytes) -> Response:
    options, seen = parse(query_of(request), ListOptions), seen_by(service, request)
    after = None if options.cursor is None else _read_cursor(options.cursor)
    context, limit = (
        context_of(request, options.timeout),
        min(options.limit, limits.PAGE_ENTRIES_MAX),
    )
    read = await service.sessions.list_keys(context, session_of(place), after, limit, seen.vector)
    cursor = urlsafe_b64encode(read.found[-1].key).decode().rstrip("=") if read.more else None
    page = replies.SessionPage([_entry(*winner) for winner in read.found], cursor)
    return Response(200, JSON + _read_headers(service, seen, place, read), replies.encode(page))


async def _write(service: Service, request: Request, write: Write, timeout_s: float) -> Response:
    seen = seen_by(service, request)
    if b"idempotency-key" in request.headers or preconditions.are_present(request):
        raise InvalidRequest(
            "sessions work without a majority, so they cannot honour If-Match, If-None-Match "
            "or Idempotency-Key; use KV-Context and KV-Write-Id"
        )
    if (text := request.header(b"kv-context")) is not None:
        write.context = positions.read_context(text, service.cluster, write.place)
    if (text := request.header(b"kv-write-id")) is not None:
        write.id = _read_id(text, write)
    try:
        written = await service.sessions.write(context_of(request, timeout_s), write, seen.vector)
    except MistimedWrite as error:
        return error_response(error, _time_header(service))
    header = exchange.position_header(service, CausalPosition(seen.revision, written.clock))
    return Response(200, JSON + header, replies.encode(replies.Copies(written.copies)))


def _encode_all(key: bytes, versions: Sequence[Version]) -> Steps[bytes]:
    """A `replies.SessionVersions`, one version at a time, since escaped they may take 100 MB."""
    parts = [b'{"versions":[']
    for version in versions:
        parts += replies.encode(_entry(key, version)), b","
        yield len(version.value) // 1024
    return b"".join([*parts[:-1], b"]}"])


def _entry(key: bytes, version: Version, conflicts: int | None = None) -> replies.SessionEntry:
    shown = replies.SessionEntry(
        **encoding.named("key", key),
        timestamp=hybrid.to_text(version.hlc),
        expires=version.expires_ms / 1000 or UNSET,
        conflicts=UNSET if conflicts is None else conflicts,
    )
    encoding.set_value(shown, version.value, version.type)
    return shown


def _read_id(text: str, write: Write) -> bytes:
    if not (match := _WRITE_ID.fullmatch(text)):
        raise InvalidRequest(
            f"KV-Write-Id {quoted(text)} must be the Unix time in milliseconds, a hyphen, and "
            "8 to 64 random letters, digits, hyphens or underscores"
        )
    return id_of(write, int(match[1]), match[2])


def _time_header(service: Service) -> bytes:
    time_ms = service.sessions.id_time_ms
    return b"" if time_ms is None else b"KV-Time: %d\r\n" % time_ms


def _read_headers(
    service: Service, seen: CausalPosition, place: bytes, read: SessionRead[Any]
) -> bytes:
    position = exchange.position_header(service, CausalPosition(seen.revision, read.shown))
    context = positions.write_context(service.cluster, place, read.context)
    return position + b"KV-Context: %s\r\n" % context + _time_header(service)


def _place(request: Request) -> bytes:
    """Split before decoding, so that a session's name can hold an escaped slash."""
    path = request.path[_PREFIX:]
    session, slash, key = path.partition(b"/")
    if b"%" in path:
        session, key = unquote_to_bytes(session), unquote_to_bytes(key)
    if not session or (slash and not key):  # An empty key must not delete the whole session.
        raise InvalidRequest(f"the {'key' if session else 'name of the session'} is empty")
    if len(session) > limits.KEY_BYTES_MAX or len(key) > limits.KEY_BYTES_MAX:
        raise TooLarge(f"a session's name and key are each at most {limits.KEY_BYTES_MAX} bytes")
    return place_of(session, key)


def _read_cursor(text: str) -> bytes:
    try:
        return b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise InvalidRequest(f"cursor {quoted(text)} is not one that a reply gave") from None
