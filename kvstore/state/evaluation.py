"""What operations and conditions mean. Reads and writes, on every node, all come through here."""

from collections.abc import Sequence

from kvstore.api import limits, values
from kvstore.api.errors import (
    ConditionFailed,
    KeyNotFound,
    KVError,
    NotANumber,
    error_class,
    quoted,
)
from kvstore.api.operations import (
    Add,
    Append,
    Batch,
    Compare,
    Condition,
    Delete,
    DeleteRange,
    Expiry,
    FenceCondition,
    Get,
    KeyCondition,
    List,
    Operation,
    Put,
    Range,
    RangeCondition,
    Refused,
    Scan,
    Touch,
    Txn,
    ValueType,
)
from kvstore.state import scans
from kvstore.state.budget import Budget, escaped_size, reply_size
from kvstore.state.keys import Record
from kvstore.state.reader import Reader, Version, without_value
from kvstore.state.results import (
    DONE,
    Added,
    BatchDone,
    Branch,
    Counted,
    Deleted,
    Got,
    Listed,
    Outcome,
    Result,
)
from kvstore.state.spans import first_key
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore.state.view import View

_JSON_BYTES_PER_ROW = 16  # Parsing this much JSON takes about as long as reading a row.


def evaluate(
    action: Operation | Batch,
    state: State,
    budget: Budget,
    conditions: Sequence[Condition] = (),
    hlc: int = 0,
) -> Steps[Outcome]:
    """Run a request on the newest state. An operation that fails has changed nothing."""
    if not isinstance(action, Batch):
        return _atomically(action, state, budget, conditions, hlc)
    return _one_by_one(action.operations, state, budget, hlc)


def _atomically(
    operation: Operation, state: State, budget: Budget, conditions: Sequence[Condition], hlc: int
) -> Steps[Outcome]:
    view = View(state, budget, hlc)
    evaluation = Evaluation(view)
    try:
        if conditions:
            yield from evaluation.require(conditions)
        result = yield from evaluation.run(operation)
    except KVError as error:
        return Outcome.of_error(error, state.revision)
    return Outcome(result, (yield from view.commit()))


def _one_by_one(
    operations: list[Operation], state: State, budget: Budget, hlc: int
) -> Steps[Outcome]:
    outcomes = []
    for operation in operations:
        if type(operation) is Put and not operation.expiry:
            revision = state.keys.put(operation.key, operation.value, operation.type, hlc)
            outcomes.append(Outcome(DONE, revision))
        else:
            outcomes.append((yield from _atomically(operation, state, budget, (), hlc)))
        yield budget.work()
    return Outcome(BatchDone(outcomes), state.revision)


