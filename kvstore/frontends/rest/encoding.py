"""Turn the service's typed results into the shapes of our replies."""

from typing import Any, TypeVar

from msgspec import UNSET, Raw
from msgspec.structs import astuple

from kvstore.api.operations import END, Range, ValueType
from kvstore.api.rest import replies
from kvstore.state import results
from kvstore.state.access import AccessToken, id_of
from kvstore.state.keys import Record
from kvstore.state.listing import OwnedLease
from kvstore.state.results import Outcome
from kvstore.state.steps import Steps, finish
from kvstore_cluster.clocks import hybrid

AnyEntry = TypeVar("AnyEntry", bound=replies.Entry)

_CHUNK = 256  # Entries or results between pauses.
_TEXT, _JSON = ValueType.TEXT, ValueType.JSON  # Looking one up is slow.
_HOLD_RESULTS = {results.Branch, results.BatchDone, results.StepDone, results.Committed}
_NO_RESULT = replies.Result()  # Shared, so it must not be changed.


def named(field: str, name: bytes) -> dict[str, Any]:
    """The argument that gives a shape this name: as text if it can be, and else as base64."""
    try:
        return {field: name.decode()}
    except UnicodeDecodeError:
        return {f"{field}_base64": name}


def set_value(shown: replies.Value | replies.Job, value: bytes, kind: ValueType) -> None:
    if kind is _TEXT:
        shown.value, shown.type = value.decode(), "text"  # type: ignore[assignment]  # Encoded alike.
    elif kind is _JSON:
        shown.value, shown.type = Raw(value), "json"  # As it is, so that numbers stay exact.
    else:
        shown.value_base64, shown.type = value, "bytes"


def entry(record: Record, key_only: bool = False) -> replies.Entry:
    return _entry(replies.Entry, record, key_only)


def event(record: Record, key_only: bool = False) -> replies.Event:
    if record.version:
        put = _entry(replies.PutEvent, record, key_only)
        if key_only:
            put.timestamp = hybrid.to_text(record.hlc)
        put.by = record.by or UNSET
        return put
    return replies.DeleteEvent(
        **named("key", record.key),
        revision=record.revision,
        timestamp=hybrid.to_text(record.hlc),
        by=record.by or UNSET,
        expired=record.expired or UNSET,
    )


def entries(listed: results.Listed) -> Steps[list[replies.Entry]]:
    shown: list[replies.Entry] = []
    for start in range(0, len(listed.records), _CHUNK):
        chunk = listed.records[start : start + _CHUNK]
        shown += [_entry(replies.Entry, record, listed.keys_only) for record in chunk]
        yield len(chunk) // 2
    return shown


def lease(time: results.LeaseTime) -> replies.Lease:
    return replies.Lease(str(time.id), _seconds(time.ttl_ms), _seconds(time.remaining_ms))


def owned_lease(owned: OwnedLease) -> replies.OwnedLease:
    return replies.OwnedLease(*astuple(lease(owned.time)), **owner(*owned.owner))


def owner(token_id: int, name: str) -> dict[str, Any]:
    """The arguments that name the token which something belongs to, if any."""
    return {"by": name or UNSET, "token_id": f"{token_id:016x}"} if token_id else {}


def token(stored: AccessToken, secret: str | None = None) -> replies.AccessToken:
    return replies.AccessToken(
        token=secret or UNSET,
        id=f"{id_of(stored.hash):016x}",
        name=stored.name,
        admin=stored.admin,
        grants=[
            replies.Permit(**named("prefix", each.prefix), access="write" if each.write else "read")
            for each in stored.prefix_permits
        ],
        compact=stored.may_compact,
        max_rate=stored.max_rate or None,
        created=stored.created_ms / 1000,
        expires=stored.expires_ms / 1000 or None,
    )


def to_json(outcome: Outcome) -> bytes:
    """For callers that have no event loop to hold up."""
    return replies.encode(small_reply(outcome) or finish(large_reply(outcome)))


def small_reply(outcome: Outcome) -> object | None:
    """The reply to a whole request; or None if it holds results, and needs `large_reply`."""
    if type(result := outcome.result) in _HOLD_RESULTS:
        return None
    match result:
        case results.Done():
            return replies.Revision(outcome.revision)
        case results.Added():
            return replies.Sum(result.value, outcome.revision)
        case results.Deleted():
            return replies.Deleted(result.count, outcome.revision)
        case results.LeaseTime():
            return lease(result)
        case results.Claimed():
            return replies.Granted(result.fence, str(result.lease))
        case results.Released():
            return replies.Released(result.was_held)
        case results.Failed():
            return replies.Error.of(result.error())
        case results.LeaseEnded():
            return replies.EndedLease(str(result.id), _seconds(result.ttl_ms), 0, outcome.revision)
        case results.Ended():
            return replies.Ending(not result.committed, result.committed)
        case results.TransactionList():
            writes = list(map(_waiting_write, result.waiting_writes))
            oldest = list(map(_transaction, result.oldest))
            return replies.OpenTransactions(result.open, oldest, writes)
        case results.Verbatim():
            return Raw(result.body)
    raise AssertionError(f"a {type(result).__name__} is no reply by itself")


