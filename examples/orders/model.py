"""What the service stores.

("products", SKU)   a `Product`
("stock", SKU)      how many are left
("sold", SKU)       how many have been paid for
("carts", USER)     how many of each SKU the user wants; it expires
`ORDERS`            a table of `Order`
`PAYMENTS`          a queue, with the id of each order that is still to be charged
"""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal
from uuid import UUID

from kvstore import Table

Cart = dict[str, int]


@dataclass(frozen=True)
class Product:
    sku: str
    price: Decimal


@dataclass(frozen=True)
class Order:
    id: UUID
    ref: str  # The customer's browser chooses it, so a form that is sent twice makes one order.
    user: str
    items: Cart
    total: Decimal
    placed: datetime
    status: Literal["placed", "paid", "declined"] = "placed"


ORDERS = Table(
    "orders",
    Order,
    key="id",
    indexes={"by_user": ("user", "placed"), "by_status": ("status", "placed")},
    unique={"by_ref": "ref"},
)
PAYMENTS = "payments"
