"""Tables: rows, indexes and migrations, on both clients and under concurrent writers."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from itertools import count
from typing import TypedDict

import pytest

from kvstore import (
    AsyncClient,
    Client,
    DefinitionMismatch,
    IndexNotReady,
    InvalidRequest,
    Table,
    UniqueViolation,
    WrongType,
    unpack_key,
)
from kvstore.client.core.tables import migration


@dataclass(frozen=True)
class Order:
    id: int
    user: str = "ann"
    placed: int = 0
    ref: str | None = None


def table(**indexes):
    return Table("orders", Order, key="id", **indexes)


BY_USER, BY_REF = {"by_user": ("user", "placed")}, {"by_ref": "ref"}
ORDERS, BARE = table(indexes=BY_USER, unique=BY_REF), table()


@pytest.fixture
def db(url):
    with Client(url) as db:
        yield db


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(migration, "_STEP_ROWS", 2)
    monkeypatch.setattr(migration, "_STEP_DELETES", 2)


def ids(rows):
    return [row.id for row in rows]


def check_indexes(db, rows):
    """The keys of the indexes are those that these rows should have, and no others."""
    found = set()
    for entry in db.list(("orders", "index")):
        _, _, index, _, *values = unpack_key(entry.key.removesuffix("/"))
        found.add((index, *values, unpack_key(entry.value)[-1]))
    by_user = {("by_user", it.user, it.placed, it.id, it.id) for it in rows}
    by_ref = {("by_ref", it.ref, *[it.id] * (1 if it.ref else 2)) for it in rows}
    assert found == by_user | by_ref


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_row_and_its_indexes_change_together(db, url, kind, in_transaction):
    async def done(result):
        return await result if isawaitable(result) else result

    async def story(on):
        assert await done(ORDERS.find(on, "by_user")) == []
        for order in (Order(1, ref="a"), Order(2, "ann-b"), Order(3), Order(3, "bob", ref="c")):
            await done(ORDERS.put(on, order))
        with pytest.raises(UniqueViolation, match="by_ref") as raised:
            await done(ORDERS.put(on, Order(2, "eve", ref="a")))
        assert raised.value.index == "by_ref"
        assert ids(await done(ORDERS.find(on, "by_user", "ann"))) == [1]
        assert [await done(ORDERS.delete(on, 1)) for _ in range(2)] == [True, False]
        await done(ORDERS.put(on, Order(4, ref="a")))
        assert await done(ORDERS.find(on, "by_ref", "a")) == [await done(ORDERS.get(on, 4))]
        assert await done(ORDERS.get(on, 1)) is None

    async def run():
        if kind is AsyncClient:
            async with AsyncClient(url) as client, client.transaction() as tx:
                await (story(tx) if in_transaction else ORDERS.migrate(client))
                await (asyncio.sleep(0) if in_transaction else story(client))
        else:
            with db.transaction() as tx:
                await story(tx if in_transaction else db)

    asyncio.run(run())
    rows = [entry.value for entry in db.list(ORDERS.prefix, type=Order)]
    assert rows == [Order(2, "ann-b"), Order(3, "bob", ref="c"), Order(4, ref="a")]
    check_indexes(db, rows)


def test_find_gives_ranges_and_pages_in_the_order_of_the_index(db):
    with db.transaction() as tx:
        for id, placed in enumerate([10, -1, 9, 9, 100]):
            ORDERS.put(tx, Order(id, placed=placed))
        ORDERS.put(tx, Order(5, "bob"))

    def find(*values, **options):
        return ids(ORDERS.find(db, "by_user", *values, **options))

    assert (find(), find("ann", 9), find("an")) == ([1, 2, 3, 0, 4, 5], [2, 3], [])
    assert find("ann", start=9, end=100) == [2, 3, 0]
    assert find("ann", reverse=True, limit=3) == [4, 0, 3]
    assert find("ann", reverse=True, after=Order(3, placed=9)) == [2, 1]
    assert find("ann", after=Order(2, placed=9), limit=1) == [3]
    assert (find("bob", after=Order(0)), find("ann", after=Order(5, "bob"))) == ([5], [])


def test_mistakes_are_refused_before_anything_is_written(db):
    for mistake in (
        lambda: table(indexes={"by_user": "usr"}),
        lambda: table(indexes=BY_REF, unique=BY_REF),
        lambda: ORDERS.find(db, "by_usr"),
        lambda: ORDERS.find(db, "by_ref", "a", start="b"),
        lambda: ORDERS.get(db, (1, 2)),
        lambda: ORDERS.put(db, Order(1, "a" * 5000)),
    ):
        with pytest.raises(InvalidRequest):
            mistake()
    with pytest.raises(WrongType, match=r"\$\.placed"):
        ORDERS.put(db, Order(1, placed="today"))
    with pytest.raises(TypeError, match="a client or a transaction"):
        ORDERS.get(1, db)
    assert db.count() == 0


def test_a_row_of_an_older_type_leaves_no_entry_behind(db):
    class Old(TypedDict, total=False):
        id: int
        user: int
        placed: int
        ref: str

    older = Table("orders", Old, key="id", indexes=BY_USER, unique=BY_REF)
    for id in (1, 2):
        older.put(db, {"id": id, "user": 7, "placed": 0})
    ORDERS.put(db, Order(1))
    assert ORDERS.delete(db, 2)
    check_indexes(db, [Order(1)])


def test_another_definition_is_refused_until_it_is_migrated_to(db, short_steps):
    rows = [Order(id, ref=f"r{id % 6}") for id in range(7)]
    for row in rows:
        BARE.put(db, row)
    with pytest.raises(DefinitionMismatch, match="by_ref"):
        ORDERS.put(db, Order(9))
    with pytest.raises(IndexNotReady):
        ORDERS.find(db, "by_user")
    with pytest.raises(UniqueViolation, match=r"i:a6.*i:a0.*by_ref"):
        ORDERS.migrate(db)
    with pytest.raises(IndexNotReady, match="not complete"):
        ORDERS.find(db, "by_user")
    with pytest.raises(DefinitionMismatch):
        BARE.delete(db, 6)
    assert db.get("orders/migration")["after"] == "orders/rows/i:a5"
    ORDERS.delete(db, rows.pop().id)
    rows[0] = Order(0, "bob")  # The scan has passed it, so only this write can index it.
    ORDERS.put(db, rows[0])
    ORDERS.migrate(db)
    check_indexes(db, rows)
    revision = db.txn().revision
    ORDERS.migrate(db)
    assert db.txn().revision == revision
    with pytest.raises(DefinitionMismatch, match="key cannot change"):
        Table("orders", Order, key="ref").migrate(db)


def test_an_index_that_is_dropped_and_added_again_starts_afresh(db, short_steps):
    for id in range(5):
        ORDERS.put(db, Order(id, ref=f"r{id}"))
    (fewer := table(indexes=BY_USER)).migrate(db)
    assert db.count(("orders", "index", "by_ref")) == 0
    assert len(ORDERS.find(db, "by_user")) == 5  # A reader needs only its own index.
    fewer.put(db, Order(0, ref="new"))
    fewer.put(db, Order(1, ref="r0"))
    ORDERS.migrate(db)
    check_indexes(db, [entry.value for entry in db.list(ORDERS.prefix, type=Order)])


@pytest.mark.parametrize("seed", range(2))
def test_a_table_matches_a_model_under_concurrent_writers_and_migrations(db, short_steps, seed):
    """Each write joins a journal in its transaction. The model is that journal, replayed."""
    before, serials = table(indexes={"by_user": "user"}, unique=BY_REF), count()

    def write(tx, on, order, deletes):
        on.delete(tx, order.id) if deletes else on.put(tx, order)
        tx.append("journal/", [order, deletes])

    def writer(number):
        draw, on = random.Random(f"{seed}/{number}"), before
        for _ in range(25):
            ref = draw.choice([None, *"abcdef"])
            order = Order(
                draw.randrange(12), draw.choice(["ann", "bob"]), draw.randint(-9, 99), ref
            )
            deletes, mode = draw.random() < 0.2, draw.choice([None, None, "2pl", "timestamp"])
            try:
                with suppress(UniqueViolation):
                    db.transact(partial(write, on=on, order=order, deletes=deletes), mode)
            except DefinitionMismatch:
                on = ORDERS
            if next(serials) in (20, 21):
                migrations.append(pool.submit(ORDERS.migrate, db))

    for id in range(12):
        db.transact(partial(write, on=before, order=Order(id), deletes=False))
    migrations = []
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(writer, range(4)))
    assert [done.result() for done in migrations] == [None, None]

    model = {}
    for entry in db.list("journal/", type=tuple[Order, bool]):
        order, deletes = entry.value
        model.pop(order.id, None) if deletes else model.update({order.id: order})
        refs = [row.ref for row in model.values() if row.ref]
        assert len(refs) == len(set(refs))
    rows = sorted(model.values(), key=lambda row: (row.user, row.placed, row.id))
    assert ORDERS.find(db, "by_user") == rows
    assert db.count(ORDERS.prefix) == db.count(("orders", "indexed")) == len(rows)
    check_indexes(db, rows)
