"""etcd's puts, deletes and transactions as our operations. `responses` reads their results."""

from bisect import bisect_left

from kvstore.api import limits, values
from kvstore.api import operations as ops
from kvstore.api.errors import InvalidRequest
from kvstore.api.operations import END, Field, Range, Relation, ValueType
from kvstore.api.rest import requests
from kvstore.frontends.etcd.errors import refusal, too_deep, too_large, too_many_operations
from kvstore.frontends.etcd.messages import Proto
from kvstore.frontends.etcd.pairs import lease_of
from kvstore.frontends.etcd.ranges import lone_key, scan_of, span_of
from kvstore.frontends.etcd.revisions import compared_with
from kvstore.state.spans import as_range

# These have the same numbers as in etcd's `Compare`.
_FIELDS = {field.value: field for field in Field}
_RELATIONS = {relation.value: relation for relation in Relation}
_OPERANDS = "version", "create_revision", "mod_revision", "value", "lease"
_PUTS_AND_READS = {ops.Put, ops.Get, ops.Scan}
# Looking up a member of an enum is slow.
_CREATED, _REVISION, _EQUAL = Field.CREATED, Field.REVISION, Relation.EQUAL
_TEXT, _BYTES = ValueType.TEXT, ValueType.BYTES


def put(request: Proto) -> ops.Operation:
    key, value, lease = request.key, request.value, request.lease
    if not key:
        raise refusal("key is not provided")
    if len(value) > limits.VALUE_BYTES_MAX:
        raise too_large()
    expiry = ops.Expiry(0, lease_of(lease)) if lease else None
    write: ops.Operation
    if ignore_lease := request.ignore_lease:
        expiry = ops.Expiry(keep=True)
    if not request.ignore_value:
        write = ops.Put(key, value, _TEXT if values.is_utf8(value) else _BYTES, expiry)
    elif value:
        raise refusal("value is provided")
    else:
        write = ops.Touch(key, expiry)
    if ignore_lease:
        if lease:
            raise refusal("lease is provided")
        write = ops.Txn([ops.KeyCondition(key, exists=True)], [write])
    requests.check_key(key)
    return ops.Txn([], [ops.Scan(key), write]) if request.prev_kv else write


def delete(request: Proto) -> ops.Operation:
    span = span_of(request.key, request.range_end)
    write = ops.Delete(span) if isinstance(span, bytes) else ops.DeleteRange(span)
    return ops.Txn([], [ops.Scan(span), write]) if request.prev_kv else write


def txn(request: Proto) -> ops.Txn:
    reader = _TxnReader()
    operation = reader.txn(request, depth=0)
    if reader.has_duplicate_key:  # Only now, as etcd names any other fault first.
        raise refusal("duplicate key given in txn request")
    return operation


class _TxnReader:
    """Reads the transactions of one request, and holds them to its limits."""

    _compares = _operations = 0
    has_duplicate_key = False

    def txn(self, request: Proto, depth: int) -> ops.Txn:
        # A slice is a list, which is much quicker to loop over than a repeated field.
        compares, success, failure = request.compare[:], request.success[:], request.failure[:]
        self._compares += len(compares)
        self._operations += len(success) + len(failure)
        if self._compares > limits.OPERATIONS_MAX or self._operations > limits.OPERATIONS_MAX:
            raise too_many_operations()
        if depth == limits.TXN_DEPTH_MAX:
            raise too_deep()
        conditions = [_condition(compare, is_nested=depth > 0) for compare in compares]
        return ops.Txn(conditions, self._branch(success, depth), self._branch(failure, depth))

    def _branch(self, items: list[Proto], depth: int) -> list[ops.Operation]:
        branch: list[ops.Operation] = []
        for item in items:
            match item.WhichOneof("kind"):
                case "request_put":
                    branch.append(put(item.request_put))
                case "request_range":
                    key = lone_key(asked := item.request_range)
                    branch.append(ops.Get(key) if key else scan_of(asked))
                case "request_delete_range":
                    branch.append(delete(item.request_delete_range))
                case "request_txn":
                    branch.append(self.txn(item.request_txn, depth + 1))
                case _:
                    raise refusal("key not found")  # What etcd says of an empty operation.
        if len(branch) > 1 and _has_duplicate_key(branch):
            self.has_duplicate_key = True
        return branch


def _condition(compare: Proto, is_nested: bool) -> ops.Condition:
    span = span_of(compare.key, compare.range_end)
    field, relation = _FIELDS.get(compare.target), _RELATIONS.get(compare.result)
    if field is None or relation is None:
        raise InvalidRequest("a compare's target must be from 0 to 4, and its result from 0 to 3")
    operand = getattr(compare, _OPERANDS[field])
    if field is _REVISION or field is _CREATED:
        operand = compared_with(operand, relation)
    elif field is Field.LEASE and relation in (_EQUAL, Relation.NOT_EQUAL):
        operand = lease_of(operand)
    if field is _REVISION and relation is _EQUAL and type(span) is bytes and not is_nested:
        # Every write of Kubernetes has this compare, and each node tests this form of it faster.
        # It would see the request's own writes, but only a nested transaction comes after any.
        return ops.KeyCondition(span, None, operand)
    return ops.Compare(span, field, relation, operand)


def _has_duplicate_key(branch: list[ops.Operation]) -> bool:
    """Whether one operation may put a key that another may put or delete, which etcd refuses."""
    all_puts = [it.key for it in branch if type(it) is ops.Put]
    writes = [_writes_of(it) for it in branch if type(it) not in _PUTS_AND_READS]
    all_puts += [key for puts, _ in writes for key in puts]
    if len(set(all_puts)) < len(all_puts):
        return True
    all_puts.sort()
    return any(
        # Like etcd, we let a branch put a key that a delete with no upper bound covers.
        keys.end != END and _count_in(all_puts, keys) > _count_in(own_puts, keys)
        for own_puts, deletes in writes
        for keys in deletes
    )


def _writes_of(operation: ops.Operation) -> tuple[list[bytes], list[Range]]:
    """The keys that it may put, in order and each once, and the ranges that it may delete."""
    puts, deletes = set(), []
    for leaf in ops.leaves(operation):
        if isinstance(leaf, ops.Put | ops.Touch):
            puts.add(leaf.key)
        elif isinstance(leaf, ops.Delete):
            deletes.append(as_range(leaf.key))
        elif isinstance(leaf, ops.DeleteRange):
            deletes.append(leaf.range)
    return sorted(puts), deletes


def _count_in(sorted_keys: list[bytes], keys: Range) -> int:
    return bisect_left(sorted_keys, keys.end) - bisect_left(sorted_keys, keys.start)
