"""Keep an encrypted archive as backups.md says, and restore from it as restore.md says."""

import json
from datetime import UTC, datetime

from pyrage import x25519

from tests.hosts.machines import ADMIN
from tests.hosts.three_nodes import HOSTS, PREPARE, commands
from tests.wire import eventually

BUCKET = "s3://backups/kvstore"


def restore_to_a_moment(site, place):
    [archive] = commands("backups.md", "Keep an archive", "ini")
    [encrypt] = commands("backups.md", "Encryption", "ini")
    [verify] = commands("backups.md", "Check an archive")
    [revert] = commands("restore.md", "Put back some keys")
    move_aside, restore, *start = commands("restore.md", "Restore to a moment")
    machines, key = site.machines, x25519.Identity.generate()

    def await_archive(full_backups):
        eventually(lambda: sum(site.logged(it, "archived a full") for it in HOSTS) >= full_backups)
        site.await_status(r'"archive": ?{"lag": ?0(\.0)?,')

    machines.run(ADMIN, PREPARE)
    site.add_settings(archive.replace(BUCKET, place))
    site.add_settings(encrypt.replace("age1...", str(key.to_public())))
    for host in ADMIN, "db1":
        (machines.root / host / "archive.key").write_text(str(key))
    for host in HOSTS:
        site.start(host)
    await_archive(full_backups=1)
    create = "kvstore token create {} --read config/ --json"
    kept, revoked = (json.loads(site.admin(create.format(name))) for name in "ab")
    site.admin("kvstore put config/limit good; sleep 0.1")
    moment = datetime.now(UTC).isoformat(timespec="milliseconds")
    site.admin(f"kvstore put config/limit bad; kvstore token revoke {revoked['id']}")
    await_archive(full_backups=1)
    site.admin(revert.replace(BUCKET, place).replace("--to 3d", f"--yes --to {moment}"))
    assert site.admin("kvstore get config/limit") == "good"
    site.admin("kvstore put config/limit worse")
    await_archive(full_backups=1)

    site.stop(*HOSTS)
    for host in HOSTS:
        machines.run(host, move_aside)
    restore = restore.replace(BUCKET, place).replace("2030-01-31T14:05:00Z", moment)
    site.start_restored(machines.run("db1", restore), *start)

    for host in HOSTS:
        get = f"kvstore get config/limit --url https://{host}:7400"
        assert site.admin(f"KVSTORE_TOKEN={kept['token']} {get}") == "good"
        assert "token" in site.admin(f"! KVSTORE_TOKEN={revoked['token']} {get}")
    site.admin("kvstore put config/limit again")
    await_archive(full_backups=2)
    assert site.admin(verify.replace(BUCKET, place)).count("cluster  ") == 2
