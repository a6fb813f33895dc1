"""Run requests on a view. Reads and writes, on every node, all come through here.

A request about one key is a few plain calls. Any other is a generator, so that it can pause.

The write of a lone put or add is not staged, and neither is a lone delete of a range. Tests compare
both shortcuts with the general path.
"""

from collections.abc import Sequence

from kvstore.api.errors import KVError
from kvstore.api.operations import (
    Add,
    Append,
    Batch,
    Condition,
    DeleteRange,
    Get,
    JobOperation,
    List,
    Operation,
    Put,
    Refused,
    Scan,
    Txn,
)
from kvstore.state import one_key, scans
from kvstore.state.conditions import failure, false_among, holds, is_quick
from kvstore.state.reader import Reader
from kvstore.state.results import DONE, BatchDone, Branch, Deleted, Outcome, Result
from kvstore.state.steps import Steps
from kvstore.state.view import View

_PLAIN = one_key.OPERATIONS
_FEW = 64  # This many operations or writes need no pause.


def evaluate(
    action: Operation | Batch, view: View, conditions: Sequence[Condition] = ()
) -> Outcome | Steps[Outcome]:
    """Run a request on the newest state. An operation that fails has changed nothing.

    The view is left with nothing staged, so that it can serve the next request.
    """
    try:
        if type(action) is Put and not conditions:  # Every node pays for every put.
            return Outcome(DONE, view.put_and_commit(action))
        view.move_to_newest()
        run = _PLAIN.get(type(action))
        if (
            run is None
            or _reads_the_past(action)
            or (conditions and not all(map(is_quick, conditions)))
        ):
            if isinstance(action, Batch):
                return _one_by_one(action.operations, view)
            if type(action) is DeleteRange and not conditions:
                return _delete_alone(action, view)
            return with_pauses(action, view, conditions)
        if conditions and (
            failed := [at for at, it in enumerate(conditions) if not holds(view, it)]
        ):
            raise failure(conditions, failed)
        if type(action) is Put:
            return Outcome(DONE, view.put_and_commit(action))
        if type(action) is Add:
            return Outcome(one_key.add(view, action, view.put_and_commit), view.revision)
        return Outcome(run(view, action), view.commit_at_once())
    except KVError as error:
        view.move_to_newest()
        return _refused(error, view)


def run_txn(view: View, txn: Txn) -> Steps[Branch]:
    if txn.conditions and (failed := (yield from false_among(view, txn.conditions))):
        if txn.otherwise is None:
            raise failure(txn.conditions, failed)
        return Branch((yield from run_all(view, txn.otherwise)), failed)
    return Branch((yield from run_all(view, txn.then)), as_commit=txn.as_commit)


def run_all(view: View, operations: list[Operation]) -> Steps[list[Result]]:
    """Each operation sees the ones before it."""
    results: list[Result] = []
    for operation in operations:
        if type(operation) is Put and not view.put_reads:
            view.put(operation)
            results.append(DONE)
        elif (run := _PLAIN.get(type(operation))) is None or _reads_the_past(operation):
            results.append((yield from _run_long(view, operation)))
        else:
            if view.is_behind() and not isinstance(operation, Refused | JobOperation):
                yield from view.seek(operation.key)  # type: ignore[union-attr]
            results.append(run(view, operation))
            if view.budget.is_pause_due():
                yield view.budget.work()
        if len(results) % _FEW == 0:
            yield _FEW
    return results


def with_pauses(
    operation: Operation, view: View, conditions: Sequence[Condition]
) -> Steps[Outcome]:
    """The general path of `evaluate`. It starts from the view's own revision."""
    try:
        if conditions and (failed := (yield from false_among(view, conditions))):
            raise failure(conditions, failed)
        result: Result
        if type(operation) is Txn:
            result = yield from run_txn(view, operation)
        elif type(operation) is List or type(operation) is Scan:
            return Outcome((yield from _read_at_revision(view, operation)), view.revision)
        else:
            [result] = yield from run_all(view, [operation])
        if view.staged_count <= _FEW:
            return Outcome(result, view.commit_at_once())
        return Outcome(result, (yield from view.commit()))
    except KVError as error:
        return _refused(error, view)


def _refused(error: KVError, view: View) -> Outcome:
    view.discard()
    return Outcome.of_error(error, view.revision)


def _delete_alone(delete: DeleteRange, view: View) -> Steps[Outcome]:
    if (count := (yield from view.delete_and_commit(delete.range))) is not None:
        return Outcome(Deleted(count), view.revision)
    return (yield from with_pauses(delete, view, ()))


def _one_by_one(operations: list[Operation], view: View) -> Steps[Outcome]:
    outcomes = []
    for operation in operations:
        outcome = evaluate(operation, view)
        outcomes.append(outcome if isinstance(outcome, Outcome) else (yield from outcome))
        if len(outcomes) % _FEW == 0 or view.budget.is_pause_due():
            yield _FEW + view.budget.work()
    view.move_to_newest()
    return Outcome(BatchDone(outcomes), view.revision)


def _reads_the_past(action: Operation | Batch) -> bool:
    return type(action) is Get and action.revision is not None


def _run_long(view: View, operation: Operation) -> Steps[Result]:
    match operation:
        case Txn():
            return (yield from run_txn(view, operation))
        case DeleteRange():
            return (yield from scans.delete_range(view, operation.range))
        case Append():
            return (yield from view.append(operation))
    assert isinstance(operation, Get | List | Scan)
    return (yield from _read_at_revision(view, operation))


def _read_at_revision(view: View, operation: Get | List | Scan) -> Steps[Result]:
    return _read(view, operation) if operation.revision is None else _read_past(view, operation)


def _read_past(view: View, operation: Get | List | Scan) -> Steps[Result]:
    view.budget.start_scan()
    past = view.at(operation.revision)
    if isinstance(operation, Scan):
        past.check_not_compacted()
    result = yield from _read(past, operation)
    view.budget.examined += past.walked
    return result


def _read(view: Reader, operation: Get | List | Scan) -> Steps[Result]:
    result: Result
    if isinstance(operation, List):
        result = yield from scans.list_keys(view, operation)
    elif isinstance(operation, Scan):
        result = yield from scans.scan(view, operation)
    else:
        yield from view.seek(operation.key)
        result = one_key.get(view, operation)
    yield view.budget.work()
    return result
