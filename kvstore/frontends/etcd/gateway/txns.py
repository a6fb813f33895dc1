"""Puts, deletes and transactions: the operation that each becomes, and how its result reads."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from kvstore.api import limits
from kvstore.api import operations as ops
from kvstore.api.errors import TooLarge
from kvstore.api.operations import Field, Relation
from kvstore.api.rest import outline
from kvstore.frontends.etcd import kv
from kvstore.frontends.etcd.errors import refusal
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.forms import Form, flag, integer
from kvstore.frontends.etcd.gateway.ranges import Query, pairs_of, span_in
from kvstore.frontends.etcd.gateway.shapes import Json
from kvstore.frontends.etcd.revisions import compared_with, to_etcd
from kvstore.state.results import Branch, Deleted, Scanned
from kvstore.state.spans import Span
from kvstore.state.steps import Steps

_RESULTS = "EQUAL", "GREATER", "LESS", "NOT_EQUAL"  # In the order of `Relation`.
_TARGETS = "VERSION", "CREATE", "MOD", "VALUE", "LEASE"  # In the order of `Field`.
_OPERANDS = "version", "create_revision", "mod_revision", "value", "lease"
_NO_SUCH_LEASE = limits.INTEGER_MAX + 1  # Stands for the negative ids, which nobody is granted.


class Headers:
    """The headers of a transaction's responses, asked for in order.

    Those before the first change have the revision before the request's. Whether anything changes
    is known only later, so they share one dictionary, which is corrected at the first change.
    """

    def __init__(self, revision: int) -> None:
        self._revision = revision
        self._header = {"revision": str(to_etcd(revision))}
        self._changed = False

    def header(self, changes: bool = False) -> Json:
        if changes and not self._changed:
            self._changed = True
            before_the_change, self._header = self._header, dict(self._header)
            before_the_change["revision"] = str(to_etcd(self._revision - 1))
        return self._header


class RequestOp(NamedTuple):
    """One of etcd's operations: ours for it, how to write its response, and what it may write."""

    operation: ops.Operation
    answer: Callable[[Any, Headers], Steps[Json]]
    puts: Collection[bytes] = ()
    deletes: Sequence[Span] = ()


def lease_in(form: Form, name: str) -> int:
    lease = integer(form, name)
    return lease if lease >= 0 else _NO_SUCH_LEASE


def put(form: Form) -> RequestOp:
    plain = kv.plain_put(forms.data(form, "key"), forms.data(form, "value"))
    keys = (plain.key,)
    if len(form) == 2 and "value" in form:  # It has no options, like most.
        return RequestOp(plain, _answer_put, keys)
    write = kv.with_options(
        plain, lease_in(form, "lease"), flag(form, "ignore_lease"), flag(form, "ignore_value")
    )
    if flag(form, "prev_kv"):
        return RequestOp(kv.with_previous(plain.key, write), _answer_put_with_previous, keys)
    return RequestOp(write, _answer_put, keys)


def delete(form: Form) -> RequestOp:
    span = span_in(form)
    write = ops.Delete(span) if isinstance(span, bytes) else ops.DeleteRange(span)
    if flag(form, "prev_kv"):
        return RequestOp(kv.with_previous(span, write), _answer_delete_with_previous, (), (span,))
    return RequestOp(write, _answer_delete, (), (span,))


def _range(form: Form) -> RequestOp:
    query = Query(form)

    def answer(result: Scanned, headers: Headers) -> Steps[Json]:
        return {"header": headers.header()} | (yield from query.answer(result))

    return RequestOp(query.scan, answer)


def txn(form: Form) -> RequestOp:
    reader = _TxnReader()
    op = reader.txn(form)
    if reader.has_duplicate_key:  # Only now, as etcd names any other fault first.
        raise refusal("duplicate key given in txn request")
    return op


class _TxnReader:
    """Reads the transactions of one request, and holds them to its limits."""

    def __init__(self) -> None:
        self._depth = self._operations = self._compares = 0
        self.has_duplicate_key = False

    def txn(self, form: Form) -> RequestOp:
        compare, *branches = (forms.items(form, name) for name in ("compare", "success", "failure"))
        self._compares += len(compare)
        self._operations += sum(map(len, branches))
        if max(self._compares, self._operations) > limits.OPERATIONS_MAX:
            raise outline.too_many_parts()
        if self._depth == limits.TXN_DEPTH_MAX:
            raise TooLarge(f"transactions nest at most {limits.TXN_DEPTH_MAX} deep")
        conditions: list[ops.Condition] = [_compare(forms.form_of(c, "a compare")) for c in compare]
        self._depth += 1
        success, failure = ([self._request_op(item) for item in branch] for branch in branches)
        self._depth -= 1

        def answer(result: Branch, headers: Headers) -> Steps[Json]:
            responses = []
            taken = failure if result.failed else success
            for (name, op), each in zip(taken, result.results, strict=True):
                responses.append({name: (yield from op.answer(each, headers))})
            reply: Json = {"header": {}} if result.failed else {"header": {}, "succeeded": True}
            return reply | {"responses": responses} if responses else reply

        then, otherwise = [op for _, op in success], [op for _, op in failure]
        self.has_duplicate_key |= kv.has_duplicate_key(then) or kv.has_duplicate_key(otherwise)
        return RequestOp(
            ops.Txn(conditions, [o.operation for o in then], [o.operation for o in otherwise]),
            answer,
            {key for op in then + otherwise for key in op.puts},
            [span for op in then + otherwise for span in op.deletes],
        )

    def _request_op(self, item: object) -> tuple[str, RequestOp]:
        form = forms.form_of(item, "an operation")
        for name, response, read in _KINDS:
            if (inner := form.get(name)) is not None:
                return response, (read or self.txn)(forms.form_of(inner, name))
        raise refusal("key not found")  # What etcd says of an empty operation.


_KINDS: list[tuple[str, str, Callable[[Form], RequestOp] | None]] = [
    ("request_put", "response_put", put),
    ("request_range", "response_range", _range),
    ("request_delete_range", "response_delete_range", delete),
    ("request_txn", "response_txn", None),
]


def _compare(form: Form) -> ops.Compare:
    field = Field(forms.choice(form.get("target"), "target", _TARGETS))
    relation = Relation(forms.choice(form.get("result"), "result", _RESULTS))
    if field is Field.VALUE:
        return ops.Compare(span_in(form), field, relation, forms.data(form, "value"))
    operand = integer(form, _OPERANDS[field])
    if field in (Field.CREATED, Field.REVISION):
        operand = compared_with(operand, relation)
    return ops.Compare(span_in(form), field, relation, operand)


def _answer_put(result: object, headers: Headers) -> Steps[Json]:
    yield 1
    return {"header": headers.header(changes=True)}


def _answer_put_with_previous(result: Branch, headers: Headers) -> Steps[Json]:
    reply, before = (yield from _answer_put(result, headers)), result.results[0]
    assert isinstance(before, Scanned)
    return reply | {"prev_kv": shapes.pair(before.records[0])} if before.records else reply


def _answer_delete(result: Deleted, headers: Headers) -> Steps[Json]:
    yield 1
    if not result.count:
        return {"header": headers.header()}
    return {"header": headers.header(changes=True), "deleted": str(result.count)}


def _answer_delete_with_previous(result: Branch, headers: Headers) -> Steps[Json]:
    before, deleted = result.results
    assert isinstance(before, Scanned) and isinstance(deleted, Deleted)
    reply = yield from _answer_delete(deleted, headers)
    pairs = yield from pairs_of(before.records)
    return reply | {"prev_kvs": pairs} if pairs else reply
