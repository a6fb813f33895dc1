"""A range request: the `Scan` that it needs, and the filters and sorting that follow."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from kvstore.api import limits
from kvstore.api.operations import Scan
from kvstore.frontends.etcd.errors import refusal
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.forms import Form, flag, integer
from kvstore.frontends.etcd.gateway.shapes import Json, Pair
from kvstore.frontends.etcd.kv import span_of
from kvstore.frontends.etcd.revisions import from_etcd, named_by
from kvstore.state.keys import Record
from kvstore.state.results import Scanned
from kvstore.state.spans import Span
from kvstore.state.steps import Steps

_ORDERS = "NONE", "ASCEND", "DESCEND"
_SORT_KEYS: dict[str, Callable[[Record], Any] | None] = {
    "KEY": None,
    "VERSION": attrgetter("version"),
    "CREATE": attrgetter("created"),
    "MOD": attrgetter("revision"),
    "VALUE": attrgetter("value"),
}
_TARGETS = list(_SORT_KEYS)
_BOUNDS = "min_create_revision", "max_create_revision", "min_mod_revision", "max_mod_revision"
_CHUNK = 512


def span_in(form: Form) -> Span:
    key, end = forms.data(form, "key"), forms.data(form, "range_end")
    if not key:
        raise refusal("key is not provided")
    return span_of(key, end)


class Query:
    def __init__(self, form: Form) -> None:
        order = _ORDERS[forms.choice(form.get("sort_order"), "sort_order", _ORDERS)]
        target = _TARGETS[forms.choice(form.get("sort_target"), "sort_target", _TARGETS)]
        self._descending, self._sort_key = order == "DESCEND", _SORT_KEYS[target]
        self._bounds = [integer(form, name) for name in _BOUNDS]
        self._keys_only, count_only = flag(form, "keys_only"), flag(form, "count_only")
        self._limit = None if count_only else max(integer(form, "limit"), 0) or None
        self.in_scan_order = not (self._sort_key or any(self._bounds))
        self.scan = Scan(
            span_in(form),
            0 if count_only else self._limit if self.in_scan_order else None,
            self._descending and not self._sort_key,
            self._keys_only and target != "VALUE",
            named_by(integer(form, "revision")),
        )

    def answer(self, scanned: Scanned) -> Steps[Json]:
        records, matched = scanned.records, scanned.count
        if not self.in_scan_order:
            records = self._arranged(records)
            records, matched = records[: self._limit], len(records)
            yield matched // 4
        pairs = yield from pairs_of(records, not self._keys_only)
        return ({"kvs": pairs} if pairs else {}) | self.totals(matched, scanned.count)

    def totals(self, matched: int, count: int) -> Json:
        more = {"more": True} if self._limit and matched > self._limit else {}
        return more | ({"count": str(count)} if count else {})

    def _arranged(self, records: list[Record]) -> list[Record]:
        for field, (least, most) in ("created", self._bounds[:2]), ("revision", self._bounds[2:]):
            if least or most:
                wanted = range(from_etcd(least), from_etcd(most or limits.INTEGER_MAX) + 1)
                records = [record for record in records if getattr(record, field) in wanted]
        if self._sort_key:
            records.sort(key=self._sort_key, reverse=self._descending)
        return records


def pairs_of(records: list[Record], with_values: bool = True) -> Steps[list[Pair]]:
    pairs: list[Pair] = []
    for start in range(0, len(records), _CHUNK):
        pairs += [shapes.pair(record, with_values) for record in records[start : start + _CHUNK]]
        yield (len(pairs) - start) // 2
    return pairs
