"""A day at the shop: a delivery, some customers at once, and three worker processes."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from multiprocessing import Process
from uuid import uuid4

from examples.orders import shop, worker
from examples.orders.model import ORDERS, Order, Product
from kvstore import Client

PRODUCTS = [Product("hat", Decimal("39.50")), Product("pen", Decimal("2.20"))]
USERS = ["ann", "bob", "cyd", "dee"]


def visit(db: Client, user: str) -> None:
    for _ in range(5):
        products = [entry.value for entry in shop.browse(db, user).entries]
        shop.set_cart(db, user, {product.sku: random.randint(0, 3) for product in products})
        with suppress(shop.CannotOrder):
            shop.check_out(db, user, ref=uuid4().hex)


def main() -> None:
    for _ in range(3):
        Process(target=worker.work, daemon=True).start()
    with Client() as db:
        ORDERS.migrate(db)  # This does nothing unless the table's indexes have changed.
        for product in PRODUCTS:
            shop.receive(db, product, 25, delivery=uuid4().hex)
        with db.watch(prefix=ORDERS.prefix, type=Order) as changes:
            with ThreadPoolExecutor() as customers:
                list(customers.map(lambda user: visit(db, user), USERS))
            while ORDERS.find(db, "by_status", "placed", limit=1):
                next(changes)  # Look again when an order has changed.
        for user in USERS:
            print(user, *(f"{it.total} {it.status}" for it in shop.history(db, user)), sep="\t")


if __name__ == "__main__":
    main()
