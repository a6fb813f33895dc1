"""`make hosts`: follow the guides for operators on separate machines."""

import json
import shutil
from pathlib import Path

import pytest

from tests.hosts.machines import ADMIN
from tests.hosts.restoring import restore_to_a_moment
from tests.hosts.three_nodes import EXPORTS, HOSTS, PREPARE, USE, commands, site  # noqa: F401
from tests.wire import PATIENCE_S, eventually

LOAD = Path(__file__).with_name("load.py")

# Any CA will do for etcd, so it gets one from `kvstore init`.
ETCD_FILES = """
kvstore init tls etcd1
scp tls/ca.pem db1:etcd-ca.pem
scp tls/node1/cert.pem db1:etcd-client.pem
scp tls/node1/key.pem db1:etcd-client-key.pem
"""
ETCD = """
export ETCD_UNSUPPORTED_ARCH=arm64 ETCD_CLIENT_CERT_AUTH=true ETCD_TRUSTED_CA_FILE=tls/ca.pem
export ETCD_CERT_FILE=tls/node1/cert.pem ETCD_KEY_FILE=tls/node1/key.pem
etcd --listen-client-urls https://0.0.0.0:2379 --advertise-client-urls https://etcd1:2379
"""
ETCDCTL = (
    "etcdctl --endpoints https://etcd1:2379 "
    "--cacert etcd-ca.pem --cert etcd-client.pem --key etcd-client-key.pem"
)


def start_three_nodes(site):  # noqa: F811
    site.machines.run(ADMIN, PREPARE)
    for host in HOSTS:
        site.start(host)
    site.await_whole()


def test_a_cluster_set_up_from_the_docs_fails_no_call(site):  # noqa: F811
    machines, admin = site.machines, site.admin

    def await_load():
        before = admin(look := "kvstore get blocking/0 || true")
        eventually(lambda: load.poll() is not None or admin(look) != before)
        assert load.poll() is None

    def restart(host, move=False):
        starts = site.logged(host, " serving ")
        site.stop(host)
        if move:
            machines.give_new_address(host)
        await_load()
        site.start(host)
        eventually(lambda: site.logged(host, " serving ") > starts)
        site.await_whole()

    machines.add("db4")
    start_three_nodes(site)
    assert "hello" in machines.run(ADMIN, USE)
    assert "token" in admin("! KVSTORE_TOKEN= kvstore get greeting")
    assert "401" in admin("curl -si --cacert $KVSTORE_CA https://db1:7400/v1/kv/greeting")
    assert "members" in admin(*commands("access.md", "Client certificates"))

    load = machines.start(ADMIN, f"{EXPORTS}python {LOAD}", "load.log")
    await_load()
    set_id, prepare, join = commands("members.md", "Add a node")
    site.set_cluster_id(set_id, json.loads(admin("kvstore status --json"))["cluster"])
    site.add_settings(*commands("setup.md", "Settings", "ini"))
    for host in HOSTS:
        restart(host)
    restart("db1", move=True)

    machines.run(ADMIN, *commands("security.md", "Renew certificates"))
    eventually(lambda: all(site.logged(host, "loaded new certificates") for host in HOSTS))
    restart("db3")

    # More than the log keeps, so that the new node must copy the state.
    admin("for n in {1..20}; do head -c 4M /dev/urandom | kvstore put large/$n; done")
    machines.run(ADMIN, prepare)
    site.join("db4", join)
    eventually(lambda: admin("kvstore member list").count("voter") == 4)
    assert site.logged("db4", "copied the state")
    admin(*commands("members.md", "Remove a node"))
    site.nodes["db3"].wait(PATIENCE_S)
    assert admin("kvstore member list").count("voter") == 3

    await_load()
    load.terminate()
    assert load.wait(PATIENCE_S) == 0


def test_the_guide_leads_from_an_archive_to_three_serving_nodes(site, tmp_path):  # noqa: F811
    restore_to_a_moment(site, str(tmp_path / "archive"))


def test_the_guide_leads_from_one_survivor_to_three_serving_nodes(site):  # noqa: F811
    start_three_nodes(site)
    site.admin("kvstore put greeting hello --url https://db1:7400")
    site.stop(*HOSTS)
    for host in HOSTS[1:]:
        shutil.rmtree(site.machines.root / host / "node/data")
    said = site.machines.run("db1", *commands("restore.md", "Lose the majority"))
    site.start_restored(said, *commands("restore.md", "Restore to a moment")[2:])
    assert site.admin("kvstore get greeting --url https://db3:7400") == "hello"


@pytest.mark.skipif(not all(map(shutil.which, ["etcd", "etcdctl"])), reason="etcd is not on PATH")
def test_the_guide_leads_from_etcd_to_three_serving_nodes(site):  # noqa: F811
    prepare, copy, *start, read = commands("from-etcd.md", "Copy the data")
    machines = site.machines
    machines.add("etcd1")
    machines.run("etcd1", ETCD_FILES)
    etcd = machines.start("etcd1", ETCD, "etcd.log")
    eventually(lambda: "OK" in machines.run("db1", f"{ETCDCTL} put /service/leader pg1 || true"))

    machines.run(ADMIN, prepare)
    said = machines.run("db1", copy)
    etcd.kill()
    site.start_restored(said, *start)
    assert "/service/leader\npg1\n" in site.admin(read)
    site.admin(*commands("from-etcd.md", "Run Kubernetes on kvstore"))
    made = {it.name for it in (machines.root / ADMIN / "cluster/clients/kubernetes").iterdir()}
    assert made == {"ca.pem", "cert.pem", "key.pem"}
