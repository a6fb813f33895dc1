"""Count with both clients until SIGTERM. Any failed call, or wrong count, ends it with an error."""

import asyncio
import os
import signal
from itertools import count

from kvstore import AsyncClient, Client

URLS = os.environ["KVSTORE_URL"]
stopping = []


def count_blocking(key):
    with Client(URLS) as db:
        for expected in count(1):
            assert db.add(key) == db.get(key) == expected
            if stopping:
                return 2 * expected


async def count_async(db, key):
    for expected in count(1):
        assert await db.add(key) == await db.get(key) == expected
        if stopping:
            return 2 * expected


async def main():
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    async with AsyncClient(URLS) as db:
        try:
            calls = await asyncio.gather(
                *(asyncio.to_thread(count_blocking, f"blocking/{n}") for n in range(2)),
                *(count_async(db, f"async/{n}") for n in range(8)),
            )
        finally:
            stopping.append(True)
    print(f"{sum(calls):,} calls, and none failed")


if __name__ == "__main__":
    asyncio.run(main())
