"""Handlers for `/v1/kv`, `/v1/txn` and `/v1/batch`."""

import orjson

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.errors import ConditionFailed, InvalidRequest, KeyNotFound, quoted
from kvstore.api.rest import requests
from kvstore.frontends.rest import inputs
from kvstore.frontends.rest.bridge import Bridge, in_slices
from kvstore.frontends.rest.inputs import ReadOptions, WriteOptions, parse, query_of, take
from kvstore.frontends.rest.joined import as_joined
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import CONTENT_TYPES, JSON, Response, error_response
from kvstore.state.replies import entry_json


class GetOptions(ReadOptions, frozen=True):
    revision: requests.Natural | None = None
    entry: bool = False


class FencedOptions(WriteOptions, frozen=True):
    lock_base64: bytes | None = None
    fence: requests.Natural | None = None

    def conditions(self, request: Request, key: bytes) -> tuple[ops.Condition, ...]:
        fence = requests.to_fence(self.lock_base64, self.fence)
        return inputs.conditions_of(request.headers, key) + fence


class PutOptions(FencedOptions, frozen=True):
    ttl: requests.Ttl | None = None
    lease: str | None = None
    keep_ttl: bool = False


class AddOptions(FencedOptions, frozen=True, kw_only=True):
    add: str
    ttl: requests.Ttl | None = None


_PLAIN_GET, _PLAIN_PUT = GetOptions(), PutOptions()


class KeyHandlers:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._service = bridge.service

    async def get(self, request: Request, key: bytes) -> Response:
        bridge, has_query = self._bridge, request.query
        options = parse(query_of(request), GetOptions) if has_query else _PLAIN_GET
        request.caller.check_read(requests.check_key(key))
        seen = bridge.seen_by(request)
        await bridge.catch_up(request, options, seen, options.revision)
        record = await in_slices(self._service.get(key, options.revision))
        headers = bridge.token_header(seen, self._service.revision)
        if record is None:
            return error_response(KeyNotFound(f"there is no key {quoted(key)}"), headers)
        headers += b'ETag: "%d"\r\n' % record.revision
        if inputs.has_preconditions(request) and (
            unmet := _unmet(request, record.revision, headers)
        ):
            return unmet
        if options.entry:
            return Response(200, JSON + headers, orjson.dumps(entry_json(record)))
        return Response(200, CONTENT_TYPES[record.type] + headers, record.value)

    async def put(self, request: Request, key: bytes) -> Response:
        headers, has_query = request.headers, request.query
        options = parse(query_of(request), PutOptions) if has_query else _PLAIN_PUT
        requests.check_key(key)
        value = await request.read(limits.VALUE_BYTES_MAX)
        put = ops.Put(key, value, inputs.type_of(value, headers.get(b"content-type")))
        if has_query:
            put.expiry = requests.to_expiry(options.ttl, options.lease, options.keep_ttl)
        conditions = options.conditions(request, key)
        return await self._bridge.write(request, put, options.timeout, conditions, tagged=True)

    async def delete(self, request: Request, key: bytes) -> Response:
        options = parse(query_of(request), FencedOptions)
        delete = ops.Delete(requests.check_key(key))
        conditions = options.conditions(request, key)
        return await self._bridge.write(request, delete, options.timeout, conditions)

    async def add(self, request: Request, key: bytes) -> Response:
        options = parse(query_of(request), AddOptions)
        if (by := values.to_integer(options.add.encode())) is None:
            raise InvalidRequest(f"add takes a decimal 64-bit integer, not {quoted(options.add)}")
        add = ops.Add(requests.check_key(key), by, requests.to_ms(options.ttl or 0))
        conditions = options.conditions(request, key)
        return await self._bridge.write(request, add, options.timeout, conditions, tagged=True)

    async def list(self, request: Request, _: bytes) -> Response:
        query, bridge = query_of(request), self._bridge
        options = take(query, ReadOptions)
        listing = parse(query, requests.List).to_operation(self._service.cluster)
        request.caller.check_read(listing.range)
        seen = bridge.seen_by(request)
        await bridge.catch_up(request, options, seen, listing.revision)
        return bridge.respond(await bridge.scan_for(request, self._service.page(listing)), seen)

    async def delete_range(self, request: Request, _: bytes) -> Response:
        inputs.refuse_preconditions(request)
        query = query_of(request)
        options = take(query, WriteOptions)
        delete = parse(query, requests.Delete).to_operation()
        return await self._bridge.write(request, delete, options.timeout)

    async def txn(self, request: Request, _: bytes) -> Response:
        body = await request.read()
        return await self._bridge.run(request, requests.read_txn(body, self._service.cluster))

    async def batch(self, request: Request, _: bytes) -> Response:
        body = await request.read()
        batch = requests.read_batch(body, self._service.cluster)
        if b"kv-joined" in request.headers:
            batch = as_joined(batch, request, self._service)
        return await self._bridge.run(request, batch)


def _unmet(request: Request, revision: int, headers: bytes) -> Response | None:
    def matches(header: bytes) -> bool:
        tags = {tag.strip(b' "') for tag in request.headers[header].split(b",")}
        return not tags.isdisjoint((b"*", b"%d" % revision))

    if b"if-match" in request.headers and not matches(b"if-match"):
        error = ConditionFailed(f"the key is at revision {revision}", failed=[0])
        return error_response(error, headers)
    if b"if-none-match" in request.headers and matches(b"if-none-match"):
        return Response(304, headers, b"")
    return None
