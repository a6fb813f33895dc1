"""`GET /v1/transactions`: who is open, who holds what, and who waits for whom."""

from collections.abc import Collection
from itertools import islice

from kvstore.api.operations import END, Range
from kvstore.api.values import text_or_base64
from kvstore.state.replies import Json
from kvstore.state.spans import Span
from kvstore.transactions.locks import LockTable
from kvstore.transactions.open_transaction import OpenTransaction

_SHOWN_MAX = 200  # Transactions, oldest first; likewise the locks and the waits of each.


def describe(
    open_transactions: Collection[OpenTransaction], locks: LockTable, now_ms: float
) -> Json:
    shown = [_describe(each, locks, now_ms) for each in islice(open_transactions, _SHOWN_MAX)]
    return {"open": len(open_transactions), "transactions": shown}


def _describe(open_transaction: OpenTransaction, locks: LockTable, now_ms: float) -> Json:
    transaction = open_transaction.transaction
    owner = transaction.owner
    holds = islice(owner.holds.items(), _SHOWN_MAX)
    blockers = dict(islice(locks.blockers(owner.request), _SHOWN_MAX)) if owner.request else {}
    return {
        "id": owner.transaction,
        "mode": transaction.mode,
        "age": round((now_ms - open_transaction.began_ms) / 1000, 3),
        "committing": transaction.sequenced,
        "holds": [_span(span) | {"lock": hold.name.lower()} for span, hold in holds],
        "waits_for": [_span(span) | {"transaction": o.transaction} for o, span in blockers.items()],
    }


def _span(span: Span) -> Json:
    if not isinstance(span, Range):
        return text_or_base64("key", span)
    end = {} if span.end == END else text_or_base64("end", span.end)
    return text_or_base64("start", span.start) | end
