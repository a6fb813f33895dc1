"""Use every kind of call until SIGTERM. Any failed call, or wrong answer, ends it with an error.

It runs under the last release's client as well as under this one's.
"""

import asyncio
import os
import signal
import sys
from itertools import count

from kvstore import AsyncClient, Client

URLS, NAME = os.environ["KVSTORE_URL"], sys.argv[1]
stopping = []


def add(db, number):
    assert db.add(f"{NAME}/sum") == db.get(f"{NAME}/sum") == number


def transact(db, number):
    def insert(tx):
        tx.put(f"{NAME}/last", tx.get(f"{NAME}/last", 0) + 1)
        return tx.get(f"{NAME}/last")

    assert db.transact(insert, mode=["optimistic", "2pl", "timestamp"][number % 3]) == number


def lock(db, number):
    with db.lock(f"{NAME}/lock", ttl=30):
        db.put(f"{NAME}/guarded", number, ttl=60)


def session(db, number):
    cart = db.session(NAME)
    cart.put(f"item{number}", number)
    assert cart.get(f"item{number}") == number


def repeat(call):
    with Client(URLS) as db:
        for number in count(1):
            call(db, number)
            if stopping:
                return number


async def add_async(db, key):
    for number in count(1):
        assert await db.add(key) == await db.get(key) == number
        if stopping:
            return number


async def main():
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    async with AsyncClient(URLS) as db:
        try:
            print("started", flush=True)
            rounds = await asyncio.gather(
                *(asyncio.to_thread(repeat, call) for call in (add, transact, lock, session)),
                *(add_async(db, f"{NAME}/async/{n}") for n in range(4)),
            )
        finally:
            stopping.append(True)
    print(f"the {NAME} client: {sum(rounds):,} rounds of calls, and none failed")


if __name__ == "__main__":
    asyncio.run(main())
