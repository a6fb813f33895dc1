"""Transactions are atomic: transfers keep the total, and their conditions bound each debt."""

from kvstore.api.operations import Add, KeyCondition, Txn
from kvstore_cluster.waiting import Failure
from tests.simulation.client import insist
from tests.simulation.referee import require

_PREFIX = b"bank/"
_ACCOUNTS = [_PREFIX + name for name in (b"ann", b"bob", b"cy")]
_DEBT_MAX = 10


class Bank:
    def __init__(self, random):
        self._random = random

    async def step(self, client):
        random = self._random
        if random.random() < 0.4:
            _audit(await client.list(_PREFIX, causal=random.random() < 0.5))
            return
        (payer, payee), amount = random.sample(_ACCOUNTS, 2), random.randint(1, _DEBT_MAX)
        can_pay = KeyCondition(payer, at_least=amount - _DEBT_MAX)
        await client.write(Txn([can_pay], [Add(payer, -amount), Add(payee, amount)]))

    async def check(self, client):
        _audit(await insist(lambda: client.list(_PREFIX)))


def _audit(entries):
    if not isinstance(entries, Failure):
        balances = [entry["value"] for entry in entries]
        require(sum(balances) == 0, "atomicity", f"the balances are {balances}")
        require(min(balances, default=0) >= -_DEBT_MAX, "conditions", f"a debt in {balances}")
