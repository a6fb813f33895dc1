"""What became of a transaction that is no longer open.

A commit's outcome is in the replicated state. The reason for an abort, and the reply of a commit
that wrote nothing, are only in this primary's memory; without them the answer is
`transaction_lost`, which is as true: nothing was written, and the client runs it again.
"""

from collections import OrderedDict

from msgspec.structs import replace

from kvstore.api.errors import InvalidRequest, OutcomeUnknown, TransactionLost
from kvstore.api.limits import MIB
from kvstore.state.commits import outcome_key
from kvstore.state.outcomes import RETENTION_MS, Outcomes
from kvstore.state.packing import Packed
from kvstore.state.results import Committed, Ended, Outcome, Receipt
from kvstore.transactions.calls import Abort, Continue, TransactionId, check_owner

_BYTES_MAX = 32 * MIB
_OVERHEAD_BYTES = 256


class FinishedTransactions:
    def __init__(self) -> None:
        self._by_nonce: OrderedDict[int, tuple[int, Packed]] = OrderedDict()  # Token and outcome.
        self._size = 0

    def remember(self, nonce: int, token: int, outcome: Packed) -> None:
        self._by_nonce[nonce] = token, outcome
        self._size += len(outcome.body) + _OVERHEAD_BYTES
        while self._size > _BYTES_MAX:
            _, (_, oldest) = self._by_nonce.popitem(last=False)
            self._size -= len(oldest.body) + _OVERHEAD_BYTES

    def of_nonce(self, nonce: int) -> Outcome | None:
        return self._by_nonce[nonce][1].unpack() if nonce in self._by_nonce else None

    def answer(self, call: Continue | Abort, outcomes: Outcomes, time_ms: int) -> Outcome:
        """Call this only once an entry of this primary's epoch has been applied."""
        check_owner(call, outcomes.token_of(outcome_key(str(call.transaction))))
        if known := self._by_nonce.get(call.transaction.nonce):
            check_owner(call, known[0])
        outcome = self._find(call.transaction, outcomes, time_ms)
        if isinstance(call, Abort):
            return Outcome(Ended(committed=outcome.succeeded), outcome.revision)
        if outcome.succeeded and not call.step.commit:
            raise InvalidRequest("the transaction has already committed")
        return replace(outcome, replayed=outcome.succeeded)

    def _find(self, transaction: TransactionId, outcomes: Outcomes, time_ms: int) -> Outcome:
        stored = outcomes.find(outcome_key(str(transaction)))
        if stored and isinstance(stored.result, Receipt):
            whole = self.of_nonce(transaction.nonce)
            if whole and isinstance(whole.result, Committed) and whole.revision == stored.revision:
                return whole
        if outcome := stored or self.of_nonce(transaction.nonce):
            return outcome
        if time_ms - transaction.began_ms > RETENTION_MS:
            raise OutcomeUnknown("the transaction is over ten minutes old, and has been forgotten")
        lost = TransactionLost(
            "the transaction ended, with its primary, and wrote nothing; run it again"
        )
        return Outcome.of_error(lost, 0)
