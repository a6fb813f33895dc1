"""Lose every node of a cluster that is taking transfers, and restore it from its archive."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from kvstore.api.operations import END, Range
from tests.backup.test_from_archive import opened
from tests.cli.test_backups import run
from tests.wire import eventually

_ACCOUNTS = [f"account/{number:02}" for number in range(20)]
_WORKERS = 4


class Bank:
    """Makes transfers, and keeps what the cluster acknowledged at each revision."""

    def __init__(self, cluster, memo_bytes):
        self.writes, self.sent_s, self.acknowledged_s = {}, {}, {}
        self.stopping = threading.Event()
        self._db, self._memo_bytes = cluster.client(timeout=60), memo_bytes

    def work(self, seed):
        random = Random(seed)
        while not self.stopping.is_set():
            self._transfer(random)

    def keys_at(self, revision):
        keys = {}
        for earlier in range(1, revision + 1):
            keys |= self.writes[earlier]
        return {key.encode(): value.encode() for key, value in keys.items() if value is not None}

    def _transfer(self, random):
        names, amount = random.sample(_ACCOUNTS, 2), random.randrange(100)
        read = self._db.txn(then=[{"op": "get", "key": name} for name in names])
        payer, payee = (int(it["entry"].value) if it["entry"] else 0 for it in read.results)
        added, removed = (f"memo/{number}" for number in random.sample(range(200), 2))
        writes = {
            names[0]: str(payer - amount),
            names[1]: str(payee + amount),
            added: random.randbytes(self._memo_bytes // 2).hex(),
            removed: None,
        }
        unchanged = [{"prefix": name, "unchanged_since": read.revision} for name in names]
        then = [
            {"op": "delete", "key": key} if it is None else {"op": "put", "key": key, "value": it}
            for key, it in writes.items()
        ]
        sent_s = time.time()
        if (done := self._db.txn(if_=unchanged, then=then, else_=[])).ok:
            self.sent_s[done.revision], self.acknowledged_s[done.revision] = sent_s, time.time()
            self.writes[done.revision] = writes


def lose_everything(cluster, memo_bytes, transfers, before_the_loss):
    """The primary is killed twice, with that many transfers before, between and after."""
    bank = Bank(cluster, memo_bytes)

    def await_transfers():
        wanted = len(bank.writes) + transfers
        eventually(lambda: len(bank.writes) >= wanted or any(it.done() for it in workers))

    eventually(lambda: any("archived a full" in cluster.log(node) for node in cluster.ids))
    with ThreadPoolExecutor(_WORKERS) as pool:
        workers = [pool.submit(bank.work, seed) for seed in range(_WORKERS)]
        try:
            for _ in range(2):
                await_transfers()
                cluster.kill(primary := cluster.primary())
                cluster.primary()
                cluster.start(primary)
            await_transfers()
            before_the_loss()
        finally:
            bank.stopping.set()
    cluster.kill(*cluster.ids)
    for node in cluster.ids:
        shutil.rmtree(cluster.data(node))
    for worker in workers:
        worker.result()
    return bank


def check_restore(bank, place, data, *flags):
    """Restore, compare every key with the live cluster's, and return the revision."""
    said = run("restore", place, "--data", data, "--json", *flags)
    revision = json.loads(said.stdout)["old_revision"]
    with opened(data) as machine:
        keys = machine.keys
        rows, rest = keys.scan(Range(b"", END), machine.revision, False, 1000)
        assert {key: keys.newest(key).value for key in rows} == bank.keys_at(revision)
    assert not rest and not said.stderr
    shutil.rmtree(data)
    return revision
