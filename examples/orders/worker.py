"""Charge for orders. Run as many of these as you like: `python -m examples.orders.worker`."""

import random
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from uuid import UUID

from examples.orders.model import ORDERS, PAYMENTS, Order
from kvstore import Client, ConditionFailed, Job, OutcomeUnknown, Transaction, Unavailable


def charge(order: Order) -> bool:
    """Stands in for a payment provider that is sometimes busy, and declines large sums.

    A job can run twice, so a real provider must be given `order.id` as its idempotency key.
    """
    if random.random() < 0.05:
        raise TimeoutError("the provider is busy")
    return order.total <= 100


def settle(job: Job[UUID], is_paid: bool, tx: Transaction) -> None:
    """The ack makes this happen once: it fails the commit if another worker now has the job."""
    order = ORDERS.get(tx, job.value)
    assert order, "a job is enqueued with its order, and orders are never deleted"
    ORDERS.put(tx, replace(order, status="paid" if is_paid else "declined"))
    for sku, count in order.items.items():
        tx.add(("sold" if is_paid else "stock", sku), count)
    tx.ack(job)


def handle(db: Client, job: Job[UUID]) -> None:
    order = ORDERS.get(db, job.value)
    assert order
    try:
        is_paid = charge(order)
    except TimeoutError:
        db.retry(job, delay=timedelta(milliseconds=50) * 2**job.attempt)
    else:
        db.transact(partial(settle, job, is_paid))


def work() -> None:
    with Client() as db:
        for job in db.jobs(PAYMENTS, type=UUID, visibility=timedelta(seconds=10)):
            # After any of these the job is done, or is another's, or comes back by itself.
            with suppress(ConditionFailed, Unavailable, OutcomeUnknown):
                handle(db, job)


if __name__ == "__main__":
    work()
