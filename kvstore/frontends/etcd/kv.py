"""etcd's requests on keys and leases as our operations, whichever encoding they came in."""

import secrets
from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec.structs import replace

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.operations import END, Range, ValueType
from kvstore.api.rest import requests
from kvstore.frontends.etcd.errors import ON_KEYS, refusal, result_of
from kvstore.service.context import RequestContext
from kvstore.service.service import Service
from kvstore.state.results import Scanned
from kvstore.state.spans import Span, as_range


def span_of(key: bytes, end: bytes) -> Span:
    """Bounds are cut to one byte more than a key can have, which changes no comparison."""
    if not end and len(key) <= limits.KEY_BYTES_MAX:
        return key
    start = key[: limits.BOUND_BYTES_MAX]
    return Range(start, END if end == b"\0" else max(start, end[: limits.BOUND_BYTES_MAX]))


def plain_put(key: bytes, value: bytes) -> ops.Put:
    if not key:
        raise refusal("key is not provided")
    kind = ValueType.TEXT if values.is_utf8(value) else ValueType.BYTES
    return ops.Put(requests.check_key(key), values.check_size(value), kind)


def with_options(put: ops.Put, lease: int, ignore_lease: bool, ignore_value: bool) -> ops.Operation:
    put.expiry = ops.Expiry(0, lease, ignore_lease) if lease or ignore_lease else None
    if ignore_value and put.value:
        raise refusal("value is provided")
    if ignore_lease and lease:
        raise refusal("lease is provided")
    write = ops.Touch(put.key, put.expiry) if ignore_value else put
    return ops.Txn([ops.KeyCondition(put.key, exists=True)], [write]) if ignore_lease else write


def with_previous(span: Span, write: ops.Operation) -> ops.Txn:
    """For `prev_kv`: its first result has the keys as they were, and its second is the write's."""
    return ops.Txn([], [ops.Scan(span), write])


def new_grant(ttl_s: int, chosen_id: int = 0) -> ops.Grant:
    # Far from the small numbers that programs choose, and that our own API counts through.
    return ops.Grant(1000 * ttl_s, chosen_id or 1 << 62 | secrets.randbits(62))


class Writes(Protocol):
    """What one operation of a transaction may write, with the transactions nested in it."""

    @property
    def puts(self) -> Collection[bytes]: ...  # Each key once.
    @property
    def deletes(self) -> Sequence[Span]: ...


def has_duplicate_key(branch: Sequence[Writes]) -> bool:
    """Whether one operation may put a key that another may put or delete, which etcd refuses."""
    all_puts = [key for op in branch for key in op.puts]
    if len(set(all_puts)) < len(all_puts):
        return True
    if not (deleters := [op for op in branch if op.deletes]):
        return False
    all_puts.sort()
    for op in deleters:
        own_puts = sorted(op.puts)
        for keys in map(as_range, op.deletes):
            # Like etcd, we let a branch put a key that a delete with no upper bound covers.
            if keys.end != END and _count_in(all_puts, keys) > _count_in(own_puts, keys):
                return True
    return False


def _count_in(sorted_keys: list[bytes], keys: Range) -> int:
    return bisect_left(sorted_keys, keys.end) - bisect_left(sorted_keys, keys.start)


class Pages:
    """The pages of a scan, all at one revision that this node has already reached."""

    def __init__(
        self, service: Service, context: RequestContext, scan: ops.Scan, revision: int
    ) -> None:
        self._service = service
        self._context = replace(context, causal_from=0)
        self._scan = replace(scan, revision=revision) if scan.revision is None else scan

    async def read(self) -> Scanned:
        page: Scanned = result_of(await self._service.keys.read(self._context, self._scan), ON_KEYS)
        return page

    async def after(self, page: Scanned) -> Scanned | None:
        if not page.more:
            return None
        scan = self._scan
        rest = as_range(scan.span).beyond(page.records[-1].key, scan.reverse)
        self._scan = replace(scan, span=rest, limit=scan.limit and scan.limit - page.count)
        return await self.read()
