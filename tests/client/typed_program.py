"""What a type checker must make of a user's program. `make check` reads this, and nothing runs it.

An `ignore` marks a line that must fail: under `--strict`, one that is not needed is an error.
"""

from dataclasses import dataclass
from typing import Any, assert_type

from kvstore import AsyncClient, AsyncTransaction, Client, Entry, Page, Table, Transaction


@dataclass
class Order:
    id: int


orders = Table("orders", Order, key="id")


def blocking(db: Client, tx: Transaction) -> None:
    for reader in (db, tx):
        assert_type(reader.get("k"), Any)
        assert_type(reader.get(("orders", 1), type=Order), Order | None)
        assert_type(reader.get("k", 0, type=int), int)
        assert_type(reader.get("k", type=list[Order] | str), list[Order] | str | None)
        assert_type(reader.get_many(["k"]), list[Any])
        assert_type(reader.get_many(["k"], type=Order), list[Order | None])
        assert_type(reader.entry("k"), Entry[Any] | None)
        assert_type(reader.entry("k", type=Order), Entry[Order] | None)
        assert_type(reader.page("k", type=Order), Page[Order])
        assert_type(next(reader.list("k", type=Order)).value, Order)
        assert_type(orders.get(reader, 1), Order | None)
        assert_type(orders.find(reader, "by_id", 1), list[Order])
    orders.put(db, "not an order")  # type: ignore[call-overload]
    for entry in db.list("k"):
        entry.key.split("/")
        assert_type(entry.value, Any)
    untyped = db.mirror("k")
    assert_type(untyped["k"], Any)
    assert_type(db.mirror("k", type=Order)["orders", 1], Order)
    assert_type(next(db.watch("k", type=Order)).value, Order | None)
    db.txn(if_=[{"key": ("a", 1), "exists": True}], then=[{"op": "put", "key": "k", "value": 1}])
    db.txn(then=[{"op": "putt", "key": "k", "value": 1}])  # type: ignore[list-item]
    db.txn(if_=[{"key": "k", "exist": True}])  # type: ignore[list-item]
    db.list("k", limt=1)  # type: ignore[call-arg]
    db.get("k", revison=1)  # type: ignore[call-overload]


async def asynchronous(db: AsyncClient, tx: AsyncTransaction) -> None:
    for reader in (db, tx):
        assert_type(await reader.get("k"), Any)
        assert_type(await reader.get("k", type=Order), Order | None)
        assert_type(await reader.get_many(["k"], 0, type=int), list[int])
        assert_type(await reader.page("k", type=Order), Page[Order])
        assert_type(await orders.get(reader, 1), Order | None)
        async for entry in reader.list("k", type=Order):
            assert_type(entry.value, Order)
    async for change in db.watch("k", type=Order):
        assert_type(change.value, Order | None)
    assert_type((await db.mirror("k", type=Order))["k"], Order)
