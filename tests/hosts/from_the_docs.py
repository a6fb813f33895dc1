"""`make hosts`: follow docs/guides/security.md on separate machines, under load and faults."""

import re
from pathlib import Path

import pytest

from tests.hosts.machines import ADMIN, Machines
from tests.wire import PATIENCE_S, eventually

DOCS = Path(__file__).parents[2] / "docs/guides"
LOAD = Path(__file__).with_name("load.py")
HOSTS = ["db1", "db2", "db3"]


def commands(heading, page="security.md"):
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


@pytest.fixture
def machines(tmp_path):
    with Machines(tmp_path) as machines:
        for name in (ADMIN, *HOSTS, "db4"):
            machines.add(name)
        yield machines
    for log in sorted(tmp_path.glob("*.log")):
        print(f"\n{log.name}:\n{log.read_text()}")
        assert "Traceback" not in log.read_text()


def test_a_cluster_set_up_from_the_docs_fails_no_call(machines):
    prepare, serve, use = commands("Set up three machines")
    exports = "".join(re.findall(r"export .*\n", use))

    def start(host, script=serve):
        return machines.start(host, script, f"{host}.log")

    def admin(script):
        return machines.run(ADMIN, exports + script)

    def logged(host, words):
        return (machines.root / f"{host}.log").read_text().count(words)

    def await_whole():
        eventually(lambda: re.search(r'"can_lose": ?1', admin("kvstore status --json || true")))

    def await_load():
        before = admin(look := "kvstore get blocking/0 || true")
        eventually(lambda: load.poll() is not None or admin(look) != before)
        assert load.poll() is None

    def restart(host, move=False):
        starts = logged(host, " serving ")
        nodes[host].terminate()
        assert nodes[host].wait(PATIENCE_S) == 0
        if move:
            machines.give_new_address(host)
        await_load()
        nodes[host] = start(host)
        eventually(lambda: logged(host, " serving ") > starts)
        await_whole()

    machines.run(ADMIN, prepare)
    nodes = {host: start(host) for host in HOSTS}
    await_whole()
    assert "hello" in machines.run(ADMIN, use)
    assert "token" in admin("! KVSTORE_TOKEN= kvstore get greeting")
    assert "401" in admin("curl -si --cacert $KVSTORE_CA https://db1:7400/v1/kv/greeting")

    load = machines.start(ADMIN, f"{exports}python {LOAD}", "load.log")
    await_load()
    for host in HOSTS:
        restart(host)
    restart("db1", move=True)

    machines.run(ADMIN, *commands("Renew certificates"))
    eventually(lambda: all(logged(host, "loaded new certificates") for host in HOSTS))
    restart("db3")

    # More than the log keeps, so that the new node must copy the state.
    admin("for n in {1..20}; do head -c 4M /dev/urandom | kvstore put large/$n; done")
    prepare, join = commands("Add a node")
    machines.run(ADMIN, prepare)
    token = admin("echo $KVSTORE_TOKEN")
    start("db4", f"export KVSTORE_TOKEN={token}{join}")
    eventually(lambda: admin("kvstore member list").count("voter") == 4)
    assert logged("db4", "copied the state")

    await_load()
    load.terminate()
    assert load.wait(PATIENCE_S) == 0
