"""Who is open, who holds what, and who waits for whom."""

from collections.abc import Collection
from itertools import islice

from kvstore.state.access import Access
from kvstore.state.results import TransactionInfo, TransactionList
from kvstore.transactions.locks import LockTable
from kvstore.transactions.open_transaction import OpenTransaction

_SHOWN_MAX = 200  # Transactions, oldest first; likewise the locks and the waits of each.


def describe(
    opened: Collection[OpenTransaction], locks: LockTable, access: Access, now_ms: float
) -> TransactionList:
    shown = [_describe(each, locks, access, now_ms) for each in islice(opened, _SHOWN_MAX)]
    return TransactionList(len(opened), shown)


def _describe(
    opened: OpenTransaction, locks: LockTable, access: Access, now_ms: float
) -> TransactionInfo:
    transaction = opened.transaction
    owner = transaction.owner
    blockers = dict(islice(locks.blockers(owner.request), _SHOWN_MAX)) if owner.request else {}
    return TransactionInfo(
        id=str(transaction.id),
        mode=transaction.mode,
        age_ms=now_ms - opened.began_ms,
        committing=transaction.sequenced,
        holds=[(span, hold.name.lower()) for span, hold in islice(owner.holds.items(), _SHOWN_MAX)],
        waits_for=[(span, other.transaction) for other, span in blockers.items()],
        owner=(transaction.token, access.name_of(transaction.token)),
    )
