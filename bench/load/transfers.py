"""Move money between shared accounts, in each kind of transaction. A time includes the retries."""

import random
from typing import ClassVar

from bench.load.dataset import check_balances
from bench.load.user import CheckingUser
from kvstore import Operation, Transaction
from kvstore.client.core.transactions import Mode

_AMOUNT_MAX = 100
_DEADLINE_S = 10


class TransferUser(CheckingUser):
    abstract = True
    mix: ClassVar = {"transfer": 19, "audit": 1}
    mode: ClassVar[Mode | None] = None
    locks_up_front = False

    def transfer(self) -> None:
        payer, payee = map(self.data.account, random.sample(range(self.data.options.accounts), 2))
        self._move(payer, payee, random.randint(1, _AMOUNT_MAX))

    def audit(self) -> None:
        self.data.audit()

    def _move(self, payer: str, payee: str, amount: int) -> None:
        def move(tx: Transaction) -> None:
            balances = tx.get_many([payer, payee], for_update=self.mode is not None)
            check_balances(balances)
            if balances[0] >= amount:
                tx.put(payer, balances[0] - amount)
                tx.put(payee, balances[1] + amount)

        lock = [payer, payee] if self.locks_up_front else None
        self.db.transact(move, self.mode, _DEADLINE_S, lock=lock)


class Adaptive(TransferUser):
    """What `transact` does when it is given no mode."""


class Optimistic(TransferUser):
    mode = "optimistic"


class TwoPhase(TransferUser):
    mode = "2pl"


class UpFront(TransferUser):
    mode = "2pl"
    locks_up_front = True


class Timestamp(TransferUser):
    mode = "timestamp"


class OneShot(TransferUser):
    def _move(self, payer: str, payee: str, amount: int) -> None:
        changes = {payer: -amount, payee: amount}
        adds: list[Operation] = [{"op": "add", "key": key, "by": by} for key, by in changes.items()]
        done = self.db.txn(if_=[{"key": payer, "at_least": amount}], then=adds, else_=[])
        check_balances([result["value"] for result in done.results])
