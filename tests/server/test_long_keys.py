"""The longest keys and names, in every interface, on real processes."""

import asyncio
import json
from base64 import b64decode
from contextlib import closing
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner

from kvstore import AsyncClient, Client, TooLarge
from kvstore.cli import main
from kvstore.client.core import encoding
from kvstore.testing import LocalCluster
from tests.client.harness import Proxy
from tests.frontends.etcd.wire import V3, form
from tests.wire import Http, eventually

BOUND, LAST, TEXT = b"\xff" * 512, b"\xff" * 4096, "é" * 2048
KEYS = ["a", "k" * 511, "k" * 512, "k" * 4096, "l", TEXT, BOUND, LAST]  # In order.


class ShortLines(Proxy):
    """It takes a request line of 8 KiB, as nginx does by default."""

    def forward(self, seen):
        return super().forward(seen) if len(seen.path) < 8170 else (414, {}, b"<html>")


class HalfUpgraded(Proxy):
    """It refuses long keys, as a node does until the feature level has risen."""

    def forward(self, seen):
        if len(seen.body or b"") < 4096:
            return super().forward(seen)
        return 503, {}, json.dumps({"error": {"code": "needs_upgrade", "message": "no"}}).encode()


@pytest.fixture(scope="module")
def node():
    with LocalCluster(1, direct=True) as cluster:
        yield cluster


@pytest.fixture
def db(node):
    db = node.client()
    db.delete(all=True)
    for number, key in enumerate(KEYS):
        db.put(key, number)
    return db


def run(*line, stdin=None):
    result = CliRunner().invoke(main, list(map(str, line)), stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


def keys_of(db, **bounds):
    return [entry.key for entry in db.list(**bounds)]


def test_a_range_with_no_end_holds_the_last_key_and_a_real_bound_does_not(node, db):
    http = Http(node.url(1))
    assert keys_of(db) == KEYS and keys_of(db, prefix=b"\xff") == [BOUND, LAST]
    assert keys_of(db, end=BOUND, reverse=True) == KEYS[-3::-1]
    for bounds, numbers in [({}, range(8)), ({"end": BOUND}, range(6))]:
        assert [it["value"] for it in http.entries(**bounds, limit=1)] == list(numbers)
    assert db.delete(start=TEXT, end=BOUND) == 1
    assert db.delete(start=TEXT, all=True) == 2


def test_the_clients_reach_them_through_a_proxy_or_fail_clearly(node, db):
    async def add(url):
        async with AsyncClient(url, discover=False) as client:
            return await asyncio.gather(client.add(TEXT), client.add(LAST))

    with closing(ShortLines(node.url(1))) as proxy, Client(proxy.url, discover=False) as far:
        assert asyncio.run(add(proxy.url)) == [6, 8]
        assert keys_of(far, start=TEXT, end=LAST) == [TEXT, BOUND]
        for name in TEXT, LAST:
            with far.lock(name, wait=0) as held:
                revision = far.put(name, "fenced", fence=held)
            assert next(far.history(name)).revision == revision
            assert len(urlencode(encoding.query(key=name), safe="/")) < 6000
            with db.watch(name, after=revision - 1) as changes:  # This proxy cannot stream.
                assert next(changes).key == name
            far.session(name).put("k", 1), far.session("s").put(name, 2)
            assert (far.session(name).get("k"), far.session("s").get(name)) == (1, 2)
        with pytest.raises(TooLarge, match="414: it takes no URL as long as these names"):
            far.session(LAST).put(LAST, 1)


def test_a_long_key_that_must_wait_for_an_upgrade_fails_no_other_call_in_its_batch(node, db):
    async def add(url):
        async with AsyncClient(url, discover=False, timeout=2) as client:
            long, short = (asyncio.ensure_future(client.add(key)) for key in (LAST, "a"))
            try:
                return await short
            finally:
                long.cancel()

    with closing(HalfUpgraded(node.url(1))) as proxy:
        assert asyncio.run(add(proxy.url)) == 1


def test_the_command_exports_imports_and_reverts_them(node, db):
    url, revision = ("--url", node.url(1)), db.put("a", 0)
    dump = run("export", *url)
    db.delete(all=True)
    run("revert", "--prefix", TEXT, "--to", revision, "--yes", *url)
    assert keys_of(db) == [TEXT] and json.loads(run("get", TEXT, *url)) == 5
    run("import", "-", *url, stdin=dump)
    assert [(it.key, it.value) for it in db.list()] == [(key, n) for n, key in enumerate(KEYS)]


def test_etcds_api_takes_them(node, db):
    v3 = V3(node.url(1))
    v3.put(LAST, "v")
    for end, keys in [(b"\0", [BOUND, LAST]), (LAST, [BOUND]), (LAST * 3, [BOUND, LAST])]:
        found = v3.ok("kv/range", form(key=b"\xff", range_end=end))["kvs"]
        assert [b64decode(pair["key"]) for pair in found] == keys
    mark = v3.ok("lock/lock", form(name="n" * 4079))["key"]
    assert len(b64decode(mark)) == 4096
    v3.ok("lock/unlock", {"key": mark})
    assert db.count("n") == 0


def test_they_outlast_a_backup_a_restart_and_a_state_transfer(node, db, launch, tmp_path):
    names = ["s", b"\xff" * 255, b"\xff" * 256, LAST]
    for name in names:
        db.session(name).put(LAST, len(name))
    run("backup", tmp_path / "backup", "--url", node.url(1))
    run("restore", tmp_path / "backup", "--data", tmp_path / "node1")
    cluster = launch(1, data=tmp_path, direct=True)
    joined = cluster.join()  # Node 1 restarts. It has no log of the keys, so it sends its state.
    with Client(cluster.url(joined), discover=False) as copy:
        assert keys_of(copy) == KEYS and copy.count() == len(KEYS) and copy.get(LAST) == 7
        for name in names:
            eventually(lambda name=name: copy.session(name).get(LAST) == len(name))
            assert [entry.key for entry in copy.session(name).list()][-1] == LAST
