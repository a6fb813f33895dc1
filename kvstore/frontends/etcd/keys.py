"""Handlers for `/v3/kv`."""

from base64 import b64decode
from collections.abc import Awaitable

import orjson
from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.frontends.etcd import forms, shapes, steps
from kvstore.frontends.etcd.errors import ON_KEYS, result_of
from kvstore.frontends.etcd.ranges import Query, pairs_of, span_in
from kvstore.frontends.rest.bridge import NOTHING_SEEN, Bridge, in_slices
from kvstore.frontends.rest.inputs import ReadOptions
from kvstore.net.http1.request import Request
from kvstore.net.http1.response import JSON, Response, json_response
from kvstore.state.replies import Json, Reply
from kvstore.state.spans import as_range

LINEARIZABLE, _SERIALIZABLE = ReadOptions(), ReadOptions(consistency="causal")
TIMEOUT_S = limits.TIMEOUT_S_DEFAULT

_PLAIN_GET = frozenset(("key", "serializable"))


def submit(bridge: Bridge, request: Request, action: ops.Action) -> Awaitable[Reply]:
    return bridge.submit(request, ops.Command(action), TIMEOUT_S)


class KeyHandlers:
    def __init__(self, bridge: Bridge, headers: shapes.Headers) -> None:
        self._bridge = bridge
        self._service = bridge.service
        self._headers = headers

    async def range(self, request: Request, _: bytes) -> Response | None:
        form = forms.read(await request.read())
        options = _SERIALIZABLE if forms.flag(form, "serializable") else LINEARIZABLE
        if _PLAIN_GET.issuperset(form) and isinstance(key := span_in(form), bytes):
            request.caller.check_read(key)
            await self._bridge.catch_up(request, options, NOTHING_SEEN)
            reply: Json = {"header": self._headers.now()}
            if record := await in_slices(self._service.get(key)):
                reply["kvs"], reply["count"] = [shapes.pair_of(record)], "1"
            return json_response(reply)
        query = Query(form)
        query.scan.paged = query.in_scan_order
        result = result_of(await self._bridge.read(request, query.scan, options), ON_KEYS)
        if result["more"]:
            await self._stream(request, query, result)
            return None
        header = {"header": self._headers.at(result["revision"])}
        return json_response(header | await in_slices(query.answer(result)))

    async def put(self, request: Request, _: bytes) -> Response:
        step = steps.put(forms.read(await request.read()))
        if type(step.operation) is not ops.Put:
            return await self._run(request, step)
        reply = await self._bridge.submit(request, ops.Command(step.operation), TIMEOUT_S)
        if reply.status != 200:
            result_of(reply)
        return json_response({"header": self._headers.at(reply.revision)})

    async def delete(self, request: Request, _: bytes) -> Response:
        return await self._run(request, steps.delete(forms.read(await request.read())))

    async def txn(self, request: Request, _: bytes) -> Response:
        return await self._run(request, steps.txn(forms.read(await request.read())))

    async def compact(self, request: Request, _: bytes) -> Response:
        revision = forms.integer(forms.read(await request.read()), "revision")
        reply = await submit(self._bridge, request, ops.Compact(max(revision, 0) - 1))
        result = result_of(reply, ON_KEYS)
        return json_response({"header": self._headers.at(result["revision"])})

    async def _run(self, request: Request, step: steps.Step) -> Response:
        if ops.may_write(step.operation):
            reply = await submit(self._bridge, request, step.operation)
        else:
            reply = await self._bridge.read(request, step.operation, LINEARIZABLE)
        result = result_of(reply, ON_KEYS)
        answer = await in_slices(step.answer(result, steps.Progress(result["revision"])))
        answer["header"] = self._headers.at(result["revision"])
        return json_response(answer)

    async def _stream(self, request: Request, query: Query, first: Json) -> None:
        """One reply of many pages, so that a range of any size costs one page of memory."""
        connection, count, comma = request.connection, 0, b""
        connection.open_stream(JSON, limits.STALL_S)
        connection.send(b'{"header":%s,"kvs":[' % orjson.dumps(self._headers.at(first["revision"])))
        pages = Pages(self._bridge, query.scan, first)
        page: Json | None = first
        while page:
            count += page["count"]
            if pairs := await in_slices(pairs_of(page["rows"])):
                connection.send(comma + orjson.dumps(pairs)[1:-1])
                comma = b","
            while connection.is_open and connection.blocked:
                await connection.change()
            if not connection.is_open:
                return
            self._bridge.check(request)
            page = await pages.after(page)
        connection.send(b"]," + orjson.dumps(query.totals(count, count))[1:])


class Pages:
    """The pages that follow a scan's first, all at its revision."""

    def __init__(self, bridge: Bridge, scan: ops.Scan, first: Json) -> None:
        self._bridge = bridge
        self._scan = replace(scan, revision=first["revision"]) if scan.revision is None else scan

    async def after(self, page: Json) -> Json | None:
        if not page["more"]:
            return None
        scan = self._scan
        rest = as_range(scan.span).beyond(b64decode(page["rows"][-1][0]), scan.reverse)
        self._scan = replace(scan, span=rest, limit=scan.limit and scan.limit - page["count"])
        reply = await self._bridge.scan(self._bridge.service.read(self._scan))
        following: Json = result_of(reply, ON_KEYS)
        return following
