"""`/v1/kv`, `/v1/txn` and `/v1/batch`."""

from collections.abc import Awaitable

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest, KeyNotFound, quoted
from kvstore.api.rest import large_bodies, positions, replies, requests
from kvstore.api.rest.positions import Cursor
from kvstore.frontends.responses import CONTENT_TYPES, JSON, error_response
from kvstore.frontends.rest import encoding, exchange, folders, inputs, preconditions
from kvstore.frontends.rest.exchange import ONCE, SEEN, VALUE, WRITE_STATUSES, start_read
from kvstore.frontends.rest.inputs import (
    ReadOptions,
    WriteOptions,
    idempotency_key_of,
    options_of,
    parse,
    query_of,
    take,
)
from kvstore.frontends.route import Routes, Rule
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.futures import in_slices, pause
from kvstore.service.service import Service
from kvstore.state import results

routes = Routes[Service]()

_CONDITIONAL = ("If-Match", "If-None-Match")
_KEY_WRITE = {"headers": ONCE + _CONDITIONAL, "statuses": (412, *WRITE_STATUSES)}
# A generated client sends defaults, and a request that writes would refuse this one.
_MAY_WRITE = {"query": (ReadOptions,), "headers": ONCE, "defaults": (("consistency", None),)}


class GetOptions(ReadOptions, frozen=True):
    revision: requests.Natural | None = None
    entry: bool = False


class FencedOptions(WriteOptions, frozen=True):
    lock_base64: bytes | None = None
    fence: requests.Natural | None = None

    def conditions(
        self, service: Service, request: Request, key: bytes
    ) -> tuple[ops.Condition, ...]:
        conditions = preconditions.for_write(service, request, key)
        if self.fence is None and self.lock_base64 is None:
            return conditions
        return conditions + requests.to_fence(self.lock_base64, self.fence)


class PutOptions(FencedOptions, frozen=True):
    ttl: requests.Ttl | None = None
    lease: str | None = None
    keep_ttl: bool = False


class AddOptions(FencedOptions, frozen=True, kw_only=True):
    add: str
    ttl: requests.Ttl | None = None


@routes.add("GET /v1/kv/{key}", Rule.KEYS, "Read a value, or with `entry` its Entry", VALUE,
            query=(GetOptions,), headers=SEEN + _CONDITIONAL, reply_headers=("ETag",),
            statuses=(304, 412))  # fmt: skip
async def get(service: Service, request: Request, key: bytes) -> Response:
    """The reply is the raw value, with its revision as `ETag`, or 404. A matching `If-None-Match`
    gives 304. A read at a `revision` takes time in proportion to the key's writes since then.
    """
    options = options_of(request.query, GetOptions)
    context, seen = start_read(service, request, options)
    record = await service.keys.get(context, requests.check_key(key), options.revision)
    headers = exchange.position_header(service, seen, service.revision)
    if record is None:
        return error_response(KeyNotFound(f"there is no key {quoted(key)}"), headers)
    headers += b'ETag: "%d"\r\n' % record.revision
    if preconditions.are_present(request) and (
        unmet := preconditions.unmet_by_read(request, record.revision, headers)
    ):
        return unmet
    if options.entry:
        return Response(200, JSON + headers, replies.encode(encoding.entry(record)))
    return Response(200, CONTENT_TYPES[record.type] + headers, record.value)


@routes.add("PUT /v1/kv/{key}", Rule.KEYS, "Write a value", replies.Revision,
            query=(PutOptions,), body=VALUE, reply_headers=("ETag",), **_KEY_WRITE)  # fmt: skip
async def put(service: Service, request: Request, key: bytes) -> Response:
    """The body is the value, and it comes back byte for byte. Its type is `json` if the
    `Content-Type` is `application/json`, and then it must parse. It is `bytes` for
    `application/octet-stream` or a body that is not UTF-8, and otherwise `text`.

    `If-Match: "7"` or `If-None-Match: *` makes the write conditional, and gives 412 if it is false.
    """
    options = options_of(request.query, PutOptions)
    requests.check_key(key)
    value = await request.read(limits.VALUE_BYTES_MAX)
    put = ops.Put(key, value, inputs.type_of(value, request.headers.get(b"content-type")))
    if put.type is inputs.JSON_VALUE:
        await exchange.check_json(service, request, value, options.timeout)
    if request.query:
        put.expiry = requests.to_expiry(options.ttl, options.lease, options.keep_ttl)
    conditions = options.conditions(service, request, key)
    return await exchange.write(service, request, put, options.timeout, conditions, with_etag=True)


@routes.add("DELETE /v1/kv/{key}", Rule.KEYS, "Delete a key", replies.Deleted,
            query=(FencedOptions,), **_KEY_WRITE)  # fmt: skip
def delete(service: Service, request: Request, key: bytes) -> Awaitable[Response]:
    """`deleted` is 0 if the key was not there."""
    options = options_of(request.query, FencedOptions)
    delete, conditions = (
        ops.Delete(requests.check_key(key)),
        options.conditions(service, request, key),
    )
    return exchange.write(service, request, delete, options.timeout, conditions)


@routes.add("POST /v1/kv/{key}", Rule.KEYS, "Add to a counter", replies.Sum,
            query=(AddOptions,), reply_headers=("ETag",), **_KEY_WRITE)  # fmt: skip
