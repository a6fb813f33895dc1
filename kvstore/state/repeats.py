"""Answer a repeat whose first result was too large to store.

Such a result is stored as a `Receipt`. The repeat brings the same request again, so the node that
takes it can run that on the past, writing nothing and holding up no other node. The receipt has
what the history cannot tell, and a hash of the first result. If the history no longer reaches, or
the hash differs, the answer is the receipt's `fallback`. So it is never a wrong result.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64

from kvstore.api import errors
from kvstore.api.operations import (
    Action,
    Batch,
    Command,
    CreateToken,
    FenceCondition,
    Operation,
    Txn,
)
from kvstore.state import results
from kvstore.state.access import new_token
from kvstore.state.evaluation import run_txn, with_pauses
from kvstore.state.keys import Record
from kvstore.state.past_view import PastView
from kvstore.state.results import EarlierWrites, Failed, Outcome, Receipt, Result
from kvstore.state.state import State
from kvstore.state.steps import Steps
from kvstore_cluster.clocks import hybrid

RESULT_BYTES_MAX = 4096  # As stored. A larger result gets a receipt.

_EXTRA_BYTES_MAX = 2600  # Of a receipt's `failures`, or its `overwritten`.
_FAILED_SHOWN_MAX = 1000  # Of the false conditions, in an error that is cut short.
_encode = msgspec.msgpack.Encoder().encode


def hash_if_large(result: Result) -> Steps[int | None]:
    digest, size = yield from _hash(result)
    is_large = size > RESULT_BYTES_MAX or len(_encode(result)) > RESULT_BYTES_MAX
    return digest if is_large else None


def _hash(result: Result) -> Steps[tuple[int, int]]:
    """Also returns how many bytes were hashed."""
    hasher, size = xxh3_64(), 0
    for part in _parts(result):
        hasher.update(encoded := _encode(part))
        size += len(encoded)
        yield 1 + len(encoded) // 4096
    return hasher.intdigest(), size


def receipt_for(
    command: Command, outcome: Outcome, digest: int, before: int, hlc: int, state: State
) -> Receipt:
    """Call it straight after the command has run. `before` is the revision that it began at."""
    fences = _fences(command.action, command.conditions)
    held = _to_bits(at for at, it in enumerate(fences) if state.locks.is_held(it.lock, it.fence))
    return Receipt(_fallback(outcome), digest, before, hlc, held, _failures(outcome.result))


def receipt_for_commit(receipt: Receipt, outcome: Outcome, earlier: EarlierWrites) -> Result:
    """Add what the last step needs of the earlier ones."""
    if not outcome.succeeded:  # The history has none of its earlier writes.
        return receipt.fallback
    kept, room = [], _EXTRA_BYTES_MAX
    for record in earlier.overwritten:
        if record.size <= room:
            kept.append(record)
            room -= record.size
    return replace(receipt, earlier=replace(earlier, overwritten=kept))


def answer(stored: Outcome, command: Command, state: State) -> Steps[Outcome]:
    """The first outcome, given the stored one. For a commit, `command` holds its last step."""
    receipt = stored.result
    assert isinstance(receipt, Receipt)
    try:
        result = yield from _run_again(receipt, stored.revision, command, state)
    except errors.KVError:
        result = None
    if result is None or (yield from _hash(result))[0] != receipt.digest:
        result = receipt.fallback
    return replace(stored, result=result)


def _run_again(receipt: Receipt, revision: int, command: Command, state: State) -> Steps[Result]:
    action = command.action
    if isinstance(action, CreateToken):
        return results.TokenCreated(new_token(action, hybrid.wall_ms(receipt.hlc)))
    fences = _fences(action, command.conditions)
    held = {(it.lock, it.fence) for at, it in enumerate(fences) if _has_bit(receipt.held, at)}
    view = PastView(state, receipt.before, receipt.hlc, held)
    if receipt.earlier:
        assert isinstance(action, Txn)
        made = yield from view.stage_earlier(receipt.earlier)
        suffix = re.compile(rb"%016d-\d{5}\Z" % revision)
        appended = sorted(filter(suffix.search, made), key=lambda key: key[-5:])
        return results.Committed((yield from run_txn(view, action)).results, appended)
    if not isinstance(action, Batch):
        assert isinstance(action, Operation)
        return (yield from with_pauses(action, view, command.conditions)).result
    outcomes = []
    for at, operation in enumerate(action.operations):
        failed = next((failed for failed, bits in receipt.failures if _has_bit(bits, at)), None)
        if failed:
            outcomes.append(Outcome(failed, view.revision))
        else:
            outcomes.append((yield from with_pauses(operation, view, ())))
        yield 4
    return results.BatchDone(outcomes)


def _parts(result: Result) -> Iterator[object]:
    """All that a reply shows of a result, in small pieces."""
    match result:
        case results.Got(record) if record:
            yield _shown(record)
        case results.Listed(records) | results.Scanned(records):
            yield replace(result, records=[]), len(records)
            yield from map(_shown, records)
        case results.Branch(inner) | results.Committed(inner):
            yield replace(result, results=[]), len(inner)
            for each in inner:
                yield from (each,) if each is results.DONE else _parts(each)
        case results.BatchDone(outcomes):
            for outcome in outcomes:
                yield outcome.revision
                yield from _parts(outcome.result)
        case _:
            yield result


def _shown(record: Record) -> Record:
    """Without the fields that are set only when it is stored."""
    return replace(record, previous=0, transaction="", by="")


def _fences(action: Action, conditions: Sequence[object] = ()) -> Iterator[FenceCondition]:
    parts: list[Operation] = []
    if isinstance(action, Txn):
        conditions = [*conditions, *action.conditions]
        parts = [*action.then, *(action.otherwise or ())]
    elif isinstance(action, Batch):
        parts = action.operations
    yield from (it for it in conditions if isinstance(it, FenceCondition))
    for part in parts:
        if isinstance(part, Txn):
            yield from _fences(part)


def _failures(result: Result) -> list[tuple[Failed, bytes]]:
    """The errors in a batch that depended on their moment, as many as there is room for."""
    places: dict[bytes, tuple[Failed, list[int]]] = {}
    for at, outcome in enumerate(result.outcomes if isinstance(result, results.BatchDone) else ()):
        if isinstance(failed := outcome.result, Failed) and not _is_repeatable(failed):
            places.setdefault(_encode(failed), (failed, []))[1].append(at)
    kept, room = [], _EXTRA_BYTES_MAX
    for encoded, (failed, indexes) in places.items():
        if (size := len(encoded) + indexes[-1] // 8 + 5) <= room:
            kept.append((failed, _to_bits(indexes)))
            room -= size
    return kept


def _is_repeatable(failed: Failed) -> bool:
    """Whether another run fails in this way exactly where the first did."""
    if failed.code == errors.ConditionFailed.code:
        return "failed" in failed.details  # Otherwise a job's receipt was stale.
    return failed.code in (errors.NotANumber.code, errors.Forbidden.code)


def _fallback(outcome: Outcome) -> Failed:
    if isinstance(result := outcome.result, Failed):
        return _cut_short(result)
    what = "the write was applied, at"
    if isinstance(result, results.BatchDone):
        what = "the batch was applied, though some operations may have failed, up to"
    elif isinstance(result, results.Branch) and result.failed:
        what = "the transaction's else branch was applied, at"
    message = (
        f"{what} revision {outcome.revision}; its reply was too large to store, and can no "
        "longer be rebuilt from the history"
    )
    return Failed.of(errors.ReplyForgotten(message, revision=outcome.revision))


def _cut_short(failed: Failed) -> Failed:
    details = dict(failed.details)
    if "failed" in details:
        details["failed"] = details["failed"][:_FAILED_SHOWN_MAX]
    if "key" in details:
        details["key"] = details["key"].encode()[:RESULT_BYTES_MAX].decode(errors="ignore")
    return replace(failed, details=details)


def _to_bits(indexes: Iterable[int]) -> bytes:
    bits = bytearray()
    for index in indexes:  # In rising order.
        bits += bytes(index // 8 + 1 - len(bits))
        bits[-1] |= 1 << index % 8
    return bytes(bits)


def _has_bit(bits: bytes, index: int) -> bool:
    return index // 8 < len(bits) and bool(bits[index // 8] >> index % 8 & 1)
