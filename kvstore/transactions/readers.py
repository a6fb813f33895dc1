"""Keep a token that may only read from holding up those that may write.

A transaction is a mere reader of the keys that its token may not write. It is aborted once a writer
of such keys has waited 2 s for mere readers in all, or once it has itself kept writers waiting that
long. So neither a relay of readers, nor writers that give up and come back, can stretch the wait.

This runs at each tick, and many readers may overlap many writers. So it never lists the pairs. It
finds just one reader ahead of each writer, and one writer behind each reader.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from kvstore.api import limits
from kvstore.api.operations import Range
from kvstore.state.access import AccessToken
from kvstore.state.spans import Span, SpanIndex, intersection, without
from kvstore.transactions.locks import Hold, LockTable, Owner, Request

_PATIENCE_MS = 1000 * limits.WRITER_WAIT_S
_HELD = -1  # The place of a lock that is held: ahead of every request in the queue.


class _Claim(NamedTuple):
    """Keys that an owner holds or waits for."""

    place: int
    owner: Owner
    span: Span
    hold: Hold
    request: Request | None


def overdue(
    locks: LockTable, owners: Iterable[tuple[Owner, AccessToken]], since_ms: float, now_ms: float
) -> dict[Owner, Range]:
    """Count the waiting since the last call. Returns whom to abort, each with the keys at issue."""
    if not locks.queued_writers:
        return {}
    if not (reads := sorted(_mere_reads(owners), key=lambda read: read.place)):
        return {}
    writes = [
        _Claim(request.order, request.owner, span, want, request)
        for request in locks.queued_writers
        for span, want in request.distinct.items()
        if want is Hold.EXCLUSIVE
    ]
    passes = cache(locks.waits_for)

    def holds_up(read: _Claim, write: _Claim) -> bool:
        assert write.request
        if read.owner is write.owner or read.hold < write.request.blocked_by(write.span):
            return False
        return not (read.request and passes(read.request, write.owner))

    def waited_ms(write: _Claim) -> float:
        assert write.request
        return now_ms - max(since_ms, write.request.queued_ms)

    def writer_behind_each(writes: list[_Claim]) -> Iterator[tuple[_Claim, _Claim]]:
        return _one_for_each_owner(reads[::-1], writes[::-1], -1, holds_up)

    for write, _ in _one_for_each_owner(writes, reads, 1, lambda w, r: holds_up(r, w)):
        write.owner.waited_ms += waited_ms(write)
    found = {}
    for read, write in writer_behind_each(writes):
        read.owner.held_up_ms += waited_ms(write)
        if read.owner.held_up_ms >= _PATIENCE_MS:
            found[read.owner] = intersection(read.span, write.span)
    impatient = [write for write in writes if write.owner.waited_ms >= _PATIENCE_MS]
    for read, write in writer_behind_each(impatient):
        found[read.owner] = intersection(read.span, write.span)
    return found


def _mere_reads(owners: Iterable[tuple[Owner, AccessToken]]) -> Iterator[_Claim]:
    for owner, token in owners:
        writable = [
            Range.of_prefix(permit.prefix) for permit in token.prefix_permits if permit.write
        ]
        claims: list[tuple[dict[Span, Hold], Request | None]] = [(owner.holds, None)]
        if owner.request:
            claims.append((owner.request.distinct, owner.request))
        for holds, request in claims:
            for span, hold in holds.items():
                for part in without(span, writable):
                    yield _Claim(request.order if request else _HELD, owner, part, hold, request)


def _one_for_each_owner(
    claims: list[_Claim], others: list[_Claim], sign: int, fits: Callable[[_Claim, _Claim], bool]
) -> Iterator[tuple[_Claim, _Claim]]:
    """Pair each owner's claim with one of `others` that overlaps it, comes before it and fits.

    Both lists are in order of `sign * place`.
    """
    earlier: SpanIndex[_Claim] = SpanIndex()
    paired: set[Owner] = set()
    added = 0
    for claim in claims:
        if claim.owner in paired:
            continue
        while added < len(others) and sign * others[added].place < sign * claim.place:
            earlier.add(others[added].span, others[added])
            added += 1
        if other := next((it for it in earlier.overlapping(claim.span) if fits(claim, it)), None):
            paired.add(claim.owner)
            yield claim, other