class Evaluation:
    """Runs operations on a view. Each sees the ones before it."""

    __slots__ = ("_budget", "_view")

    def __init__(self, view: View) -> None:
        self._view = view
        self._budget = view.budget

    def run(self, operation: Operation) -> Steps[Result]:
        match operation:
            case Put():
                self._view.put(operation)
                return DONE
            case Get():
                return (yield from self._get(operation))
            case Txn():
                return (yield from self.run_txn(operation))
            case Add():
                return (yield from self._add(operation))
            case List():
                return (yield from self._list(operation))
            case Delete():
                if found := (yield from self._view.find(operation.key)):
                    self._view.delete(operation.key, found)
                return Deleted(int(found is not None))
            case DeleteRange():
                return (yield from self._delete_range(operation.range))
            case Append():
                return (yield from self._view.append(operation))
            case Scan():
                return (yield from self._scan(operation))
            case Touch():
                return (yield from self._touch(operation))
            case Refused():
                raise error_class(operation.code)(operation.message)

    def run_all(self, operations: list[Operation]) -> Steps[list[Result]]:
        results: list[Result] = []
        put = self._view.put
        for operation in operations:
            if type(operation) is Put:  # The bulk of large transactions; spared a generator.
                put(operation)
                results.append(DONE)
            else:
                results.append((yield from self.run(operation)))
            if len(results) % 64 == 0:
                yield 64
        return results

    def require(self, conditions: Sequence[Condition]) -> Steps[None]:
        if failed := (yield from self._false_among(conditions)):
            message = f"{_why_false(conditions[failed[0]], failed[0])}; nothing was changed"
            raise ConditionFailed(message, failed=failed)

    def run_txn(self, txn: Txn) -> Steps[Branch]:
        if txn.otherwise is None:
            yield from self.require(txn.conditions)
        elif failed := (yield from self._false_among(txn.conditions)):
            return Branch((yield from self.run_all(txn.otherwise)), failed)
        return Branch((yield from self.run_all(txn.then)), as_commit=txn.as_commit)

    def _get(self, get: Get) -> Steps[Result]:
        view = self._past(get.revision)
        found = yield from view.find(get.key)
        self._budget.examined += view.walked if view is not self._view else 0
        record = self._load(view, found) if found else None
        yield self._budget.work()
        return Got(record)

    def _list(self, listing: List) -> Steps[Result]:
        view = self._past(listing.revision)
        if listing.count_only:
            result: Result = Counted((yield from self._count(view, listing.range)))
        else:
            result = yield from self._page(view, listing)
        self._budget.examined += view.walked if view is not self._view else 0
        return result

    def _scan(self, scan: Scan) -> Steps[Result]:
        view = self._past(scan.revision)
        if scan.revision is not None:
            view.check_not_compacted()
        result = yield from scans.scan(view, scan)
        self._budget.examined += view.walked if view is not self._view else 0
        return result

    def _touch(self, touch: Touch) -> Steps[Result]:
        if not (found := (yield from self._view.find(touch.key))):
            raise KeyNotFound(f"there is no key {quoted(touch.key)}")
        record = self._load(self._view, found)
        self._view.put(Put(touch.key, record.value, record.type, touch.expiry))
        return DONE

    def _page(self, view: Reader, listing: List) -> Steps[Result]:
        budget = self._budget
        records: list[Record] = []
        full_at_bytes, more = budget.read_bytes + limits.PAGE_BYTES_MAX, False

        def visit(key: bytes, found: Version) -> bool:
            nonlocal more
            if more := len(records) == listing.limit or budget.read_bytes >= full_at_bytes:
                return False
            if listing.keys_only:
                budget.read(escaped_size(key))
            records.append(
                without_value(key, found) if listing.keys_only else self._load(view, found)
            )
            return True

        yield from view.each(listing.range, visit, listing.reverse, listing.limit + 1)
        yield budget.work()
        return Listed(records, more, listing.keys_only)

    def _count(self, view: Reader, keys: Range, most: int = limits.INTEGER_MAX) -> Steps[int]:
        self._budget.start_scan()
        count = yield from view.count(keys, most)
        self._budget.examined += count
        return count

    def _delete_range(self, keys: Range) -> Steps[Result]:
        doomed: list[tuple[bytes, Version]] = []

        def visit(key: bytes, found: Version) -> bool:
            self._budget.delete()
            doomed.append((key, found))
            return True

        self._budget.start_scan()
        yield from self._view.each(keys, visit)
        for start in range(0, len(doomed), 512):  # Afterwards, or the scan would sort each one in.
            for key, found in doomed[start : start + 512]:
                self._view.delete(key, found)
            yield 256
        self._budget.examined += len(doomed)
        return Deleted(len(doomed))

    def _add(self, add: Add) -> Steps[Result]:
        total = (yield from self._number(add.key)) + add.by
        if not limits.INTEGER_MIN <= total <= limits.INTEGER_MAX:
            raise NotANumber(f"adding {add.by} to {quoted(add.key)} would overflow 64 bits")
        self._view.put(Put(add.key, b"%d" % total, ValueType.JSON, Expiry(add.ttl_ms, keep=True)))
        return Added(total)

    def _false_among(self, conditions: Sequence[Condition]) -> Steps[list[int]]:
        failed = []
        for index, condition in enumerate(conditions):
            if isinstance(condition, KeyCondition):
                holds = yield from self._key_holds(condition)
            elif isinstance(condition, RangeCondition):
                holds = yield from self._range_holds(condition)
            elif isinstance(condition, Compare):
                holds = yield from scans.holds(self._view.without_own_writes(), condition)
            else:
                holds = self._view.holds(condition)
            if not holds:
                failed.append(index)
            yield self._budget.work()
        return failed

    def _key_holds(self, condition: KeyCondition) -> Steps[bool]:
        found = yield from self._view.find(condition.key)
        if condition.exists not in (None, found is not None):
            return False
        if condition.revision not in (None, found.revision if found else 0):
            return False
        if condition.equals:
            record = found and self._load(self._view, found)
            if not record or not self._equals(record, *condition.equals):
                return False
        least, most = condition.at_least, condition.at_most
        if least is None and most is None:
            return True
        number = yield from self._number(condition.key)
        return (least is None or number >= least) and (most is None or number <= most)

    def _equals(self, record: Record, value: bytes, kind: ValueType) -> bool:
        if record.type is ValueType.JSON and record.value != value:  # Both have to be parsed.
            self._budget.charge((len(record.value) + len(value)) // _JSON_BYTES_PER_ROW)
        return values.equal(record.value, record.type, value, kind)

    def _range_holds(self, condition: RangeCondition) -> Steps[bool]:
        if condition.unchanged_since is not None:
            self._budget.start_scan()
            changed, seen = yield from self._view.changed(
                condition.range, condition.unchanged_since
            )
            self._budget.examined += seen
            if changed:
                return False
        if (most := condition.count_at_most) is None:
            return True
        return (yield from self._count(self._view, condition.range, most + 1)) <= most

    def _number(self, key: bytes) -> Steps[int]:
        if not (found := (yield from self._view.find(key))):
            return 0
        record = self._load(self._view, found)
        number = None if record.type is ValueType.BYTES else values.to_integer(record.value)
        if number is None:
            raise NotANumber(f"the value of {quoted(key)} is not a decimal 64-bit integer")
        return number

    def _past(self, revision: int | None) -> Reader:
        if revision is not None:
            self._budget.start_scan()
        return self._view.at(revision)

    def _load(self, view: Reader, found: Version) -> Record:
        self._budget.check_reads()  # A batch goes on after a refusal, and must not go on loading.
        record = view.load(found)
        self._budget.read(reply_size(record))
        return record


def _why_false(condition: Condition, index: int) -> str:
    if isinstance(condition, FenceCondition):
        return f"fence {condition.fence} no longer holds the lock {quoted(condition.lock)}"
    if isinstance(condition, Compare):
        about = first_key(condition.span)
    else:
        about = condition.key if isinstance(condition, KeyCondition) else condition.range.start
    return f"condition {index}, on {quoted(about)}, is false"
