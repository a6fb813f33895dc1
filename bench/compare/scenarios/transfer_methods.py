"""Ways to move one unit between two accounts, if the first has it.

Every method talks to the primary, as `Client` does by itself. etcd has one way, so it stands in
for each of ours: a compare-and-swap loop, on a client that does less for a request than `Client`.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import orjson

from bench.compare.drivers.http_client import Connection
from bench.compare.errors import BenchError
from bench.compare.systems.base import Request
from kvstore import Client, Transaction
from kvstore.client.core.transactions import Mode

Transfer = Callable[[str, str], None]
TransferMethod = Callable[[str], AbstractContextManager[Transfer]]  # Given the primary's URL.


@contextmanager
def one_shot(url: str) -> Iterator[Transfer]:
    def transfer(payer: str, payee: str) -> None:
        adds = [{"op": "add", "key": payer, "by": -1}, {"op": "add", "key": payee, "by": 1}]
        body = orjson.dumps({"if": [{"key": payer, "at_least": 1}], "then": adds})
        connection.call(Request("POST", "/v1/txn", body, expect=b'"ok":true'))

    with Connection(url) as connection:
        yield transfer


@contextmanager
def transact(url: str, mode: Mode | None = None, up_front: bool = False) -> Iterator[Transfer]:
    """With a `mode` it reads for update, as one who chose a mode would: upgrades deadlock."""

    def transfer(payer: str, payee: str) -> None:
        def move(tx: Transaction) -> None:
            balances = tx.get_many([payer, payee], for_update=mode is not None)
            left, received = _after_transfer(*map(int, balances))
            tx.put(payer, left)
            tx.put(payee, received)

        db.transact(move, mode, lock=[payer, payee] if up_front else None)

    with Client(url) as db:
        db.status()  # Connects and finds the members before the clock starts.
        yield transfer


MODES: dict[str, TransferMethod] = {
    "optimistic": partial(transact, mode="optimistic"),
    "2pl": partial(transact, mode="2pl"),
    "2pl-up-front": partial(transact, mode="2pl", up_front=True),
    "timestamp": partial(transact, mode="timestamp"),
}


@contextmanager
def compare_and_swap(url: str) -> Iterator[Transfer]:
    """One txn reads both accounts, and one swaps them.

    The read skips the quorum, since the swap checks it. A swap that fails reads again in the same
    txn, so a retry is one request.
    """

    def transfer(payer: str, payee: str) -> None:
        keys = [b64encode(account.encode()).decode() for account in (payer, payee)]
        reads = [{"request_range": {"key": key, "serializable": True}} for key in keys]
        reply = orjson.loads(txn(success=reads))
        while True:
            found = [each["response_range"]["kvs"][0] for each in reply["responses"]]
            unchanged = [
                {"key": pair["key"], "target": "MOD", "mod_revision": pair["mod_revision"]}
                for pair in found
            ]
            balances = _after_transfer(*(int(b64decode(pair["value"])) for pair in found))
            puts = [
                {"request_put": {"key": key, "value": b64encode(b"%d" % balance).decode()}}
                for key, balance in zip(keys, balances, strict=True)
            ]
            reply = orjson.loads(txn(compare=unchanged, success=puts, failure=reads))
            if reply.get("succeeded"):
                return

    def txn(**parts: object) -> bytes:
        return connection.call(Request("POST", "/v3/kv/txn", orjson.dumps(parts)))

    with Connection(url) as connection:
        yield transfer


def _after_transfer(payer: int, payee: int) -> tuple[int, int]:
    if payer < 1:
        raise BenchError("an account ran dry")
    return payer - 1, payee + 1
