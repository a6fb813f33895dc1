"""A `RangeRequest`: the `Scan` that it needs, and the filters and sorting that follow."""

from operator import attrgetter

from msgspec.structs import replace

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest
from kvstore.api.operations import END, Range, Scan
from kvstore.frontends.etcd.calls import Call
from kvstore.frontends.etcd.errors import ON_KEYS, refusal, result_of
from kvstore.frontends.etcd.messages import Proto, pb
from kvstore.frontends.etcd.pairs import add_pairs, fill_pair
from kvstore.frontends.etcd.revisions import from_etcd, named_by
from kvstore.state.keys import Record
from kvstore.state.results import Scanned
from kvstore.state.spans import Span, as_range
from kvstore.state.steps import Steps

_NO_ORDER, _DESCEND = 0, 2
_BY_VALUE = 4
_GET_FIELDS = {
    pb.RangeRequest.DESCRIPTOR.fields_by_name[it] for it in ("key", "limit", "serializable")
}
_SORT_KEYS = [attrgetter(name) for name in ("key", "version", "created", "revision", "value")]


def span_of(key: bytes, end: bytes) -> Span:
    """Bounds are cut to one byte more than a key can have, which changes no comparison."""
    if not key:
        raise refusal("key is not provided")
    if not end and len(key) <= limits.KEY_BYTES_MAX:
        return key
    start = key[: limits.BOUND_BYTES_MAX]
    return Range(start, END if end == b"\0" else max(start, end[: limits.BOUND_BYTES_MAX]))


def lone_key(request: Proto) -> bytes | None:
    """The key of a plain get, which needs no scan. None if the request is anything else."""
    for field, _ in request.ListFields():
        if field not in _GET_FIELDS:
            return None
    key: bytes = request.key
    return key if len(key) <= limits.KEY_BYTES_MAX else None


def is_filtered(request: Proto) -> bool:
    return bool(
        request.min_mod_revision
        or request.max_mod_revision
        or request.min_create_revision
        or request.max_create_revision
    )


def is_in_scan_order(request: Proto) -> bool:
    return not (request.sort_target or is_filtered(request))


def scan_of(request: Proto) -> Scan:
    order, target, asked_limit = request.sort_order, request.sort_target, request.limit
    if not (0 <= order <= _DESCEND and 0 <= target <= _BY_VALUE):
        raise InvalidRequest("sort_order must be from 0 to 2, and sort_target from 0 to 4")
    limit: int | None = asked_limit
    if request.count_only:
        limit = 0
    elif not 0 < asked_limit < limits.INTEGER_MAX or is_filtered(request):
        limit = None
    elif target:  # Given no order, etcd sorts only the first keys: one more than the limit.
        limit = asked_limit + 1 if order == _NO_ORDER else None
    return Scan(
        span_of(request.key, request.range_end),
        limit,
        order == _DESCEND and not target,
        request.keys_only and target != _BY_VALUE,
        named_by(request.revision),
    )


def answer_get(response: Proto, record: Record | None) -> None:
    if record:
        fill_pair(response.kvs.add(), record)
        response.count = 1


def answer(response: Proto, request: Proto, scanned: Scanned) -> Steps[None]:
    """Fill in all of a `RangeResponse` but its header."""
    records, matched = scanned.records, scanned.count
    if not is_in_scan_order(request):
        records = _arranged(request, records)
        matched = len(records)
        if request.limit > 0:
            del records[request.limit :]
        if request.keys_only:
            records = [replace(record, value=b"") for record in records]
        yield matched // 4
    yield from add_pairs(response.kvs, records)
    set_totals(response, request, matched, scanned.count)


def set_totals(response: Proto, request: Proto, matched: int, count: int) -> None:
    response.count = count
    if 0 < request.limit < matched and not request.count_only:
        response.more = True


def _arranged(request: Proto, records: list[Record]) -> list[Record]:
    created = _between(request.min_create_revision, request.max_create_revision)
    changed = _between(request.min_mod_revision, request.max_mod_revision)
    records = [it for it in records if it.created in created and it.revision in changed]
    if request.sort_target:
        records.sort(key=_SORT_KEYS[request.sort_target], reverse=request.sort_order == _DESCEND)
    return records


def _between(least: int, most: int) -> range:
    return range(from_etcd(least), from_etcd(most or limits.INTEGER_MAX) + 1)


class Pages:
    """The pages of a scan, all at one revision that this node has already reached."""

    def __init__(self, call: Call, scan: Scan, revision: int) -> None:
        self._keys = call.service.keys
        self._context = replace(call.context, causal_from=0)
        self._scan = replace(scan, revision=revision) if scan.revision is None else scan

    async def read(self) -> Scanned:
        page: Scanned = result_of(await self._keys.read(self._context, self._scan), ON_KEYS)
        return page

    async def after(self, page: Scanned) -> Scanned | None:
        if not page.more:
            return None
        scan = self._scan
        rest = as_range(scan.span).beyond(page.records[-1].key, scan.reverse)
        self._scan = replace(scan, span=rest, limit=scan.limit and scan.limit - page.count)
        return await self.read()
