"""What the shop's web pages call."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

from examples.orders.model import ORDERS, PAYMENTS, Cart, Order, Product
from kvstore import Client, KeyNotFound, Page, Transaction

CART_LIFE = timedelta(hours=1)


class CannotOrder(Exception):
    """Its message is for the customer."""


def receive(db: Client, product: Product, count: int, delivery: str) -> None:
    """Add a delivery to the stock. If the scanner sends it again, it still counts once."""
    db.txn(
        then=[
            {"op": "put", "key": ("products", product.sku), "value": product},
            {"op": "add", "key": ("stock", product.sku), "by": count},
        ],
        idempotency_key=delivery,
    )


def browse(db: Client, user: str, after: str | None = None) -> Page[Product]:
    """A page of the catalogue. Its `next` goes in the link to the following one."""
    with suppress(KeyNotFound):
        db.touch(("carts", user), CART_LIFE)  # A cart lasts while its owner looks around.
    return db.page(("products",), after=after, limit=20, type=Product)


def set_cart(db: Client, user: str, cart: Cart) -> None:
    db.put(("carts", user), {sku: n for sku, n in cart.items() if n > 0}, ttl=CART_LIFE)


def check_out(db: Client, user: str, ref: str) -> Order:
    """Turn a cart into an order. The stock, the order and its job change together or not at all."""

    def place(tx: Transaction) -> Order:
        if earlier := ORDERS.find(tx, "by_ref", ref):
            return earlier[0]
        if not (cart := tx.get(("carts", user), type=Cart)):
            raise CannotOrder("your cart is empty")
        products = tx.get_many([("products", sku) for sku in cart], type=Product)
        stocks = tx.get_many([("stock", sku) for sku in cart], 0, type=int)
        total = Decimal(0)
        for (sku, count), product, stock in zip(cart.items(), products, stocks, strict=True):
            if product is None or stock < count:
                raise CannotOrder(f"we have only {stock} of {sku}")
            tx.put(("stock", sku), stock - count)
            total += count * product.price
        order = Order(uuid4(), ref, user, cart, total, datetime.now(UTC))
        ORDERS.put(tx, order)
        tx.enqueue(PAYMENTS, order.id)
        tx.delete(("carts", user))
        return order

    return db.transact(place)


def history(db: Client, user: str, after: Order | None = None) -> list[Order]:
    """A page of a user's orders, the newest first."""
    return ORDERS.find(db, "by_user", user, after=after, reverse=True, limit=20)
