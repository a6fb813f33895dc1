"""Real nodes with TLS and an admin token."""

import asyncio
import os
import ssl

import pytest
from click.testing import CliRunner

import kvstore
from kvstore.cli import main
from kvstore.setup.authority import Authority
from kvstore.testing import LocalCluster
from tests.wire import PATIENCE_S, Http, eventually

LARGE = os.urandom(1 << 20)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(2, secure=True) as cluster:
        yield cluster
        assert not [node for node in cluster.ids if "Traceback" in cluster.log(node)]


def test_large_values_a_watch_and_a_backup_arrive_whole(cluster, tmp_path):
    db, keys = cluster.client(timeout=PATIENCE_S), [f"large/{n}" for n in range(6)]
    with db.watch(prefix="large/") as watch:
        for key in keys:
            db.put(key, LARGE)
        assert [next(watch).value for _ in keys] == [LARGE] * 6
    assert [entry.value for entry in db.list(prefix="large/")] == [LARGE] * 6
    flags = ["--url", cluster.url(1), "--ca", str(cluster.ca), "--token", cluster.token]
    file = tmp_path / "copy.kvb"
    for command in (["backup", str(file), *flags], ["verify", str(file)]):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    assert file.stat().st_size > len(LARGE)


def test_both_clients_take_the_token_and_the_ca_from_the_environment(cluster, monkeypatch):
    monkeypatch.setenv("KVSTORE_TOKEN", cluster.token + "\r\n")
    monkeypatch.setenv("KVSTORE_CA", str(cluster.ca))

    async def write():
        async with kvstore.AsyncClient(cluster.urls) as db:
            await db.put("shared", "over TLS")

    asyncio.run(write())
    with kvstore.Client(cluster.urls) as db:
        assert db.get("shared") == "over TLS"


def test_clients_refuse_a_node_of_another_ca(cluster, tmp_path):
    (other := tmp_path / "ca.pem").write_bytes(Authority.create().certificate)

    async def read():
        async with kvstore.AsyncClient(cluster.urls, ca=other) as db:
            await db.get("a")

    for call in (lambda: cluster.client(ca=other).get("a"), lambda: asyncio.run(read())):
        with pytest.raises(kvstore.Unavailable, match=r"certificate is refused.*KVSTORE_CA"):
            call()


def test_plain_http_is_told_to_use_https(cluster):
    plain = Http(cluster.url(1))
    for reply in plain.get("a"), plain.put("a", LARGE * 4):
        assert reply.error == (400, "invalid_request")
        assert "https://" in reply.json["error"]["message"]


def test_a_request_that_is_refused_unread_gets_its_reply_and_a_clean_end(cluster):
    context = ssl.create_default_context(cafile=cluster.ca)
    plain = Http(cluster.url(1)).connect()
    with context.wrap_socket(
        plain, server_hostname="localhost", suppress_ragged_eofs=False
    ) as link:
        link.sendall(b"PUT /v1/kv/a HTTP/1.1\r\nContent-Length: nonsense\r\n\r\n" + LARGE)
        assert link.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_a_node_joins_and_can_be_cut_off(cluster):
    cluster.client().put("before", "joining")
    node = cluster.join(read_only=True)
    with kvstore.Client(
        cluster.url(node), discover=False, token=cluster.token, ca=cluster.ca
    ) as db:
        assert db.get("before") == "joining"
    cluster.partition(node)
    eventually(lambda: cluster.status(node)["primary"] is None)
    cluster.heal()
    assert cluster.token not in cluster.log(node)
