"""Puts, deletes and transactions: the operation that each becomes, and how its result reads."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.errors import TooLarge
from kvstore.api.operations import END, Field, Relation, ValueType
from kvstore.api.rest import outline, requests
from kvstore.frontends.etcd.errors import refusal
from kvstore.frontends.etcd.gateway import forms, shapes
from kvstore.frontends.etcd.gateway.forms import Form, flag, integer
from kvstore.frontends.etcd.gateway.ranges import Query, pairs_of, span_in
from kvstore.frontends.etcd.gateway.shapes import Json
from kvstore.frontends.etcd.revisions import from_etcd, to_etcd
from kvstore.state.results import Branch, Deleted, Scanned
from kvstore.state.spans import Span, as_range
from kvstore.state.steps import Steps

_RESULTS = "EQUAL", "GREATER", "LESS", "NOT_EQUAL"  # In the order of `Relation`.
_TARGETS = "VERSION", "CREATE", "MOD", "VALUE", "LEASE"  # In the order of `Field`.
_OPERANDS = "version", "create_revision", "mod_revision", "value", "lease"
_NO_SUCH_LEASE = limits.INTEGER_MAX + 1  # Stands for the negative ids, which nobody is granted.


class Headers:
    """The revision as of each step: the one before the request's, until a step changes a key."""

    def __init__(self, revision: int) -> None:
        self._revision = revision
        self._header = {"revision": to_etcd(revision)}
        self._changed = False

    def header(self, changes: bool = False) -> Json:
        if changes and not self._changed:
            earlier, self._header, self._changed = self._header, dict(self._header), True
            earlier["revision"] = to_etcd(self._revision - 1)
        return self._header


class RequestOp(NamedTuple):
    operation: ops.Operation
    answer: Callable[[Any, Headers], Steps[Json]]
    puts: Sequence[bytes] = ()
    deletes: Sequence[Span] = ()


def lease_in(form: Form, name: str) -> int:
    lease = integer(form, name)
    return lease if lease >= 0 else _NO_SUCH_LEASE


def plain_put(form: Form) -> ops.Put:
    key, value = forms.data(form, "key"), forms.data(form, "value")
    if not key:
        raise refusal("key is not provided")
    kind = ValueType.TEXT if values.is_utf8(value) else ValueType.BYTES
    return ops.Put(requests.check_key(key), values.check_size(value), kind)


def put(form: Form) -> RequestOp:
    plain = plain_put(form)
    if len(form) == 2 and "value" in form:
        return RequestOp(plain, _answer_put, (plain.key,))
    key, lease, keeps_lease = plain.key, lease_in(form, "lease"), flag(form, "ignore_lease")
    plain.expiry = ops.Expiry(0, lease, keeps_lease) if lease or keeps_lease else None
    operation: ops.Operation = plain
    if flag(form, "ignore_value"):
        if plain.value:
            raise refusal("value is provided")
        operation = ops.Touch(key, plain.expiry)
    if keeps_lease:
        if lease:
            raise refusal("lease is provided")
        operation = ops.Txn([ops.KeyCondition(key, exists=True)], [operation])
    if flag(form, "prev_kv"):
        return RequestOp(ops.Txn([], [ops.Scan(key), operation]), _answer_put_with_previous, (key,))
    return RequestOp(operation, _answer_put, (key,))


def delete(form: Form) -> RequestOp:
    span = span_in(form)
    operation = ops.Delete(span) if isinstance(span, bytes) else ops.DeleteRange(span)
    # Like etcd, this lets a branch put a key that a delete with no upper bound covers.
    deletes = () if as_range(span).end == END else (span,)
    if flag(form, "prev_kv"):
        both = ops.Txn([], [ops.Scan(span), operation])
        return RequestOp(both, _answer_delete_with_previous, (), deletes)
    return RequestOp(operation, _answer_delete, (), deletes)


def _range(form: Form) -> RequestOp:
    query = Query(form)

    def answer(result: Scanned, headers: Headers) -> Steps[Json]:
        return {"header": headers.header()} | (yield from query.answer(result))

    return RequestOp(query.scan, answer)


def txn(form: Form) -> RequestOp:
    reader = _TxnReader()
    op = reader.txn(form)
    if reader.clashes:  # Only now, as etcd names any other fault first.
        raise refusal("duplicate key given in txn request")
    return op


class _TxnReader:
    """Reads the transactions of one request, and holds them to its limits."""

    def __init__(self) -> None:
        self._depth = self._operations = self._compares = 0
        self.clashes = False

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
        self.clashes |= _clash(then) or _clash(otherwise)
        return RequestOp(
            ops.Txn(conditions, [s.operation for s in then], [s.operation for s in otherwise]),
            answer,
            [key for op in then + otherwise for key in op.puts],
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
    if field in (Field.CREATED, Field.REVISION) and operand > 0:
        # etcd's 1 lies between a missing key's 0 and every revision that a key can have.
        operand = from_etcd(operand) or {Relation.GREATER: 0, Relation.LESS: 1}.get(relation, -1)
    return ops.Compare(span_in(form), field, relation, operand)


def _clash(branch: list[RequestOp]) -> bool:
    """Whether one step may put a key that another may put or delete."""
    putters: dict[bytes, int] = {}  # By key: the number of the step that puts it.
    for number, op in enumerate(branch):
        for key in op.puts:
            if putters.setdefault(key, number) != number:
                return True
    deletes = [(n, as_range(span)) for n, op in enumerate(branch) for span in op.deletes]
    if not (putters and deletes):
        return False
    # Neighbouring keys that one step puts form a run. If a range's first and last key are in the
    # same run, one step puts all its keys, and we need not look at those between.
    keys = sorted(putters)
    runs = [0, *accumulate(putters[one] != putters[other] for one, other in pairwise(keys))]
    for deleter, span in deletes:
        first, last = bisect_left(keys, span.start), bisect_left(keys, span.end) - 1
        if first <= last and not (runs[first] == runs[last] and putters[keys[first]] == deleter):
            return True
    return False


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
