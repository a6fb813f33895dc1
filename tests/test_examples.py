"""The order service in examples/, on a real cluster."""

import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from examples.orders import shop
from examples.orders.model import ORDERS, PAYMENTS, Order, Product
from kvstore import QueueDepth
from kvstore.testing import LocalCluster
from tests.client.harness import PATIENCE_S, eventually

ROOT = Path(__file__).parent.parent
PRICES, STOCK = {"hat": Decimal("39.50"), "pen": Decimal("2.20")}, 60
USERS = ["ann", "bob", "cyd", "dee"]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(3) as cluster:
        yield cluster


@pytest.fixture
def db(cluster):
    with cluster.client(timeout=PATIENCE_S) as db:
        db.delete(all=True)
        yield db


def start(cluster, module, **options):
    environment = os.environ | {"KVSTORE_URL": ",".join(cluster.urls)}
    return subprocess.Popen([sys.executable, "-m", module], cwd=ROOT, env=environment, **options)


def audit(db, delivered):
    """Returns the orders, once stock, indexes and jobs are seen to add up."""
    orders = [entry.value for entry in db.list(ORDERS.prefix, type=Order)]
    assert db.queue_depth(PAYMENTS) == QueueDepth(PAYMENTS, ready=0, delayed=0, taken=0, dead=0)
    assert all(it.status == ("paid" if it.total <= 100 else "declined") for it in orders)
    sold = sum((Counter(it.items) for it in orders if it.status == "paid"), Counter())
    for sku in PRICES:
        assert db.get_many([("sold", sku), ("stock", sku)], 0) == [sold[sku], delivered - sold[sku]]
        assert sold[sku] <= delivered
    for index, fields in [
        ("by_user", lambda it: (it.user, it.placed, it.id)),
        ("by_status", lambda it: (it.status, it.placed, it.id)),
        ("by_ref", lambda it: it.ref),
    ]:
        assert ORDERS.find(db, index) == sorted(orders, key=fields)
    assert db.count(("orders", "index")) == 3 * len(orders)
    return orders


def test_the_demonstration_runs(cluster, db):
    with start(cluster, "examples.orders", stdout=subprocess.PIPE, text=True) as demonstration:
        printed, _ = demonstration.communicate(timeout=PATIENCE_S)
    assert demonstration.returncode == 0
    assert printed.count("\t") == len(audit(db, delivered=25)) > 0


def test_stock_indexes_and_jobs_add_up_when_the_primary_is_killed(cluster, db):
    placed, serials = [], count()

    def customer(user):
        draw = random.Random(user)
        for number in range(15):
            shop.set_cart(db, user, {sku: draw.randint(0, 3) for sku in PRICES})
            with suppress(shop.CannotOrder):
                placed.append(order := shop.check_out(db, user, f"{user}-{number}"))
                assert shop.check_out(db, user, order.ref).id == order.id
            if next(serials) == 15:
                cluster.kill(primary)

    for sku, price in 2 * list(PRICES.items()):
        shop.receive(db, Product(sku, price), STOCK, delivery=sku)
    with ExitStack() as workers, ThreadPoolExecutor(len(USERS)) as pool:
        for _ in range(3):
            worker = workers.enter_context(start(cluster, "examples.orders.worker"))
            workers.callback(worker.kill)
        shop.set_cart(db, "first", {"pen": 1})
        placed.append(shop.check_out(db, "first", "first"))
        eventually(lambda: db.get(("sold", "pen")))  # So the kill finds a worker at work.
        primary = cluster.primary()
        list(pool.map(customer, USERS))
        eventually(lambda: not ORDERS.find(db, "by_status", "placed", limit=1))
    assert not cluster.is_running(primary)
    assert {order.id for order in audit(db, STOCK)} == {order.id for order in placed}
