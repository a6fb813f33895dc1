"""Interactive transactions in all modes, while the primary is killed again and again."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random

from kvstore import KVError
from tests.wire import PATIENCE_S, eventually

SECONDS = float(os.environ.get("TRANSFER_SECONDS", 6))
CLIENTS, OPENING = 32, 100
ACCOUNTS = [f"account/{n}" for n in range(10)]
MODES = [None, "optimistic", "2pl", "timestamp", "up front"]


class Bank:
    def __init__(self, cluster):
        self.cluster = cluster
        self.closing = threading.Event()
        self.returned = {}  # The mode of each transfer, by its receipt.
        self.unsure = set()
        self.totals = []

    def serve(self, number):
        random = Random(number)
        with self.cluster.client() as db:
            for turn in count():
                if self.closing.is_set():
                    return
                receipt, mode = f"receipt/{number}/{turn}", random.choice(MODES)
                try:
                    if random.random() < 0.2:
                        _transact(db, mode, [{"prefix": "account/", "shared": True}], self._audit)
                    else:
                        self._transfer(db, mode, receipt, *random.sample(ACCOUNTS, 2))
                except KVError as error:
                    if not error.retryable:
                        raise
                    if error.code == "outcome_unknown":
                        self.unsure.add(receipt)

    def _audit(self, tx):
        """Even an attempt that is going to abort must see the right total."""
        first = tx.get(ACCOUNTS[0])
        self.totals.append(
            first + sum(entry.value for entry in tx.list(start=ACCOUNTS[1], end="b"))
        )

    def _transfer(self, db, mode, receipt, payer, payee):
        def move(tx):
            tx.put(payer, tx.get(payer) - 1)
            tx.put(payee, tx.get(payee) + 1)
            tx.put(receipt, [payer, payee])

        _transact(db, mode, [payer, payee, receipt], move)
        self.returned[receipt] = mode


def _transact(db, mode, locks, function):
    options = {"lock": locks} if mode == "up front" else {"mode": mode}
    db.transact(function, deadline=PATIENCE_S, **options)


def test_transfers_keep_the_total_and_happen_once_while_primaries_die(launch):
    bank = Bank(cluster := launch(direct=True))
    with cluster.client() as db:
        for account in ACCOUNTS:
            db.put(account, OPENING)

    def wait_for_progress():
        wanted = len(bank.returned) + 50
        eventually(lambda: len(bank.returned) >= wanted or any(each.done() for each in clients))

    kills, end = 0, time.monotonic() + SECONDS
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(bank.serve, number) for number in range(CLIENTS)]
        try:
            while kills < 3 or time.monotonic() < end:
                wait_for_progress()
                cluster.kill(primary := cluster.primary())
                kills += 1
                wait_for_progress()
                cluster.start(primary)
        finally:
            bank.closing.set()
    for client in clients:
        client.result()

    with cluster.client() as db:
        entries = {entry.key: entry for entry in db.list(prefix="")}
    balances = {account: entries.pop(account).value for account in ACCOUNTS}
    expected = dict.fromkeys(ACCOUNTS, OPENING)
    for payer, payee in (receipt.value for receipt in entries.values()):
        expected[payer] -= 1
        expected[payee] += 1
    print(f"{kills} kills, {len(bank.totals)} audits, {len(bank.unsure)} unknown outcomes")
    print(Counter(bank.returned.values()))
    assert set(bank.totals) == {OPENING * len(ACCOUNTS)}
    assert bank.returned.keys() <= entries.keys() <= bank.returned.keys() | bank.unsure
    assert {receipt.version for receipt in entries.values()} == {1}
    assert balances == expected
    assert set(bank.returned.values()) == set(MODES)
