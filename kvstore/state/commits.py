"""The commit of an interactive transaction, as every node evaluates it.

Whatever the transaction's mode, all that it observed is checked again here. So a failover, or a
fault in a scheduler, can cost an abort but never serializability.
"""

from msgspec import Struct

from kvstore.api.errors import Conflict, HistoryTrimmed, KVError, quoted
from kvstore.api.operations import FenceCondition, Operation, Range, Txn
from kvstore.state.conditions import failure, false_among
from kvstore.state.evaluation import run_all, run_txn
from kvstore.state.keys import Record
from kvstore.state.reader import Reader
from kvstore.state.results import Appended, Committed, EarlierWrites, Outcome
from kvstore.state.spans import Span
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore.state.view import View

Observed = list[tuple[Span, int]]  # Each with the revision at which it was read.


class Commit(Struct, array_like=True, tag=3, tag_field="op"):
    transaction: str
    observed: Observed
    writes: list[Operation]  # Those of the earlier steps, in order.
    last_step: Txn  # Not run before: it runs here, at the commit's place in the order.
    fences: list[tuple[FenceCondition, bool]] = []  # Those it checked, and whether each held.
    token: int = 0  # The access token that began it, if any.
    leases: list[int] = []  # Those that it uses, and that must be the token's own.


def outcome_key(transaction: str) -> bytes:
    return b"\0" + transaction.encode()  # No header, so no idempotency key, can hold this byte.


def evaluate_commit(
    commit: Commit, state: State, view: View
) -> Steps[tuple[Outcome, EarlierWrites]]:
    view.move_to_newest()
    view.transaction = commit.transaction
    try:
        state.access.check_transaction(commit.token)
        state.leases.check_owner(commit.leases, commit.token)
        if commit.fences:
            yield from validate_fences(commit.fences, view)
        yield from validate(commit.observed, view)
        earlier = yield from run_all(view, commit.writes)
        mark = view.mark()
        last = yield from run_txn(view, commit.last_step)
        appended = [each.key for each in earlier if isinstance(each, Appended)]
        places = view.writes_before(mark)
        return Outcome(Committed(last.results, appended), (yield from view.commit())), places
    except KVError as error:
        view.discard()
        return Outcome.of_error(error, view.revision), EarlierWrites(0, 0, [], 0)
    finally:
        view.transaction = ""


def validate_fences(fences: list[tuple[FenceCondition, bool]], view: View) -> Steps[None]:
    required = [fence for fence, held in fences if held]
    if failed := (yield from false_among(view, required)):
        raise failure(required, failed)
    if any(view.holds(fence) for fence, held in fences if not held):
        raise Conflict("a lock was granted after the transaction found that it was not")


def validate(observed: Observed, view: Reader) -> Steps[None]:
    """Raise `Conflict` if anything has changed since it was read."""
    try:
        for span, since in observed:
            if since == view.revision:
                continue
            if isinstance(span, Range):
                change, _ = yield from view.changed(span, since)
            else:
                change = view.change_of(span, since)
                yield 1
            if change:
                raise _conflict(view.load(change))
    except HistoryTrimmed:
        raise outlived_history() from None


def outlived_history() -> Conflict:
    return Conflict("the history has been trimmed past what the transaction read; run it again")


def _conflict(change: Record) -> Conflict:
    winner = f"transaction {change.transaction}" if change.transaction else "a plain write"
    message = (
        f"{winner} changed {quoted(change.key)} at revision {change.revision}, after it was read"
    )
    return Conflict.over(change.key, change.transaction or None, message)
