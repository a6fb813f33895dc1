"""What became of a transaction that is no longer open.

A commit's outcome is in the replicated state. The reason for an abort, and the reply of a commit
that wrote nothing, are only in this primary's memory; without them the answer is
`transaction_lost`, which is as true: nothing was written, and the client runs it again.
"""

from collections import OrderedDict

import orjson
from msgspec.structs import replace

from kvstore.api.errors import InvalidRequest, OutcomeUnknown, TransactionLost
from kvstore.api.limits import MIB
from kvstore.state.commits import outcome_key
from kvstore.state.outcomes import RETENTION_MS, Outcomes
from kvstore.state.replies import Reply
from kvstore.transactions.calls import Abort, Continue, TransactionId, check_owner

_BYTES_MAX = 32 * MIB
_OVERHEAD_BYTES = 256


class FinishedTransactions:
    def __init__(self) -> None:
        self._replies: OrderedDict[int, Reply] = OrderedDict()  # By nonce.
        self._tokens: dict[int, int] = {}  # Likewise.
        self._size = 0

    def remember(self, nonce: int, token: int, reply: Reply) -> None:
        self._replies[nonce], self._tokens[nonce] = reply, token
        self._size += len(reply.body) + _OVERHEAD_BYTES
        while self._size > _BYTES_MAX:
            nonce, reply = self._replies.popitem(last=False)
            self._size -= len(reply.body) + _OVERHEAD_BYTES
            del self._tokens[nonce]

    def of_nonce(self, nonce: int) -> Reply | None:
        return self._replies.get(nonce)

    def answer(self, call: Continue | Abort, outcomes: Outcomes, time_ms: int) -> Reply:
        """Call this only once an entry of this primary's epoch has been applied."""
        check_owner(call, outcomes.token_of(outcome_key(str(call.transaction))))
        check_owner(call, self._tokens.get(call.transaction.nonce, 0))
        ending = self._find(call.transaction, outcomes, time_ms)
        if isinstance(call, Abort):
            committed = ending.status == 200
            body = orjson.dumps({"aborted": not committed, "committed": committed})
            return Reply(200, ending.revision, body)
        if ending.status == 200 and not call.step.commit:
            raise InvalidRequest("the transaction has already committed")
        return replace(ending, replayed=ending.status == 200)

    def _find(self, transaction: TransactionId, outcomes: Outcomes, time_ms: int) -> Reply:
        if reply := outcomes.find(outcome_key(str(transaction))) or self.of_nonce(
            transaction.nonce
        ):
            return reply
        if time_ms - transaction.began_ms > RETENTION_MS:
            raise OutcomeUnknown("the transaction is over ten minutes old, and has been forgotten")
        lost = TransactionLost(
            "the transaction ended, with its primary, and wrote nothing; run it again"
        )
        return Reply.of_error(lost, 0)