def large_reply(outcome: Outcome) -> Steps[object]:
    result, revision = outcome.result, outcome.revision
    if isinstance(result, results.BatchDone):
        parts = yield from _results([each.result for each in result.outcomes])
        for at, (part, each) in enumerate(zip(parts, result.outcomes, strict=True)):
            if part is _NO_RESULT:
                parts[at] = replies.Result(revision=each.revision)
            elif part.error is UNSET:
                part.revision = each.revision
        return replies.Results(parts)
    assert isinstance(result, results.Branch | results.StepDone | results.Committed)
    parts = yield from _results(result.results)
    if isinstance(result, results.StepDone):
        return replies.StepResults(id=result.transaction or UNSET, results=parts)
    if isinstance(result, results.Branch) and not result.as_commit:
        failed = result.failed or UNSET
        return replies.TxnResults(ok=not failed, failed=failed, results=parts, revision=revision)
    commit = replies.StepResults(committed=True, revision=revision, results=parts)
    if isinstance(result, results.Committed) and result.appended:
        names = (named("key", key) for key in result.appended)
        commit.appended = [name.get("key") or replies.Key(**name) for name in names]
    return commit


def _results(parts: list[results.Result]) -> Steps[list[replies.Result]]:
    shown = []
    for part in parts:
        if part is results.DONE:
            shown.append(_NO_RESULT)
        elif type(part) is results.Listed:
            shown.append(replies.Result(entries=(yield from entries(part)), more=part.more))
        elif type(part) is results.Branch:
            inner, failed = (yield from _results(part.results)), part.failed or UNSET
            shown.append(replies.Result(ok=not failed, failed=failed, results=inner))
        else:
            shown.append(_result(part))
        if len(shown) % _CHUNK == 0:
            yield _CHUNK // 2
    return shown


def _result(part: results.Result) -> replies.Result:
    match part:
        case results.Got():
            return replies.Result(entry=entry(part.record) if part.record else None)
        case results.Added():
            return replies.Result(value=part.value)
        case results.Deleted():
            return replies.Result(deleted=part.count)
        case results.Counted():
            return replies.Result(count=part.count)
        case results.Appended():
            return replies.Result(**named("key", part.key))
        case results.Failed():
            error = replies.Error.of(part.error())
            return replies.Result(error=error.error, failed=error.failed)
    return replies.Result()


def _entry(shape: type[AnyEntry], record: Record, key_only: bool) -> AnyEntry:
    shown = shape(revision=record.revision, created=record.created, version=record.version)
    try:
        shown.key = record.key.decode()
    except UnicodeDecodeError:
        shown.key_base64 = record.key
    if not key_only:
        set_value(shown, record.value, record.type)
        shown.timestamp = hybrid.to_text(record.hlc)
        if record.lease:
            shown.lease = str(record.lease)
        elif record.expires_ms:
            shown.expires = record.expires_ms / 1000
    return shown


def _transaction(info: results.TransactionInfo) -> replies.OpenTransaction:
    holds = [replies.Hold(**_span(span), lock=lock) for span, lock in info.holds]
    waits = _waits(info.waits_for)
    age = round(info.age_ms / 1000, 3)
    return replies.OpenTransaction(
        info.id, info.mode, age, info.committing, holds, waits, **owner(*info.owner)
    )


def _waiting_write(info: results.WaitingWrite) -> replies.WaitingWrite:
    age = round(info.age_ms / 1000, 3)
    return replies.WaitingWrite(age, _waits(info.waits_for), **owner(*info.owner))


def _waits(waits_for: list[tuple[bytes | Range, str | None]]) -> list[replies.Wait]:
    return [replies.Wait(**_span(span), transaction=other) for span, other in waits_for]


def _span(span: bytes | Range) -> dict[str, Any]:
    if isinstance(span, bytes):
        return named("key", span)
    return named("start", span.start) | ({} if span.end == END else named("end", span.end))


def _seconds(ms: int) -> float:
    return ms / 1000 if ms % 1000 else ms // 1000
