"""Forks, greenlets and imports, each in a process of its own."""

import subprocess
import sys
from textwrap import dedent

from tests.client.harness import PATIENCE_S


def run(program, *arguments):
    command = [sys.executable, "-c", dedent(program), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_importing_a_client_loads_nothing_that_it_does_not_need():
    program = """
        import sys
        def show():
            print({"aiohttp", "urllib3", "cluster", "lmdb", "rich"} & set(sys.modules) or None)
        import kvstore.cli
        show()
        from kvstore import Client
        show()
    """
    assert run(program) == ["None", "None"]


def test_a_forked_child_shares_no_connection_or_idempotency_key_with_its_parent(url):
    program = """
        import asyncio, os, sys
        from kvstore import AsyncClient, Client

        db, adb = Client(sys.argv[1]), AsyncClient(sys.argv[1])

        async def work(name):
            for turn in range(1, 60):
                db.put(name, name)
                assert (db.get(name), await adb.get(name)) == (name, name)
                assert await adb.add(name + "/n") == turn
            await adb.close()

        loop = asyncio.new_event_loop()
        db.get("warm"), loop.run_until_complete(adb.get("warm"))
        if not os.fork():
            asyncio.run(work("child"))
            os._exit(0)
        loop.run_until_complete(work("parent"))
        print(os.wait()[1])
    """
    assert run(program, url) == ["0"]


def test_greenlets_share_a_client(url):
    program = """
        from gevent import monkey; monkey.patch_all()
        import sys
        from gevent.pool import Pool
        from kvstore import Client

        db = Client(sys.argv[1], timeout=60)

        def count(_):
            return db.transact(lambda tx: tx.put("n", n := tx.get("n", 0) + 1) or n)

        print(*sorted(Pool(16).map(count, range(48))))
    """
    assert run(program, url) == [str(n) for n in range(1, 49)]