def add(service: Service, request: Request, key: bytes) -> Awaitable[Response]:
    """The key must hold a decimal 64-bit integer, as text or JSON. A missing key is 0. The sum is
    stored as `json`. A `ttl` applies only if this creates the key.
    """
    options = options_of(request.query, AddOptions)
    if (by := values.to_integer(options.add.encode())) is None:
        raise InvalidRequest(f"add takes a decimal 64-bit integer, not {quoted(options.add)}")
    add = ops.Add(requests.check_key(key), by, requests.to_ms(options.ttl) if options.ttl else 0)
    conditions = options.conditions(service, request, key)
    return exchange.write(service, request, add, options.timeout, conditions, with_etag=True)


@routes.add("GET /v1/kv", Rule.KEYS, "List a range of keys", replies.Page, name="list",
            query=(requests.List, folders.LevelOptions, ReadOptions), headers=SEEN,
            unused=("key", "for_update"))  # fmt: skip
async def list_keys(service: Service, request: Request, _: bytes) -> Response:
    """Keys sort by their bytes. Repeat the request with `cursor` until that is null. All the pages
    show one snapshot.

    With `delimiter`, `limit` counts entries and folders together, and `min_bytes` must be repeated
    with each cursor. A page takes time in proportion to its length and to the changes since its
    revision, however many keys its folders hold, once every member runs 0.3.0 or later. A delimiter
    does not go with `start`, `end` or `count_only`.
    """
    query = query_of(request)
    options, level_options = take(query, ReadOptions), take(query, folders.LevelOptions)
    form = parse(query, requests.List)
    form.for_update = False
    context, seen = start_read(service, request, options)
    if level := level_options.to_level(form, service.cluster):
        return exchange.show(service, seen, await folders.page_of(service, context, level, form))
    listing = form.to_operation(service.cluster)
    outcome = await service.keys.read(context, listing)
    page = replies.Page(outcome.revision if listing.revision is None else listing.revision)
    match found := outcome.result:
        case results.Failed():
            raise found.error()
        case results.Counted():
            page.count = found.count
        case results.Listed():
            page.entries, page.cursor = await in_slices(encoding.entries(found)), None
            if found.more:  # The cursor carries on in the same snapshot.
                rest = listing.range.beyond(found.records[-1].key, listing.reverse)
                cursor = Cursor(service.cluster, page.revision, rest, listing.reverse)
                page.cursor = positions.write_cursor(cursor)
    return exchange.response_to(service, seen, outcome, page)


@routes.add("DELETE /v1/kv", Rule.KEYS, "Delete a range of keys", replies.Deleted,
            query=(requests.Delete, WriteOptions), headers=ONCE,
            statuses=WRITE_STATUSES)  # fmt: skip
async def delete_range(service: Service, request: Request, _: bytes) -> Response:
    """With an empty prefix, or without both `start` and `end`, it needs `all=true`."""
    preconditions.refuse(request)
    query = query_of(request)
    options = take(query, WriteOptions)
    delete = parse(query, requests.Delete).to_operation()
    return await exchange.write(service, request, delete, options.timeout)


@routes.add("POST /v1/txn", Rule.KEYS, "Run operations atomically, if conditions hold",
            replies.TxnResults, body=requests.TxnBody, statuses=(404, 412, *WRITE_STATUSES),
            **_MAY_WRITE)  # fmt: skip
async def txn(service: Service, request: Request, _: bytes) -> Response:
    """Operations run in order, and see the earlier ones. All happen at one revision, or none does.

    If a condition is false, the `else` list runs and the reply has `"ok": false`. Without an `else`
    the request fails with 412, so that a refusal cannot pass for a success. Both replies have
    `failed`, the indexes of the false conditions.
    """
    if len(body := await exchange.read_operations(service, request)) < large_bodies.BYTES_MIN:
        return await _run(service, request, requests.read_txn(body, service.cluster))
    form = await inputs.decode(requests.TXN, body)
    action = requests.Validator(service.cluster).txn(form, depth=1)
    await pause()
    return await _run(service, request, action)


@routes.add("POST /v1/batch", Rule.KEYS,
            "Run independent operations, each with its own result or error", replies.Results,
            body=requests.BatchBody, statuses=WRITE_STATUSES,
            **_MAY_WRITE | {"headers": (*ONCE, "KV-Joined")})  # fmt: skip
async def batch(service: Service, request: Request, _: bytes) -> Response:
    """They run in order, in one round trip.

    A batch that writes waits whole for a transaction's lock, and is refused whole for a forbidden
    operation or a full disk. With `KV-Joined: true`, only the operations concerned fail. One that
    would have to wait then gets `conflict`, and can be sent alone. That header is ignored until
    every member runs 0.3.0 or later.

    A very large batch is refused whole if its operations are not even objects.
    """
    if len(body := await exchange.read_operations(service, request)) < large_bodies.BYTES_MIN:
        return await _run(service, request, requests.read_batch(body, service.cluster))
    action = await in_slices(large_bodies.read_batch(body, service.cluster))
    return await _run(service, request, action)


async def _run(service: Service, request: Request, action: ops.Txn | ops.Batch) -> Response:
    writes = ops.may_write(action)
    context, seen = exchange.start_run(service, request, writes)
    key = idempotency_key_of(request) if writes else b""
    if isinstance(action, ops.Batch) and writes and b"kv-joined" in request.headers:
        running = service.keys.write_joined(context, action, key)
    elif writes:
        running = service.write(context, ops.Command(action, key))
    else:
        running = service.keys.read(context, action)
    return await exchange.respond(service, seen, await running)
