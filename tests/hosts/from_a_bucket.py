"""Part of `make archive`: follow the runbook's restore on separate machines, with TLS."""

import json
import os
import re

from pyrage import x25519

from tests.backup.s3 import s3_server
from tests.hosts.from_the_docs import HOSTS, commands, machines  # noqa: F401
from tests.hosts.machines import ADMIN
from tests.wire import eventually

PLACE = "s3://backups/kvstore"
OWN_VAR_LIB = "mkdir -p var-lib; mount --bind var-lib /var/lib\n"  # Only this command sees it.


def test_the_runbook_leads_from_a_bucket_to_three_serving_nodes(machines, monkeypatch):  # noqa: F811
    prepare, _, use = commands("Set up three machines")
    move_aside, restore, set_id, serve, join, look = commands("Restore", "runbook.md")
    exports, key = "".join(re.findall(r"export .*\n", use)), x25519.Identity.generate()

    def admin(script):
        return machines.run(ADMIN, exports + script)

    def start(host, script):
        return machines.start(host, OWN_VAR_LIB + script, f"{host}.log")

    def await_archive(full_backups):
        logs = [machines.root / f"{host}.log" for host in HOSTS]
        eventually(
            lambda: sum(it.read_text().count("archived a full") for it in logs) >= full_backups
        )
        eventually(
            lambda: re.search(r'"archive": ?{"lag": ?0(\.0)?,', admin("kvstore status --json"))
        )

    store = s3_server(machines.root / "ceph", machines.address(ADMIN), machines.prefix(ADMIN))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in machines.enter_context(store).items():
        monkeypatch.setenv(name, value)
    machines.run(ADMIN, prepare)
    for host in HOSTS:
        with (machines.root / host / "node" / "settings.env").open("a") as settings:
            settings.write(f"KVSTORE_ARCHIVE={PLACE}\nKVSTORE_ENCRYPT_TO={key.to_public()}\n")
    nodes = [start(host, serve) for host in HOSTS]
    await_archive(full_backups=1)
    kept, revoked = (json.loads(admin(f"kvstore token create {it} --read g --json")) for it in "ab")
    admin(f"kvstore put greeting hello; kvstore token revoke {revoked['id']}")
    await_archive(full_backups=1)
    for node in nodes:
        node.kill()
        node.wait()

    for host in HOSTS:
        machines.run(host, OWN_VAR_LIB + move_aside)
    (machines.root / "db1" / "archive.key").write_text(str(key))
    cluster = re.search(r"new cluster (\w+)", machines.run("db1", OWN_VAR_LIB + restore))[1]
    for host in HOSTS:
        machines.run(host, set_id.replace("=ID", f"={cluster}"))
    start("db1", serve)
    for host in HOSTS[1:]:
        start(host, f"export KVSTORE_TOKEN={admin('echo $KVSTORE_TOKEN')}{join}")
    eventually(lambda: admin(f"{look.strip()} || true").count("voter") == 3)

    for host in HOSTS:
        get = f"kvstore get greeting --url https://{host}:7400"
        assert admin(f"KVSTORE_TOKEN={kept['token']} {get}") == "hello"
        assert "token" in admin(f"! KVSTORE_TOKEN={revoked['token']} {get}")
    admin("kvstore put greeting again")
    await_archive(full_backups=2)
    said = machines.run("db1", f"kvstore verify {PLACE} --identity archive.key")
    assert cluster in said and said.count("cluster  ") == 2
