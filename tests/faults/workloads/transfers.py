"""Transfers keep the total and bound each debt, and the balances are those of their receipts."""

from collections import Counter

from tests.faults.history import Violation
from tests.faults.workloads import receipts
from tests.faults.workloads.appends import LIMITS, MODES
from tests.faults.workloads.base import LIBRARY, ONCE, REPEATING, Workload

DEBT_MAX = 20
_ACCOUNTS = "ann", "bob", "cy", "di"
_BALANCES, _RECEIPTS = "transfers/balance/", "transfers/receipt/"


class Transfers(Workload):
    name = "transfers"
    kinds = "transfer", "audit"
    styles = ONCE, REPEATING, LIBRARY
    pause_s = 0.12

    async def step(self, client):
        rng = self.rng
        if rng.random() < 0.35:
            consistency = rng.choice(["linearizable", "causal"])
            with client.call("audit", value=consistency) as op:
                op.result = await _read(client, _BALANCES, consistency=consistency)
            return
        transfer = [*rng.sample(_ACCOUNTS, 2), rng.randint(1, DEBT_MAX)]
        with client.call("transfer", client.unique(), transfer) as op:
            if rng.random() < 0.3:
                op.result = await _at_once(client.db, op.key, *transfer)
            else:
                mode = rng.choice(MODES if client.raw else [*MODES, None])
                op.result = await client.db.transact(
                    lambda tx: _in_steps(tx, op.key, *transfer), mode, **LIMITS
                )

    async def conclude(self, client):
        await self.insist(client, self._read_books)

    @staticmethod
    def judge(operations):
        audits = [op for op in operations if op.kind == "audit" and op.ok]
        unbalanced = [op for op in audits if sum(op.result.values())]
        overdrawn = [op for op in audits if min(op.result.values(), default=0) < -DEBT_MAX]
        flaws = {"the total changed": unbalanced, f"a debt is over {DEBT_MAX}": overdrawn}
        violations = [Violation(message, ops[:1]) for message, ops in flaws.items() if ops]
        transfers = {op.key: op for op in operations if op.kind == "transfer"}
        for books in (op for op in operations if op.kind == "books" and op.ok):
            violations += _check_books(books, transfers)
        return violations

    async def _read_books(self, client):
        with client.call("books") as op:
            found = await _read(client, self.prefix)
            op.result = {"balance": {}, "receipt": {}}
            for key, value in found.items():
                part, name = key.split("/")
                op.result[part][name] = value
        return op


async def _read(client, prefix, **options):
    entries = client.db.list(prefix, **options)
    return {entry.key.removeprefix(prefix): entry.value async for entry in entries}


async def _at_once(db, receipt, payer, payee, amount):
    changes = {_BALANCES + payer: -amount, _BALANCES + payee: amount, _RECEIPTS + receipt: 1}
    await db.txn(
        if_=[{"key": _BALANCES + payer, "at_least": amount - DEBT_MAX}],
        then=[{"op": "add", "key": key, "by": by} for key, by in changes.items()],
    )
    return True


async def _in_steps(tx, receipt, payer, payee, amount):
    """Whether the payer could pay."""
    left = await tx.get(_BALANCES + payer, 0) - amount
    if left < -DEBT_MAX:
        return False
    tx.put(_BALANCES + payee, await tx.get(_BALANCES + payee, 0) + amount)
    tx.put(_BALANCES + payer, left)
    tx.add(_RECEIPTS + receipt, 1)
    return True


def _check_books(books, transfers):
    paid = {receipt: op for receipt, op in transfers.items() if op.result is not False}
    applied = list(Counter(books.result["receipt"]).elements())
    yield from receipts.check(paid, applied)
    balances = Counter()
    for payer, payee, amount in (paid[receipt].value for receipt in applied if receipt in paid):
        balances.update({payer: -amount, payee: amount})
    if balances != Counter(books.result["balance"]):
        yield Violation(f"by the receipts, the balances are {dict(balances)}", [books])
