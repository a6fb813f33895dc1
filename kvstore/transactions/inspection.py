"""Who is open, who holds what, and who waits for whom."""

from collections.abc import Collection
from itertools import islice

from kvstore.state.access import Access
from kvstore.state.results import TransactionInfo, TransactionList, WaitingWrite
from kvstore.state.spans import Span
from kvstore.transactions.locks import LockTable, Request
from kvstore.transactions.open_transaction import OpenTransaction

_SHOWN_MAX = 200  # Transactions, oldest first; likewise writes, and the locks and waits of each.


def describe(
    opened: Collection[OpenTransaction], locks: LockTable, access: Access, now_ms: float
) -> TransactionList:
    shown = [_describe(each, locks, access, now_ms) for each in islice(opened, _SHOWN_MAX)]
    plain = (request for request in locks.queued_writers if not request.owner.transaction)
    writes = [_describe_write(each, locks, access, now_ms) for each in islice(plain, _SHOWN_MAX)]
    return TransactionList(len(opened), shown, writes)


def _describe(
    opened: OpenTransaction, locks: LockTable, access: Access, now_ms: float
) -> TransactionInfo:
    transaction = opened.transaction
    owner = transaction.owner
    return TransactionInfo(
        id=str(transaction.id),
        mode=transaction.mode,
        age_ms=now_ms - opened.began_ms,
        committing=transaction.sequenced,
        holds=[(span, hold.name.lower()) for span, hold in islice(owner.holds.items(), _SHOWN_MAX)],
        waits_for=_waits_of(owner.request, locks) if owner.request else [],
        owner=(transaction.token, access.name_of(transaction.token)),
    )


def _describe_write(
    request: Request, locks: LockTable, access: Access, now_ms: float
) -> WaitingWrite:
    owner = request.owner.token, access.name_of(request.owner.token)
    return WaitingWrite(now_ms - request.queued_ms, _waits_of(request, locks), owner)


def _waits_of(request: Request, locks: LockTable) -> list[tuple[Span, str | None]]:
    blockers = dict(islice(locks.blockers(request), _SHOWN_MAX))
    return [(span, other.transaction) for other, span in blockers.items()]
