"""One run's keys, under a prefix that is new for it: load them, audit them and delete them."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import islice

from bench.load.checks import expect, sealed
from bench.load.table import Table
from kvstore import Client, Job, Operation
from kvstore.api.limits import MIB, PAGE_ENTRIES_MAX

OPENING_BALANCE = 1000
VISIBILITY_S = 5


class Dataset:
    """Each process has its own, for the same keys."""

    def __init__(self, host: str, options: Namespace) -> None:
        self.options = options
        self.prefix: str = options.run_prefix
        self.queue, self.orders = f"{self.prefix}jobs", f"{self.prefix}orders/"
        self.db = db = Client(host, discover=not options.no_discover)
        urls = [url for url in host.split(",") if url.strip()]
        # Each starts at a different node, and can fail over to the others.
        self.nodes = [Client(urls[n:] + urls[:n], discover=False) for n in range(len(urls))]
        self.table = Table(
            db, f"{self.prefix}records/", options.records, options.value_bytes, options.keys
        )

    def account(self, number: int) -> str:
        return f"{self.prefix}accounts/{number}"

    def load(self) -> None:
        size = self.options.value_bytes
        records = map(self.table.key, range(self.options.records))
        self._put(((key, sealed(key, size)) for key in records), 1 + MIB // (size + 500))
        accounts = map(self.account, range(self.options.accounts))
        self._put(((key, OPENING_BALANCE) for key in accounts), 1000)

    def audit(self) -> None:
        """A list is one snapshot, so this holds in the middle of a run too."""
        balances = [entry.value for entry in self.db.list(f"{self.prefix}accounts/")]
        opened = self.options.accounts
        expect(len(balances) == opened, "an account came or went", got=len(balances), had=opened)
        check_balances(balances)
        total, owed = sum(balances), opened * OPENING_BALANCE
        expect(total == owed, "the total changed", got=total, had=owed)

    def finish(self, job: Job) -> bool:
        """Acknowledge a job, and delete its order. Returns whether that was there."""
        ack: Operation = {"op": "ack", "queue": job.queue, "receipt": job.receipt}
        done = self.db.txn(then=[{"op": "delete", "key": job.value["order"]}, ack])
        return bool(done.results[0]["deleted"])

    def audit_at_end(self) -> None:
        """Also finish the jobs that are left, with those that stopped users had taken."""
        self.audit()
        while (depth := self.db.queue_depth(self.queue)).ready or depth.taken or depth.dead:
            queue = self.queue + "/dead" if depth.dead else self.queue
            for job in self.db.jobs(queue, wait=0.1):
                expect(self.finish(job), "a job was acknowledged twice", job=job)
        expect(not (left := self.db.count(self.orders)), "a job was lost", orders=left)

    def delete(self) -> None:
        """A page at a time, because one request may delete only so many keys."""
        while page := list(self.db.list(self.prefix, limit=PAGE_ENTRIES_MAX, keys_only=True)):
            self.db.delete(start=page[0].key, end=f"{page[-1].key!s}\0")

    def close(self) -> None:
        for client in self.db, *self.nodes:
            client.close()

    def _put(self, pairs: Iterator[tuple[str, object]], at_once: int) -> None:
        while some := list(islice(pairs, at_once)):
            self.db.txn(then=[{"op": "put", "key": key, "value": value} for key, value in some])


def check_balances(balances: list[object]) -> None:
    wrong = [balance for balance in balances if type(balance) is not int or balance < 0]
    expect(not wrong, "a balance is negative or no number", balances=wrong)
