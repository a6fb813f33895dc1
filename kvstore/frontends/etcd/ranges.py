"""A range request: the `Scan` that it needs, and the filters and sorting that follow."""

from binascii import a2b_base64
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from kvstore.api import limits
from kvstore.api.operations import Scan
from kvstore.frontends.etcd import forms, shapes
from kvstore.frontends.etcd.errors import refusal
from kvstore.frontends.etcd.forms import Form, flag, integer
from kvstore.state.replies import Json
from kvstore.state.scans import Row
from kvstore.state.spans import Span
from kvstore.state.steps import Steps

_ORDERS = "NONE", "ASCEND", "DESCEND"
_SORT_KEYS: dict[str, Callable[[Row], Any] | None] = {
    "KEY": None,
    "VERSION": itemgetter(3),
    "CREATE": itemgetter(1),
    "MOD": itemgetter(2),
    "VALUE": lambda row: a2b_base64(row[4]),
}
_TARGETS = list(_SORT_KEYS)
_BOUNDS = "min_create_revision", "max_create_revision", "min_mod_revision", "max_mod_revision"
_CHUNK = 512


def span_in(form: Form) -> Span:
    key, end = forms.data(form, "key"), forms.data(form, "range_end")
    if not key:
        raise refusal("key is not provided")
    return forms.span_of(key, end)


def revision_in(form: Form) -> int | None:
    revision = integer(form, "revision")
    return revision - 1 if revision > 0 else None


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
            revision_in(form),
        )

    def answer(self, result: Json) -> Steps[Json]:
        rows, matched = result["rows"], result["count"]
        if not self.in_scan_order:
            rows = self._arranged(rows)
            rows, matched = rows[: self._limit], len(rows)
            yield matched // 4
        pairs = yield from pairs_of(rows, not self._keys_only)
        return ({"kvs": pairs} if pairs else {}) | self.totals(matched, result["count"])

    def totals(self, matched: int, count: int) -> Json:
        more = {"more": True} if self._limit and matched > self._limit else {}
        return more | ({"count": str(count)} if count else {})

    def _arranged(self, rows: list[Row]) -> list[Row]:
        for at, least, most in (1, *self._bounds[:2]), (2, *self._bounds[2:]):
            if least or most:
                wanted = range(least - 1, most or limits.INTEGER_MAX)
                rows = [row for row in rows if row[at] in wanted]
        if self._sort_key:
            rows.sort(key=self._sort_key, reverse=self._descending)
        return rows


def pairs_of(rows: list[Row], with_values: bool = True) -> Steps[list[Json]]:
    pairs: list[Json] = []
    for start in range(0, len(rows), _CHUNK):
        pairs += [shapes.pair(row, with_values) for row in rows[start : start + _CHUNK]]
        yield (len(pairs) - start) // 4
    return pairs
