"""`kvstore restore etcd://`, from a real etcd."""

import shutil
from datetime import timedelta

import pytest
from click.testing import CliRunner

from kvstore.api.addresses import Address
from kvstore.cli import main
from kvstore.cli.moving import connection, source
from kvstore.frontends.etcd.messages import pb
from kvstore.setup.authority import new_key
from kvstore.testing import LocalCluster
from tests.backup.lone_etcd import lone_etcd
from tests.frontends.etcd.wire import V3, form
from tests.frontends.rest.leases_and_locks import grant
from tests.ports import reserve_ports
from tests.wire import Http

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not on PATH")

EVERYTHING = form(key=b"\0", range_end=b"\0")
LEASES = 1, (1 << 63) - 1, -5


def restore(address, data, *flags, **variables):
    words = ["restore", address, "--data", str(data), *flags]
    result = CliRunner().invoke(main, words, env=variables)
    assert isinstance(result.exception, SystemExit | None), result.exception
    assert data.exists() == (result.exit_code == 0), result.output
    return result


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with lone_etcd(tmp_path_factory.mktemp("etcd"), "--max-request-bytes", "6000000") as etcd:
        etcd.v3 = v3 = V3(etcd.url)
        puts = [{"request_put": form(key=f"many/{n}", value="x" * 2000)} for n in range(60)]
        v3.ok("kv/txn", {"success": puts})
        for key in b"\0", b"\xff\xff", "k" * 4096, "twice", "twice", "gone":
            v3.put(key, b"\xfe")
        for lease in LEASES:
            v3.put(f"leased/{lease}", "", lease=v3.grant(ID=lease))
        v3.grant(ttl=7200, ID=77)
        v3.ok("kv/deleterange", form(key="gone"))
        yield etcd


def test_the_new_cluster_carries_on_where_etcd_stopped(etcd, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_REPLY_BYTES_MAX", 20_000)  # Some pages must be asked again.
    assert restore(etcd.source, tmp_path / "node1").exit_code == 0
    theirs = etcd.v3.ok("kv/range", EVERYTHING)
    revision = int(theirs["header"]["revision"])
    with LocalCluster(1, data=tmp_path, direct=True) as cluster:
        v3, v1 = V3(cluster.url(1)), Http(cluster.url(1))
        ours = v3.ok("kv/range", EVERYTHING)
        assert (int(ours["header"]["revision"]), ours["kvs"]) == (revision, theirs["kvs"])
        assert v3.error("kv/range", form(key="twice", revision=revision - 1))[1] == 11
        assert v1.request("GET", "/v1/history/twice").ok["complete"] is False
        for start in revision - 1, revision:  # The last revision's delete cannot be replayed.
            with v3.watch(EVERYTHING | {"start_revision": start}) as stream:
                assert stream.result()["created"] and stream.result()["compact_revision"]

        assert v3.ok("lease/timetolive", {"ID": 77})["grantedTTL"] == "7200"
        with v3.watch(EVERYTHING | {"start_revision": revision + 1, "prev_kv": True}) as stream:
            assert stream.result()["created"]
            assert v3.put("twice") == revision + 1
            for lease in LEASES:
                assert v3.ok("lease/keepalive", {"ID": lease})["result"]["TTL"] == "600"
                v3.ok("lease/revoke", {"ID": lease})
            put, *deletes = stream.events(1 + len(LEASES))
        assert put["kv"]["version"] == "3"
        assert [int(event["prev_kv"]["lease"]) for event in deletes] == list(LEASES)
        assert int(grant(v1)) > 1 << 40


@pytest.mark.parametrize(
    ("key", "size", "words"),
    [("k" * 4097, 1, "has 4,097 bytes"), ("large", (4 << 20) + 1, "'large' has 4,194,305 bytes")],
    ids=["key", "value"],
)
def test_what_is_over_a_limit_is_named(etcd, tmp_path, key, size, words):
    etcd.v3.put(key, "x" * size)
    try:
        assert words in restore(etcd.source, tmp_path / "data").output
    finally:
        etcd.v3.ok("kv/deleterange", form(key=key))


@pytest.mark.parametrize("step", ["read_keys", "read_leases", "check_unchanged"])
@pytest.mark.parametrize("change", [lambda v3: v3.put("many/0"), lambda v3: v3.grant()])
def test_a_change_during_the_copy_fails_it(etcd, tmp_path, monkeypatch, step, change):
    unpatched = getattr(source.EtcdSource, step)
    monkeypatch.setattr(source.EtcdSource, step, lambda it: change(etcd.v3) and unpatched(it))
    result = restore(etcd.source, tmp_path / "data")
    assert result.exit_code == 6 and "etcd changed during the copy" in result.output


def test_a_source_that_cannot_be_used_is_explained(etcd, tmp_path):
    for words, arguments in {
        "Connection refused": [f"etcd://127.0.0.1:{reserve_ports()}"],
        "with --user": [f"etcd://root:secret@127.0.0.1:{etcd.port}"],
        "leave out --at": [etcd.source, "--at", "3"],
        "as a CA: No such file": [etcd.source, "--cacert", str(tmp_path / "absent")],
    }.items():
        output = restore(arguments[0], tmp_path / "data", *arguments[1:]).output
        assert words in output and "secret" not in output


def test_it_takes_etcdctls_credentials_and_needs_no_gateway(tmp_path, issuer):
    cert, key = issuer.files(1)
    key.write_bytes(new_key())
    cert.write_bytes(issuer.authority.issue(1, ["127.0.0.1"], key.read_bytes(), timedelta(1)))
    files = {"ETCDCTL_CACERT": str(issuer.ca), "ETCDCTL_CERT": str(cert), "ETCDCTL_KEY": str(key)}
    flags = ["--cert-file", cert, "--key-file", key, "--trusted-ca-file", issuer.ca]
    flags += ["--client-cert-auth", "--enable-grpc-gateway=false", "--bcrypt-cost", "4"]
    with lone_etcd(tmp_path, *flags, scheme="https") as etcd:
        credentials = connection.Credentials(*files.values(), None, None)
        link = connection.EtcdConnection(Address("127.0.0.1", etcd.port), credentials)
        calls = [("UserAdd", "root", "pw"), ("RoleAdd", "root", "")]
        calls += [("UserGrantRole", "root", "root"), ("AuthEnable", "", "")]
        for method, first, second in calls:  # Each request has the shape of this one.
            link.call(
                f"Auth/{method}", pb.AuthenticateRequest(name=first, password=second), pb.Empty
            )
        link.close()
        data = tmp_path / "data"
        assert "--cacert, --cert" in restore(etcd.source, data).output
        assert "--cacert, --cert" in restore(etcd.source, data, "--cacert", str(issuer.ca)).output
        assert "Give the --user" in restore(etcd.source, data, **files).output
        assert "password" in restore(etcd.source, data, "--user", "root:no", **files).output
        moved = restore(etcd.source, data, "--user", "root:pw", "--new-tokens", **files)
        assert moved.exit_code == 0 and "kv_" in moved.output
