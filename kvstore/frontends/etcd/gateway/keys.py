"""`/v3/kv`."""

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.rest import large_bodies
from kvstore.frontends.contexts import context_of
from kvstore.frontends.etcd.errors import ON_KEYS, result_of
from kvstore.frontends.etcd.gateway import forms, shapes, txns
from kvstore.frontends.etcd.gateway.ranges import Query, pairs_of, span_in
from kvstore.frontends.etcd.gateway.shapes import respond
from kvstore.frontends.etcd.kv import Pages
from kvstore.frontends.etcd.revisions import from_etcd
from kvstore.frontends.responses import JSON, json_response
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import Response
from kvstore.service.futures import in_slices, pause
from kvstore.service.service import Service
from kvstore.state.results import Outcome, Scanned

_PLAIN_GET = frozenset(("key", "serializable"))


async def read_range(service: Service, request: Request, _: bytes) -> Response | None:
    form = forms.read(await request.read())
    context = context_of(request, causal_from=0 if forms.flag(form, "serializable") else None)
    if _PLAIN_GET.issuperset(form) and isinstance(key := span_in(form), bytes):
        record = await service.keys.get(context, key)
        return respond(service, {"kvs": [shapes.pair(record)], "count": "1"} if record else {})
    query = Query(form)
    query.scan.paged = query.in_scan_order
    outcome = await service.keys.read(context, query.scan)
    if (first := result_of(outcome, ON_KEYS)).more:
        await _stream(service, request, query, outcome)
        return None
    return respond(service, await in_slices(query.answer(first)), outcome.revision)


async def put(service: Service, request: Request, _: bytes) -> Response:
    op = txns.put(forms.read(await request.read()))
    if type(op.operation) is not ops.Put:
        return await _run(service, request, op)
    result_of(outcome := await service.write(context_of(request), ops.Command(op.operation)))
    return respond(service, {}, outcome.revision)


async def delete(service: Service, request: Request, _: bytes) -> Response:
    return await _run(service, request, txns.delete(forms.read(await request.read())))


async def txn(service: Service, request: Request, _: bytes) -> Response:
    body = await request.read()
    form, is_large = forms.read(body), len(body) >= large_bodies.BYTES_MIN
    if is_large:
        await pause()
    op = txns.txn(form)
    if is_large:
        await pause()
    return await _run(service, request, op)


async def compact(service: Service, request: Request, _: bytes) -> Response:
    revision = forms.integer(forms.read(await request.read()), "revision")
    command = ops.Command(ops.Compact(from_etcd(max(revision, 0))))
    result_of(outcome := await service.write(context_of(request), command), ON_KEYS)
    return respond(service, {}, outcome.revision)


async def _run(service: Service, request: Request, op: txns.RequestOp) -> Response:
    if ops.may_write(op.operation):
        outcome = await service.write(context_of(request), ops.Command(op.operation))
    else:
        outcome = await service.keys.read(context_of(request), op.operation)
    result = result_of(outcome, ON_KEYS)
    answer = await in_slices(op.answer(result, txns.Headers(outcome.revision)))
    answer["header"] = shapes.header(service, outcome.revision)
    return json_response(answer)


async def _stream(service: Service, request: Request, query: Query, first: Outcome) -> None:
    """One reply of many pages, so that a range of any size costs one page of memory."""
    connection, count, comma = request.connection, 0, b""
    request.open_stream(JSON, limits.STALL_S)
    connection.send(b'{"header":%s,"kvs":[' % shapes.encode(shapes.header(service, first.revision)))
    pages = Pages(service, context_of(request), query.scan, first.revision)
    page: Scanned | None = result_of(first)
    while page:
        count += page.count
        if pairs := await in_slices(pairs_of(page.records)):
            connection.send(comma + shapes.encode(pairs)[1:-1])
            comma = b","
        while connection.is_open and connection.blocked:
            await connection.change
        if not connection.is_open:
            return
        page = await pages.after(page)
    connection.send(b"]," + shapes.encode(query.totals(count, count))[1:])
