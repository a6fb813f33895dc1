"""etcd's KV service."""

from kvstore.api import operations as ops
from kvstore.frontends.etcd import operations, ranges, responses
from kvstore.frontends.etcd.calls import Call
from kvstore.frontends.etcd.errors import ON_KEYS, result_of
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.pairs import add_pairs
from kvstore.frontends.etcd.revisions import from_etcd
from kvstore.service.futures import in_slices, pause
from kvstore.state.results import Outcome, Scanned

_MANY_OPERATIONS = 500


class LongRange:
    """A `RangeResponse` of several pages, in pieces: `head`, each of `next_keys`, and `tail`."""

    def __init__(self, call: Call, request: Proto, scan: ops.Scan, first: Outcome) -> None:
        self._request = request
        self._pages = ranges.Pages(call, scan, first.revision)
        self._page: Scanned = result_of(first)
        self._count = 0
        self.head = call.stamp(pb.RangeResponse(), first.revision)

    async def next_keys(self) -> Proto | None:
        if self._count:
            if not (page := await self._pages.after(self._page)):
                return None
            self._page = page
        self._count += self._page.count
        await in_slices(add_pairs((piece := pb.RangeResponse()).kvs, self._page.records))
        return piece

    def tail(self) -> Proto:
        ranges.set_totals(piece := pb.RangeResponse(), self._request, self._count, self._count)
        return piece


async def read_range(call: Call, request: Proto) -> Proto | LongRange:
    context, response = call.context, pb.RangeResponse()
    if request.serializable:
        context.causal_from = 0
    if key := ranges.lone_key(request):
        ranges.answer_get(response, await call.service.keys.get(context, key))
        return call.stamp(response)
    scan = ranges.scan_of(request)
    scan.paged = ranges.is_in_scan_order(request)
    outcome = await call.service.keys.read(context, scan)
    if (scanned := result_of(outcome, ON_KEYS)).more:
        return LongRange(call, request, scan, outcome)
    await in_slices(ranges.answer(response, request, scanned))
    return call.stamp(response, outcome.revision)


async def put(call: Call, request: Proto) -> Proto:
    outcome = await call.service.write(call.context, ops.Command(operations.put(request)))
    responses.put(response := pb.PutResponse(), request, result_of(outcome, ON_KEYS))
    return call.stamp(response, outcome.revision)


async def delete(call: Call, request: Proto) -> Proto:
    outcome = await call.service.write(call.context, ops.Command(operations.delete(request)))
    response = pb.DeleteRangeResponse()
    await in_slices(responses.delete(response, request, result_of(outcome, ON_KEYS)))
    return call.stamp(response, outcome.revision)


async def txn(call: Call, request: Proto) -> Proto:
    operation = operations.txn(request)
    if len(operation.then) >= _MANY_OPERATIONS:
        await pause()
    if ops.may_write(operation):
        outcome = await call.service.write(call.context, ops.Command(operation))
    else:
        if _is_serializable(request):
            call.context.causal_from = 0
        outcome = await call.service.keys.read(call.context, operation)
    response, writer = pb.TxnResponse(), responses.TxnWriter(outcome.revision)
    await in_slices(writer.txn(response, request, result_of(outcome, ON_KEYS)))
    return call.stamp(response, outcome.revision)


async def compact(call: Call, request: Proto) -> Proto:
    command = ops.Command(ops.Compact(from_etcd(max(request.revision, 0))))
    result_of(outcome := await call.service.write(call.context, command), ON_KEYS)
    return call.stamp(pb.HeaderResponse(), outcome.revision)


def _is_serializable(request: Proto) -> bool:
    items = [*request.success, *request.failure]
    return bool(items) and all(item.request_range.serializable for item in items)
